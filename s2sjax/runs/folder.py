"""Reads and writes a run folder's files. None is a pickle or names a path inside it, so it can be moved."""

import contextlib
import functools
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml.error import YAMLError

from s2sjax import files
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.data.tokenizers.config import TOKENIZERS
from s2sjax.data.yaml_values import dump_yaml, load_yaml, plain
from s2sjax.errors import UserError
from s2sjax.files import as_path, explain_read_faults, explain_write_faults, read_bytes
from s2sjax.runs import ownership

FORMAT_VERSION = 1
PRETRAINED = "pretrained"
DATA_HASHES = "data.json"
METRICS = "metrics.jsonl"
RESULTS = "results.json"
TEACHER = "distilled/teacher.json"  # which only a student's folder has
STEP_NAME = "(0|[1-9][0-9]*)"  # the pattern of a checkpoint's folder

_CONFIG = "config.yaml"
_ORIGIN = f"{PRETRAINED}/origin.json"
_SECTIONS = ("data", "model", "train", "decode", "score")  # which a config of format 1 always has
_TOKENIZER_FILES = tuple(kind.file_name for kind in TOKENIZERS)
_PRETRAINED_FILES = ("config.json", "tokenizer.json", "vocab.json", "source.spm", "target.spm", "origin.json")
# Keys of the `model` section that do not bear on what trained weights compute.
_HARMLESS_KEY = re.compile(r".*dropout|model\.(init|init_range|pretrained)")
_parsed = functools.lru_cache(maxsize=8)(load_yaml)  # the parser is slow, and a config is read often


