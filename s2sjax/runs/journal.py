"""A run's curves, as `metrics.jsonl` and as TensorBoard events."""

import json
import logging
import struct
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import google_crc32c

from s2sjax.errors import UserError
from s2sjax.files import explain_write_faults, is_remote, read_bytes, write_whole

_RECORDS = "metrics.jsonl"
_UPLOAD_EVERY_SECONDS = 30

_log = logging.getLogger(__name__)


def read_records(run: Path) -> list[dict[str, Any]]:
    path = run / _RECORDS
    # What follows the last line feed is still being written, or was cut off.
    lines = read_bytes(str(path)).split(b"\n")[:-1] if path.exists() else []
    try:
        return [record | {"step": int(record["step"])} for record in map(json.loads, lines)]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} has a line that is no record; mend or remove that line") from None


class Journal:
    """Nothing on a bucket can be appended to, so its files grow on this disk and are uploaded whole."""

    def __init__(self, run: Path, from_step: int) -> None:
        """Forgets the records after `from_step`: a resumed run makes those steps again."""
        self._run, self._uploaded = run, time.monotonic()
        self._drafts = tempfile.TemporaryDirectory() if is_remote(run) else None
        folder = Path(self._drafts.name) if self._drafts else run
        self._path = folder / _RECORDS
        kept = (json.dumps(record) + "\n" for record in read_records(run) if record["step"] <= from_step)
        write_whole(self._path, "".join(kept).encode())
        self._events = folder / "tensorboard" / f"events.out.tfevents.{time.time():.6f}"
        # A session's start tells TensorBoard to forget the same steps.
        _append(self._events, _event(0, 3, b"brain.Event:2") + _event(from_step + 1, 7, b"\x08\x01"))

    def add(self, step: int, figures: Mapping[str, float]) -> None:
        _append(self._path, json.dumps({"step": step, **figures}).encode() + b"\n")
        scalars = (_field(1, name.encode()) + struct.pack("<Bf", 0x15, x) for name, x in figures.items())
        _append(self._events, _event(step, 5, b"".join(_field(1, scalar) for scalar in scalars)))
        if time.monotonic() > self._uploaded + _UPLOAD_EVERY_SECONDS:
            self.upload()

    def upload(self) -> None:
        """A failure never ends the run, and the next upload makes up for it."""
        if self._drafts:
            try:
                for draft in (self._path, self._events):
                    write_whole(self._run / str(draft.relative_to(self._drafts.name)), draft.read_bytes())
            except UserError as error:
                _log.warning(f"The curves were not uploaded this time, since {error}")
        self._uploaded = time.monotonic()

    def close(self) -> None:
        self.upload()
        if self._drafts:
            self._drafts.cleanup()


def _append(path: Path, content: bytes) -> None:
    with explain_write_faults(path):
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as stream:
            stream.write(content)


def _event(step: int, number: int, content: bytes) -> bytes:
    """A TFRecord of TensorFlow's event.proto, with the time, the step and the field of this number.

    The libraries that write these import PyTorch or TensorFlow if they can, which would double a run's start.
    """
    event = struct.pack("<BdB", 0x09, time.time(), 0x10) + _varint(step) + _field(number, content)
    return _checksummed(struct.pack("<Q", len(event))) + _checksummed(event)


def _checksummed(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return content + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)
