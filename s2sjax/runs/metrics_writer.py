"""Writes a run's logged records to `metrics.jsonl` and to TensorBoard's event files."""

import json
import logging
import time
from collections.abc import Mapping
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter

from s2sjax.errors import UserError
from s2sjax.files import GrowingFile
from s2sjax.runs.folder import METRICS, RunFolder

_FLUSH_EVERY_SECONDS = 30

_log = logging.getLogger(__name__)


class MetricsWriter:
    def __init__(self, folder: RunFolder, from_step: int) -> None:
        """Drops the records after `from_step`, since a resumed run makes those steps again."""
        kept = (json.dumps(record) + "\n" for record in folder.read_records() if record["step"] <= from_step)
        self._records = GrowingFile(folder.path / METRICS, "".join(kept).encode())
        self._events = GrowingFile(folder.path / f"tensorboard/events.out.tfevents.{time.time():.6f}")
        self._flushed = time.monotonic()
        self._write_event(file_version="brain.Event:2")
        # A session's start tells TensorBoard to drop the same steps.
        self._write_event(step=from_step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, scalars: Mapping[str, float]) -> None:
        self._records.write(json.dumps({"step": step, **scalars}).encode() + b"\n")
        values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
        self._write_event(step=step, summary={"value": values})
        if time.monotonic() > self._flushed + _FLUSH_EVERY_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Uploads the files, if the run is on a bucket. A failure only warns, as the next makes up for it."""
        try:
            self._records.flush()
            self._events.flush()
        except UserError as error:
            _log.warning(f"The curves were not uploaded this time, since {error}")
        self._flushed = time.monotonic()

    def _write_event(self, **fields: Any) -> None:
        RecordWriter(self._events).write(Event(wall_time=time.time(), **fields).SerializeToString())
