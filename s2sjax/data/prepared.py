"""The folder that `s2sjax prepare` fills, and from which workers read what they would otherwise make.

Each file is named by a hash of what it was made from, so many configs can share a folder.
"""

import hashlib
import json
import os
from collections.abc import Callable
from typing import IO, Any, TypeVar

from s2sjax.errors import UserError
from s2sjax.files import absolute, explain_read_faults, make_folder, replacing

Made = TypeVar("Made")
Write = Callable[[IO[bytes]], object]


class Prepared:
    """A prepared folder, or with None, the lack of one. `used` names the files that were asked for."""

    def __init__(self, folder: str | None, *, filling: bool = False) -> None:
        self.path = None if folder is None else absolute(os.path.expanduser(folder))
        self._filling = filling
        self.used: set[str] = set()

    def get(
        self, name: str, what: str, *, make: Callable[[], Made], write: Write, read: Callable[[str], Made]
    ) -> Made:
        """Reads the file `name` with `read`. With no folder, `make` gives the same thing instead."""
        return read(self.file(name, what, write)) if self.path else make()

    def file(self, name: str, what: str, write: Write) -> str:
        """Gives the file's path. A missing file is written while filling, and is otherwise an error."""
        assert self.path
        path = self.path / name
        with explain_read_faults(path):
            present = path.exists()
        if not present:
            if not self._filling:
                raise UserError(
                    f"{self.path} lacks {what}; run s2sjax prepare on this config, with that --out"
                )
            make_folder(path.parent)
            with replacing(path) as stream:
                write(stream)
        self.used.add(name)
        return str(path)


NOT_PREPARED = Prepared(None)


def key_of(made_from: Any) -> str:
    """Hashes a JSON value, for use in a file's name."""
    return hashlib.sha256(json.dumps(made_from, sort_keys=True).encode()).hexdigest()[:32]
