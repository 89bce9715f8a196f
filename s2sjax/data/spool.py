"""A stream that has been read once, and can be gone through again without being held in memory."""

import io
import itertools
import marshal
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, Generic, TypeVar

from s2sjax.data.cache import cache_folder, explain_cache_faults

Item = TypeVar("Item")

_CHUNK_ITEMS = 2000
_MOST_BYTES_IN_MEMORY = 16 * 2**20


class Spool(Generic[Item]):
    """Strings, or plain tuples, lists and dicts of them.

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
