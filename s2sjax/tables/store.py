"""The work folder: a run for each training, and a folder of outputs for each trial."""

import io
import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Bool, Float

from s2sjax.files import (
    GrowingFile,
    explain_read_faults,
    explain_write_faults,
    make_folder,
    read_bytes,
    write_whole,
)
from s2sjax.runs.folder import RunFolder
from s2sjax.tables.provenance import InputHashes
from s2sjax.tables.recipe import Trial
from s2sjax.training.validation import reference_name

RECORD = "record.json"  # written last, so a trial that has one is finished
MODEL_SCORES = "model_scores.json"

Output = TypeVar("Output")


class ModelScores(NamedTuple):
    log_probs: Float[np.ndarray, " sentences"]  # NaN where the search gave no output
    proved: Bool[np.ndarray, " sentences"]


class Store:
    def __init__(self, out: Path, beside: Path | None = None) -> None:
        """`beside` is the table's file, where the files that it names are looked for first."""
        self.path, self.hashes = out / "work", InputHashes(beside)
        self._found: dict[tuple[str, str], Path] = {}  # since a bucket is slow to list

    def create(self) -> None:
        with explain_write_faults(self.path):
            is_new = not (self.path.exists() and any(self.path.iterdir()))
        make_folder(self.path)
        # The results beside this folder are fit to commit. Weights and corpus text are not.
        if is_new:  # a user's own folder of this name keeps its rules
            write_whole(self.path / ".gitignore", b"*\n")

    def run(self, key: str, name: str) -> RunFolder:
        return self._folder("runs", key, name)

    def trial(self, key: str, name: str = "") -> RunFolder:
        return self._folder("outputs", key, name)

    def record(self, key: str) -> dict[str, Any] | None:
        return self.trial(key).read_json(RECORD)

    def finished(self, trial: Trial) -> dict[str, Any] | None:
        """Returns a finished trial's record, unless its model or glossary is known to have changed since."""
        record = self.record(trial.key)
        return record if record and not self.hashes.contradict(trial, record) else None

    def lines(self, key: str, name: str) -> list[str]:
        return read_bytes(self.trial(key).path / f"{name}.txt").decode().split("\n")[:-1]

    def model_scores(self, key: str) -> ModelScores:
        stored = self.trial(key).read_json(MODEL_SCORES)
        return ModelScores(np.array(stored["log_probs"], float), np.array(stored["proved"], bool))

    def references(self, key: str) -> list[list[str]]:
        count = (self.record(key) or {}).get("references", 1)
        return [self.lines(key, reference_name(number + 1)) for number in range(count)]

    def _folder(self, kind: str, key: str, name: str) -> RunFolder:
        """Finds a folder by its key. It keeps the name of the first row that needed it."""
        if (kind, key) not in self._found:
            with explain_read_faults(folder := self.path / kind):
                entries = sorted(folder.iterdir(), reverse=True) if folder.exists() else ()
            self._found |= {(kind, entry.name.rpartition("-")[2]): entry for entry in entries}
        return RunFolder(self._found.get((kind, key), self.path / kind / f"{name}-{key}"))


def resumed(
    path: Path | None, sources: Sequence[str], stream: Callable[[Sequence[str]], Iterable[Output]]
) -> tuple[list[Output], float]:
    """Decodes the sources that `path` has no output for, appends those, and returns all with their time."""
    stored = read_bytes(path) if path and path.exists() else b""
    whole = stored[: stored.rfind(b"\n") + 1]  # a stop may have cut the last line off
    done = [json.loads(line) for line in whole.splitlines()]
    progress = GrowingFile(path, whole) if path else io.BytesIO()  # never flushed, so a bucket gets none
    started = time.perf_counter() - (done[-1][1] if done else 0)
    for output in stream(sources[len(done) :]) if len(done) < len(sources) else ():
        done.append([output, time.perf_counter() - started])
        progress.write(json.dumps(done[-1]).encode() + b"\n")
    return [output for output, _ in done], done[-1][1]
