"""Records what a figure was made from, in a form that can be published."""

import contextlib
import functools
import hashlib
import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from s2sjax.data.catalog import locate
from s2sjax.errors import UserError
from s2sjax.files import explain_read_faults, read_bytes
from s2sjax.pretrained.hub import DESCRIPTION_FILES, PICKLE, SAFETENSORS, weight_files
from s2sjax.runs.folder import RunFolder
from s2sjax.tables.recipe import Training, Trial, fingerprint
from s2sjax.tables.sweep import without_folder

COMMIT = "S2SJAX_COMMIT"  # set by `launch`, since its workers have no checkout

_PACKAGE = Path(__file__).parent.parent
DECODE_FILES = ("glossary", "allowed")  # the options that may name a file
_PATH_KEYS = (
    *("source", "target", "path", "references", "text", "data_dir"),
    *("pretrained", "model", "file", "outputs", *DECODE_FILES),
)

Hashes = dict[str, str]


@functools.cache
def commit() -> str:
    """Returns the running code's commit, with `+changes` if the package has uncommitted edits."""
    if launched := os.environ.get(COMMIT):
        return launched
    try:
        _git("ls-files", "--error-unmatch", "__init__.py")  # or we are only installed inside a repository
        return _git("rev-parse", "--short=12", "HEAD") + "+changes" * bool(_git("status", "--porcelain", "."))
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(_PACKAGE), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def pairs_hash(pairs: Iterable[tuple[str, ...]]) -> str:
    return hashlib.sha256("".join(map(json.dumps, pairs)).encode()).hexdigest()


def without_folders(config: Any, key: str = "") -> Any:
    """Strips the folders from a config's absolute paths."""
    if isinstance(config, dict):
        return {name: without_folders(value, name) for name, value in config.items()}
    if isinstance(config, list):
        return [without_folders(item, key) for item in config]
    return without_folder(config) if key in _PATH_KEYS and isinstance(config, str) else config


class InputHashes:
    """Hashes the files outside a table that decide a trial's outputs: a model's folder, a glossary and so on.

    Only their contents count, so the files may be moved or copied. It never asks the Hub.
    """

    def __init__(self, beside: Path | None = None) -> None:
        self.model, self._beside = functools.cache(_model_hashes), beside

    def start(self, training: Training) -> str | None:
        """Hashes the folder that a training's first stage fine-tunes, or its tokenizer's file, if any."""
        run = training.stages[0].run
        if run.tokenizer.file:
            with contextlib.suppress(UserError):  # it is on the Hub, or only in a prepared folder
                path = locate(run.tokenizer.file, self._beside)
                return _file_hash(path) or _file_hash(f"{path}/spiece.model")
        name = getattr(run.model, "pretrained", None)
        return fingerprint(hashes) if name and (hashes := self.model(name)) else None

    def of(self, trial: Trial) -> Hashes:
        """Returns the hashes for the trial's record, of those files that are still there."""
        if trial.recipe.outputs:
            with contextlib.suppress(UserError):
                return {
                    "outputs": hashlib.sha256(
                        read_bytes(locate(trial.recipe.outputs, self._beside))
                    ).hexdigest()
                }
        if not trial.recipe.has_model:
            return {}
        if trial.trainings:
            hashes = {"start": start} if (start := self.start(trial.trainings[0])) else {}
        else:
            hashes = self.model(trial.recipe.model["pretrained"])
        return hashes | {key: digest for key in DECODE_FILES if (digest := _file_hash(trial.decode.get(key)))}

    def contradict(self, trial: Trial, record: dict[str, Any]) -> bool:
        """Tells whether the record is known to come from other files than today's."""
        try:
            return any(record.get(key, value) != value for key, value in self.of(trial).items())
        except UserError:  # a damaged folder, which its own row will report
            return True

    def match(self, trial: Trial, record: dict[str, Any]) -> bool:
        """Tells whether the record is known to come from today's files."""
        return self.of(trial).items() <= record.items()


def _model_hashes(name: str) -> Hashes:
    """Hashes a folder's `weights` and its other `model_files`. A Hub id has neither."""
    run = RunFolder(name)
    folder, glossary, allowed = run.path, None, None
    with explain_read_faults(folder):
        if run.holds_run():
            config = run.read_config()
            weights, others = _files_under(folder / "checkpoints"), _files_under(run.pretrained)
            settings = [config["model"], config["decode"], run.fingerprint()["files"]]
            glossary, allowed = (_file_hash(config["decode"].get(key)) for key in DECODE_FILES)
        elif (folder / "config.json").is_file():
            weights, settings = weight_files(folder, SAFETENSORS) or weight_files(folder, PICKLE), []
            others = [path for each in DESCRIPTION_FILES if (path := folder / each).is_file()]
        else:
            return {}
        described = {path.name: _hash([path]) for path in others}
        files = [settings, described, glossary, *[allowed] * bool(allowed)]  # as stored hashes have them
        return {"weights": _hash(weights), "model_files": fingerprint(files)}


def _file_hash(option: Any) -> str | None:
    """Hashes the file that an option names. Terms or outputs that a config lists itself have none."""
    if not (isinstance(option, str) and RunFolder(option).path.is_file()):
        return None
    return hashlib.sha256(read_bytes(option)).hexdigest()


def _hash(paths: Iterable[Path]) -> str:
    """Hashes the files' contents together. A single file gets its own SHA-256, which the Hub shows."""
    digest = hashlib.sha256()
    for path in sorted(paths):
        with path.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()


def _files_under(folder: Path) -> list[Path]:
    """Lists the files at any depth. A bucket's paths have no recursive glob."""
    entries = set(folder.iterdir()) - {folder} if folder.is_dir() else ()
    return [path for entry in entries for path in ([entry] if entry.is_file() else _files_under(entry))]
