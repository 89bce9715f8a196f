"""The folder that `s2sjax prepare` fills, and from which workers read what they would otherwise make.

Each file is named by a hash of what it was made from, so many configs can share a folder.
"""

import contextlib
import gzip
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any, TypeVar

from s2sjax.errors import UserError
from s2sjax.files import (
    absolute,
    explain_read_faults,
    make_folder,
    open_bytes,
    replacing,
)

Made = TypeVar("Made")
Texts = Iterable[tuple[str, str]]


class Prepared:
    def __init__(self, folder: str, *, filling: bool = False) -> None:
        self.path = absolute(os.path.expanduser(folder))
        self._filling = filling
        self.used: set[str] = set()

    def file(self, name: str, what: str, write: Callable[[IO[bytes]], object]) -> str:
        """Where it is. Only while the folder is being filled is a missing one written."""
        path = self.path / name
        with explain_read_faults(path):
            present = path.exists()
        if not present and not self._filling:
            raise UserError(f"{self.path} lacks {what}; run s2sjax prepare on this config, with that --out")
        if not present:
            make_folder(path.parent)
            with replacing(path) as stream:
                write(stream)
        self.used.add(name)
        return str(path)


_in_use: list[Prepared | None] = [None]


def kept(
    name: str,
    what: str,
    *,
    make: Callable[[], Made],
    write: Callable[[IO[bytes]], object],
    read: Callable[[str], Made],
) -> Made:
    """What `make` gives. While a prepared folder is in use, it is instead read from the file `name` there."""
    return read(folder.file(name, what, write)) if (folder := _in_use[-1]) else make()


def kept_pairs(made_from: Any, what: str, make: Callable[[], Texts]) -> Texts:
    def write(stream: IO[bytes]) -> None:
        with gzip.open(stream, "wt", compresslevel=1, encoding="utf-8", newline="\n") as lines:
            lines.writelines(json.dumps(pair, ensure_ascii=False) + "\n" for pair in make())

    def read(path: str) -> Texts:
        with open_bytes(path) as stream:
            yield from map(json.loads, stream)

    return kept(f"corpora/{key_of(made_from)}.jsonl.gz", what, make=make, write=write, read=read)


@contextlib.contextmanager
def using(folder: Prepared | str | None) -> Iterator[None]:
    _in_use.append(Prepared(folder) if isinstance(folder, str) else folder)
    try:
        yield
    finally:
        _in_use.pop()


def key_of(made_from: Any) -> str:
    return hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest()[:32]
