"""Writes a file whole or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from s2sjax.data.files import as_path, is_remote, storage_faults
from s2sjax.errors import UserError


@contextlib.contextmanager
def explain_write_faults(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except storage_faults(path) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{os.fspath(path)} cannot be written: {reason}") from None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block has ended without an error."""
    with explain_write_faults(path):
        if is_remote(path):
            target = as_path(path)
            with tempfile.TemporaryFile() as spool:
                yield spool
                spool.seek(0)
                target.write_bytes(spool.read())  # an object appears whole, once its upload ends
            return
        inherited = os.fspath(path).startswith(("/dev/std", "/dev/fd/"))
        if inherited or (os.path.exists(path) and not os.path.isfile(path)):  # a stream cannot be replaced
            with open(path, "ab") as stream:
                yield stream
            return
        final = Path(path).resolve()
        draft = final.with_name(f".{final.name}.{os.getpid()}.part")
        try:
            with draft.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if final.exists():
                shutil.copymode(final, draft)
            draft.replace(final)
        finally:
            draft.unlink(missing_ok=True)


def check_apart(output: str | None, inputs: Iterable[str | None]) -> None:
    files = [name for name in inputs if name and os.path.isfile(name)]
    if output and os.path.isfile(output) and any(os.path.samefile(output, name) for name in files):
        raise UserError(f"{output} is also an input, and would be lost; name another file for the output")


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)
