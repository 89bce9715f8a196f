"""Keeps what is slow to make and quick to read: compiled searches, packed weights and the built kernels.

Anything here can be made again, so an entry that is damaged is missing, and a failure to write is no error.
`drafting` is how these, and all other files, come to be written whole or not at all.
"""

import contextlib
import fcntl
import glob
import hashlib
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from s2sjax import machine

MOST_BYTES = 4 * 10**9
_ALIGNMENT = 64  # at which XLA uses an array where it lies
# Read on import, since the files may change under a process that runs for long.
_CODE = [zlib.crc32(path.read_bytes()) for path in sorted(Path(__file__).parent.rglob("*.py"))]


def key_of(kind: str, *parts: object, own_code: bool = True) -> str:
    """With `own_code`, a new release or an edit of the Python code makes the key new."""
    return f"{kind}-{hashlib.sha256(repr((own_code and _CODE, parts)).encode()).hexdigest()[:32]}"


def aligned_bytes(count: int) -> np.ndarray:
    room = np.zeros(count + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:count]


def read(key: str) -> np.ndarray | None:
    path = _folder() / key
    try:
        with path.open("rb") as file:
            checksum, content = file.read(4), aligned_bytes(max(0, os.fstat(file.fileno()).st_size - 4))
            file.readinto(content.data)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return content if checksum == _checksum(content) else None


def write(key: str, content: Any) -> None:
    """Then deletes the entries that have lain unused the longest, until the rest fit the limit."""
    if len(content) > MOST_BYTES // 2:
        return
    with contextlib.suppress(OSError):
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        remove_abandoned_drafts(_folder())
        with drafting(_folder() / key, sync=False) as file:  # the checksum tells if it has reached the disk
            file.writelines((_checksum(content), content))
        total = 0
        for stat, path in sorted(((p.stat(), p) for p in _folder().iterdir()), key=lambda e: -e[0].st_mtime):
            if (total := total + stat.st_size) > MOST_BYTES:
                path.unlink(missing_ok=True)


def _checksum(content: Any) -> bytes:
    return zlib.crc32(content).to_bytes(4)


def _folder() -> Path:
    return machine.cache_folder() / "decoding"


@contextlib.contextmanager
def drafting(final: Path, *, sync: bool = True) -> Iterator[IO[bytes]]:
    """A hidden draft beside `final`. It is locked while in use, which tells it from a killed process's."""
    remove_abandoned_drafts(final.parent, glob.escape(final.name))
    while True:
        draft = final.with_name(f".{final.name}.{secrets.randbelow(10**9)}.part")
        try:
            with draft.open("xb") as stream:
                with contextlib.suppress(OSError):  # a file system without locks
                    fcntl.flock(stream, fcntl.LOCK_EX)
                if not draft.exists():  # it was taken for abandoned just before the lock
                    continue
                yield stream
                stream.flush()
                if sync:
                    os.fsync(stream.fileno())
                if final.exists():
                    shutil.copymode(final, draft)
                draft.replace(final)
                return
        finally:
            draft.unlink(missing_ok=True)


def remove_abandoned_drafts(folder: Path, pattern: str = "*") -> None:
    for draft in folder.glob(f".{pattern}.[0-9]*.part"):
        with contextlib.suppress(OSError), draft.open("r+b") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            draft.unlink()