class Origin(NamedTuple):
    """What a run took over from the run that it began with, so that it never needs that folder again."""

    decode: Sequence[Mapping[str, Any]] = ()  # its ancestors' sections, the oldest first, and fitted limits
    model: Mapping[str, Any] | None = None  # the `model` section, unless a Hugging Face description has it

    def files(self) -> dict[str, bytes]:
        return {_ORIGIN: json.dumps(self._asdict(), indent=2).encode()}


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = as_path(os.path.expanduser(path))

    def __str__(self) -> str:
        return str(self.path)

    @property
    def pretrained(self) -> Path:
        """Where a fine-tuning run describes the model that it began with."""
        return self.path / PRETRAINED

    def is_described(self) -> bool:
        """Whether `pretrained` describes its model and tokenizer in the Hugging Face format."""
        return "pretrained" in self.read_config()["model"] and self.read_origin().model is None

    def read_origin(self) -> Origin:
        """Returns what the run took over from another, and the decoding limits fitted to its pairs."""
        try:
            return Origin(**(self.read_json(_ORIGIN) or {}))
        except TypeError:
            raise UserError(f"{self.path / _ORIGIN} is damaged") from None

    def holds_run(self) -> bool:
        with explain_read_faults(self.path):
            return (self.path / _CONFIG).is_file()

    def holds_work(self) -> bool:
        """Whether it has a checkpoint or results. Until then nothing that a run wrote is worth keeping."""
        with explain_read_faults(self.path):
            if not self.holds_run():
                return False
            steps = self.checkpoint_steps()
            if (self.path / DATA_HASHES).exists():
                return bool(steps) or (self.path / RESULTS).exists()
            # Other programs number their checkpoints too.
            return any((self.path / f"checkpoints/{step}/record").exists() for step in steps)

    def checkpoint_entries(self) -> list[Path]:
        """Lists all that `checkpoints` holds, the user's own files included."""
        folder = self.path / "checkpoints"
        with explain_read_faults(folder):
            # To `is_dir` alone, a bucket that cannot be reached has no such folder, so a run would restart.
            return list(folder.iterdir()) if folder.exists() and folder.is_dir() else []

    def checkpoint_steps(self) -> list[int]:
        """Lists the steps whose checkpoints were written to their end."""
        numbered = [entry for entry in self.checkpoint_entries() if re.fullmatch(STEP_NAME, entry.name)]
        if not numbered:
            return []
        from orbax.checkpoint import step  # it takes a second to import

        with explain_read_faults(self.path):
            return sorted(int(entry.name) for entry in numbered if step.is_path_finalized(entry))

    def check_unused(self) -> None:
        """Refuses a folder that is neither new, nor empty, nor that of an attempt with no checkpoint."""
        with explain_read_faults(self.path):
            ownership.leftovers(self.path)

    def claim(self) -> None:
        """Marks an unused folder as a run's, and removes what an earlier attempt left, as it may not fit."""
        if not self.holds_work():
            with explain_write_faults(self.path):
                for path in ownership.leftovers(self.path):
                    path.unlink()
            self.write(ownership.MARK, b"\n")

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Makes the folder, and keeps other trainers out."""
        return files.locked(self.path, f"another process is training in {self}")

    def read_config(self) -> dict[str, Any]:
        """Returns the sections of the stored config, and refuses a damaged one or a newer format."""
        try:
            config = plain(_parsed(read_bytes(self.path / _CONFIG)))
            version = config.pop("format")
        except (YAMLError, AttributeError, KeyError, TypeError, ValueError, RecursionError):
            raise UserError(f"{self.path / _CONFIG} is not the config of an s2sjax run") from None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(f"{self} has format {version}, which needs a newer s2sjax than this")
        lacking = [name for name in _SECTIONS if not isinstance(config.get(name), dict)]
        if not lacking and not isinstance(config["train"].get("keep_checkpoints"), int):
            lacking = ["train.keep_checkpoints"]
        if lacking or version != FORMAT_VERSION:
            raise UserError(
                f"{self.path / _CONFIG} is cut off or damaged: it lacks {', '.join(lacking) or 'its format'}"
            )
        # A run from before this key keeps its scoring, or its checkpoints' scores would not compare.
        config["score"].setdefault("by_script", False)
        return config

    def write_config(self, config: Mapping[str, Any]) -> None:
        self.write(_CONFIG, dump_yaml({"format": FORMAT_VERSION, **config}))

    def read_tokenizer(self) -> Tokenizer | None:
        for kind in TOKENIZERS:
            if (path := self.path / kind.file_name).exists():
                try:
                    return kind(read_bytes(path))
                except (RuntimeError, ValueError, TypeError, LookupError):
                    raise UserError(f"{path} is damaged") from None
        return None

    def fingerprint(self) -> dict[str, dict[str, Any]]:
        """Returns what gives the weights their meaning: the model's keys and the tokenizer files' hashes."""
        if not self.holds_run():
            return {"keys": {}, "files": {}}
        with explain_read_faults(self.path):
            names = [*_TOKENIZER_FILES, *(f"{PRETRAINED}/{name}" for name in _PRETRAINED_FILES)]
            hashes = {name: _hash(self.path / name) for name in names if (self.path / name).is_file()}
        keys = _flat(self.read_config()["model"], "model")
        return {"keys": {key: keys[key] for key in keys if not _HARMLESS_KEY.fullmatch(key)}, "files": hashes}

    def check_fingerprint(self, recorded: Mapping[str, Mapping[str, Any]]) -> None:
        """Refuses a model or tokenizer that changed after a checkpoint. Keys that are not on record pass."""
        found = self.fingerprint()
        for key, value in recorded["keys"].items():
            if (now := found["keys"].get(key)) != value:
                raise UserError(
                    f"{self.path / _CONFIG} has {key} {now!r}, but the checkpoint was trained with "
                    f"{value!r}; change it back"
                )
        for name in {**recorded["files"], **found["files"]}:
            if name not in found["files"]:
                raise UserError(f"{self} has lost {name}, a part of its tokenizer or model")
            if found["files"][name] != recorded["files"].get(name):
                raise UserError(f"{self.path / name} is not the file that the checkpoint was trained with")

    def read_records(self) -> list[dict[str, Any]]:
        """Returns the record of each step that has been logged."""
        path = self.path / METRICS
        # What follows the last line feed is still being written, or was cut off.
        lines = read_bytes(path).split(b"\n")[:-1] if path.exists() else []
        try:
            return [record | {"step": int(record["step"])} for record in map(json.loads, lines)]
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{path} has a line that is no record; mend or remove that line") from None

    def read_json(self, name: str) -> Any:
        """Returns a JSON file's value, or None if there is no such file."""
        path = self.path / name
        try:
            return json.loads(read_bytes(path)) if path.exists() else None
        except (ValueError, RecursionError):
            raise UserError(f"{path} is damaged") from None

    def write_json(self, name: str, value: Any) -> None:
        self.write(name, json.dumps(value, indent=2).encode() + b"\n")

    def write(self, name: str, content: bytes) -> None:
        files.make_folder((self.path / name).parent)
        files.write_whole(self.path / name, content)


def _hash(path: Path) -> str:
    """Hashes a file, ignoring the line ends of JSON, which Git on Windows changes."""
    content = read_bytes(path)
    return hashlib.sha256(content.replace(b"\r\n", b"\n") if path.suffix == ".json" else content).hexdigest()


def _flat(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {key: value}
    return {
        name: leaf for part, inner in value.items() for name, leaf in _flat(inner, f"{key}.{part}").items()
    }
