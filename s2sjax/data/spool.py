"""Keeps what is too large for memory: a stream that can be read again, and the cache folder for it."""

import contextlib
import functools
import io
import itertools
import logging
import marshal
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Generic, TypeVar

import filelock

from s2sjax import machine
from s2sjax.errors import UserError, WriteError
from s2sjax.waiting import waiting

_log = logging.getLogger(__name__)

Item = TypeVar("Item")

_CHUNK_ITEMS = 2000
_MOST_BYTES_IN_MEMORY = 16 * 2**20


class Spool(Generic[Item]):
    """Stores a stream of strings, or of plain tuples, lists and dicts of them, to be read many times.

    A large one moves to a file that has no name, so nothing is left behind however the process ends.
    """

    def __init__(self, items: Iterable[Item]) -> None:
        self.on_disk = False
        self._file: IO[bytes] = io.BytesIO()
        self._edges, self._count = [0], 0
        unread = iter(items)
        while chunk := list(itertools.islice(unread, _CHUNK_ITEMS)):
            self._count += len(chunk)
            with explain_cache_faults():
                self._append(marshal.dumps(chunk))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Item]:
        return itertools.chain.from_iterable(self.chunks())

    def chunks(self) -> Iterator[list[Item]]:
        for start, end in itertools.pairwise(self._edges):
            self._file.seek(start)
            yield marshal.loads(self._file.read(end - start))

    def _append(self, content: bytes) -> None:
        self._edges.append(self._edges[-1] + len(content))
        if isinstance(self._file, io.BytesIO) and self._edges[-1] > _MOST_BYTES_IN_MEMORY:
            content = self._file.getvalue() + content
            self._file, self.on_disk = tempfile.TemporaryFile(dir=cache_folder()), True  # noqa: SIM115
            weakref.finalize(self, self._file.raw.close)  # type: ignore[attr-defined]
        self._file.write(content)
        self._file.flush()


def cache_folder() -> Path:
    """Finds the folder for corpora, in the user's cache since the temporary folder is often in memory."""
    if not (folder := machine.private_cache("corpora")):
        return machine.temporary_cache()
    return folder if os.access(folder, os.W_OK) else _stand_in(folder)


@functools.cache
def _stand_in(folder: Path) -> Path:
    _log.warning(f"{folder} cannot be written, so nothing is cached (XDG_CACHE_HOME names another place)")
    return machine.temporary_cache()


@contextlib.contextmanager
def one_at_a_time(name: str) -> Iterator[None]:
    """Lets one process do the work while the others wait for it, where the file system has locks."""
    with contextlib.ExitStack() as stack:
        with (
            contextlib.suppress(OSError, NotImplementedError),
            waiting("Waiting for another process's tokenising"),
        ):
            stack.enter_context(filelock.FileLock(cache_folder() / f"{name}.lock"))
        yield


@contextlib.contextmanager
def explain_cache_faults() -> Iterator[None]:
    """Turns an error from the cache's disk into a message that says how to use another."""
    try:
        yield
    except (OSError, WriteError) as error:
        raise UserError(
            f"the cache {cache_folder()} cannot be used: {error.strerror or error} "
            "(XDG_CACHE_HOME names another place)"
        ) from None
