"""A run folder's files. None is a pickle or names a path inside it, so it is safe to move and share."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import yaml

from s2sjax.data.files import as_path, explain_read_faults, is_remote, read_bytes
from s2sjax.data.output import explain_write_faults, write_whole
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.data.tokenizers.config import TOKENIZERS
from s2sjax.errors import UserError

FORMAT_VERSION = 1

_CONFIG = "config.yaml"
_LOCK = ".lock"


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(path) if is_remote(path) else Path(path).expanduser()

    def __str__(self) -> str:
        return str(self.path)

    @property
    def pretrained(self) -> Path:
        """Where a fine-tuning run keeps its hub model's description and tokenizer."""
        return self.path / "pretrained"

    def holds_run(self) -> bool:
        with explain_read_faults(self.path):
            return (self.path / _CONFIG).is_file()

    def check_unused(self) -> None:
        if self.path.is_file():
            raise UserError(f"{self} is a file; name a new or empty folder for the run")
        entries = set(self.path.iterdir()) - {self.path} if self.path.is_dir() else ()  # a bucket may list it
        if any(not entry.name.startswith(".") for entry in entries):
            raise UserError(f"{self} holds other files and is not a run; name a new or empty folder")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Makes the folder, and keeps other trainers out. The system frees the lock if we are killed.

        A bucket has neither folders nor locks.
        """
        if is_remote(self.path):
            yield
            return
        with explain_write_faults(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                held = filelock.FileLock(self.path / _LOCK).acquire(blocking=False)
            except filelock.Timeout:
                raise UserError(f"another process is training in {self}") from None
        with held:
            yield

    def read_config(self) -> dict[str, Any]:
        try:
            config = yaml.safe_load(read_bytes(str(self.path / _CONFIG)))
            version = config.pop("format")
        except (yaml.YAMLError, AttributeError, KeyError, TypeError):
            raise UserError(f"{self.path / _CONFIG} is not the config of an s2sjax run") from None
        if version != FORMAT_VERSION:
            raise UserError(f"{self} has format {version}, which needs a newer s2sjax than this")
        return config

    def write_config(self, config: Mapping[str, Any]) -> None:
        text = yaml.safe_dump({"format": FORMAT_VERSION, **config}, sort_keys=False, allow_unicode=True)
        self.write(_CONFIG, text.encode())

    def read_tokenizer(self) -> Tokenizer | None:
        for kind in TOKENIZERS:
            if (path := self.path / kind.file_name).exists():
                try:
                    return kind(read_bytes(str(path)))
                except (RuntimeError, ValueError):
                    raise UserError(f"{path} is damaged") from None
        return None

    def read_weights(self, checkpoint: str = "best") -> dict[str, Any]:
        from s2sjax.runs.checkpoints import Checkpoints  # Orbax takes a second to import

        return Checkpoints(self.path).weights(checkpoint, self.read_config()["train"]["keep_checkpoints"])

    def read_json(self, name: str) -> Any:
        """None if there is no such file."""
        path = self.path / name
        try:
            return json.loads(read_bytes(str(path))) if path.exists() else None
        except ValueError:
            raise UserError(f"{path} is damaged") from None

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=2).encode() + b"\n")

    def write(self, name: str, content: bytes) -> None:
        path = self.path / name
        if not is_remote(path):
            with explain_write_faults(path):
                path.parent.mkdir(exist_ok=True)
        write_whole(path, content)
