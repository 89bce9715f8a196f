"""Hashes the files outside a table that decide a trial's outputs: a model's folder and a glossary."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from s2sjax.errors import UserError
from s2sjax.files import explain_read_faults, read_bytes
from s2sjax.pretrained.hub import DESCRIPTION_FILES, PICKLE, SAFETENSORS, weight_files
from s2sjax.reproduce.plan import Training, Trial, fingerprint
from s2sjax.runs.folder import RunFolder

Hashes = dict[str, str]


class InputHashes:
    """Caches hashes of files' contents, so the files may be moved or copied. It never asks the Hub."""

    def __init__(self) -> None:
        self._models: dict[str, Hashes] = {}

    def forget(self) -> None:
        """Empties the cache, since a model may have been replaced during hours of work."""
        self._models.clear()

    def model(self, name: str) -> Hashes:
        """Hashes a folder's `weights` and its other `model_files`. A Hub id has neither."""
        if name not in self._models:
            self._models[name] = _model_hashes(RunFolder(name))
        return self._models[name]

    def start(self, training: Training) -> str | None:
        """Hashes the folder that a training's first stage fine-tunes, if there is one."""
        name = getattr(training.stages[0].run.model, "pretrained", None)
        return fingerprint(hashes) if name and (hashes := self.model(name)) else None

    def of(self, trial: Trial) -> Hashes:
        """Returns the hashes for the trial's record, of those files that are still there."""
        if trial.recipe.system == "lead":
            return {}
        if trial.trainings:
            hashes = {"start": start} if (start := self.start(trial.trainings[0])) else {}
        else:
            hashes = self.model(trial.recipe.model["pretrained"])
        glossary = _glossary_hash(trial.decode.get("glossary"))
        return hashes | ({"glossary": glossary} if glossary else {})

    def contradict(self, trial: Trial, record: dict[str, Any]) -> bool:
        """Tells whether the record is known to come from other files than today's."""
        try:
            return any(record.get(key, value) != value for key, value in self.of(trial).items())
        except UserError:  # a damaged folder, which its own row will report
            return True

    def match(self, trial: Trial, record: dict[str, Any]) -> bool:
        """Tells whether the record is known to come from today's files."""
        return self.of(trial).items() <= record.items()


def _model_hashes(run: RunFolder) -> Hashes:
    folder, glossary = run.path, None
    with explain_read_faults(folder):
        if run.holds_run():
            config = run.read_config()
            weights, others = _files_under(folder / "checkpoints"), _files_under(run.pretrained)
            settings = [config["model"], config["decode"], run.fingerprint()["files"]]
            glossary = _glossary_hash(config["decode"].get("glossary"))
        elif (folder / "config.json").is_file():
            weights, settings = weight_files(folder, SAFETENSORS) or weight_files(folder, PICKLE), []
            others = [path for name in DESCRIPTION_FILES if (path := folder / name).is_file()]
        else:
            return {}
        described = {path.name: _hash([path]) for path in others}
        return {"weights": _hash(weights), "model_files": fingerprint([settings, described, glossary])}


def _glossary_hash(glossary: Any) -> str | None:
    """Hashes a glossary's file. Terms that a config lists itself have none."""
    if not (isinstance(glossary, str) and RunFolder(glossary).path.is_file()):
        return None
    return hashlib.sha256(read_bytes(glossary)).hexdigest()


def _hash(paths: Iterable[Path]) -> str:
    """Hashes the files' contents together. A single file gets its own SHA-256, which the Hub shows."""
    digest = hashlib.sha256()
    for path in sorted(paths):
        with path.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()


def _files_under(folder: Path) -> list[Path]:
    """A bucket's paths have no recursive glob."""
    entries = set(folder.iterdir()) - {folder} if folder.is_dir() else ()
    return [path for entry in entries for path in ([entry] if entry.is_file() else _files_under(entry))]
