"""The work folder: a run for each training, and a folder of outputs for each trial."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from s2sjax.files import explain_read_faults, explain_write_faults, make_folder, read_bytes, write_whole
from s2sjax.runs.folder import RunFolder
from s2sjax.training.validation import reference_name

RECORD = "record.json"  # written last, so a trial that has one is finished


class Store:
    def __init__(self, out: Path) -> None:
        self.path = out / "work"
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

    def lines(self, key: str, name: str) -> list[str]:
        return read_bytes(str(self.trial(key).path / f"{name}.txt")).decode().split("\n")[:-1]

    def references(self, key: str) -> list[list[str]]:
        count = (self.record(key) or {}).get("references", 1)
        return [self.lines(key, reference_name(number + 1)) for number in range(count)]

    def _folder(self, kind: str, key: str, name: str) -> RunFolder:
        """It keeps the name of the first row that needed it."""
        if (kind, key) not in self._found:
            with explain_read_faults(folder := self.path / kind):
                entries = sorted(folder.iterdir(), reverse=True) if folder.exists() else ()
            self._found |= {(kind, entry.name.rpartition("-")[2]): entry for entry in entries}
        return RunFolder(self._found.get((kind, key), self.path / kind / f"{name}-{key}"))


def resumed(
    path: Path | None, sources: Sequence[str], stream: Callable[[Sequence[str]], Iterable[str]]
) -> tuple[list[str], float]:
    """All outputs and the seconds that they took. Each is noted at `path`, so a stop loses few of them."""
    if path is None:
        started = time.perf_counter()
        return list(stream(sources)), time.perf_counter() - started
    # What follows the last line feed was cut off as it was being written.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    done = [json.loads(line) for line in lines]
    write_whole(path, b"".join(line + b"\n" for line in lines))
    started = time.perf_counter() - (done[-1][1] if done else 0)
    with path.open("a") as notes:
        for output in stream(sources[len(done) :]) if len(done) < len(sources) else ():
            done.append([output, time.perf_counter() - started])
            print(json.dumps(done[-1]), file=notes, flush=True)
    return [output for output, _ in done], done[-1][1]
