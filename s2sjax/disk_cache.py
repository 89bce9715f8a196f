"""Keeps what is slow to make and quick to read: compiled searches, packed weights and the built kernels.

Anything here can be made again, so an entry that is damaged is missing, and a failure to write is no error.
Entries are run as code, so none is read that another user could have written.
"""

import contextlib
import hashlib
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from s2sjax import machine
from s2sjax.drafts import remove_abandoned_drafts
from s2sjax.errors import UserError
from s2sjax.files import replacing
from s2sjax.permissions import exposure

MOST_BYTES = 4 * 10**9
_FOLDER = "decoding"
_ALIGNMENT = 64  # at which XLA uses an array where it lies
# Read on import, since the files may change under a process that runs for long.
_CODE = [zlib.crc32(path.read_bytes()) for path in sorted(Path(__file__).parent.rglob("*.py"))]


def key_of(kind: str, *parts: object, own_code: bool = True) -> str:
    """Hashes the parts into a key. With `own_code`, any change to our Python code changes the key."""
    return f"{kind}-{hashlib.sha256(repr((own_code and _CODE, parts)).encode()).hexdigest()[:32]}"


def aligned_bytes(count: int) -> np.ndarray:
    room = np.zeros(count + _ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _ALIGNMENT :][:count]


def read(key: str) -> np.ndarray | None:
    if not (folder := machine.private_cache(_FOLDER)) or exposure(path := folder / key):
        return None
    try:
        with path.open("rb") as file:
            checksum, content = file.read(4), aligned_bytes(max(0, os.fstat(file.fileno()).st_size - 4))
            file.readinto(content.data)
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    return content if content.size and checksum == _checksum(key, content) else None


def write(key: str, content: Any) -> None:
    """Stores an entry, and evicts the least recently used ones until the rest fit the limit."""
    if len(content) > MOST_BYTES // 2 or not (folder := machine.private_cache(_FOLDER)):
        return
    with contextlib.suppress(OSError, UserError):
        remove_abandoned_drafts(folder)
        with replacing(folder / key, sync=False) as file:  # the checksum tells if it has reached the disk
            file.writelines((_checksum(key, content), content))
        (folder / key).chmod(0o600)
        total, entries = 0, [(path.stat(), path) for path in folder.iterdir() if path.is_file()]
        for stat, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            if (total := total + stat.st_size) > MOST_BYTES:
                path.unlink(missing_ok=True)


def _checksum(key: str, content: Any) -> bytes:
    """A CRC of the key and the content, so that one entry's content never passes for another's."""
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(4)
