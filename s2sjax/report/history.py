"""Reads what a run has left in its folder so far. It may still be training."""

import itertools
from typing import Any, NamedTuple

from s2sjax.data.config import DataConfig
from s2sjax.errors import UserError
from s2sjax.files import read_bytes
from s2sjax.metrics.scoring import check_aligned
from s2sjax.runs.folder import TEACHER, RunFolder
from s2sjax.training.validation import reference_name


class HeldOut(NamedTuple):
    split: str
    sources: list[str]
    references: list[list[str]]  # one list for each set of them
    outputs: list[str] | None  # None until the run has finished
    tags: tuple[str, ...] = ()

    @property
    def untagged(self) -> list[str]:
        """The sources as they were written, for counting their words."""
        parts = (source.partition(" ") for source in self.sources)
        return [rest if first in self.tags else first + space + rest for first, space, rest in parts]


class History(NamedTuple):
    config: dict[str, Any]
    records: list[dict[str, float]]  # one for each logged step
    results: dict[str, Any]  # empty until the run has finished
    held_out: HeldOut | None
    teachers: list[str]  # of a distilled run


def read_history(folder: RunFolder, *, test: bool = True) -> History:
    """Reads a run with its test set, if it has finished and `test` allows, or else its validation set."""
    if not folder.holds_run():
        raise UserError(f"{folder} is not a run folder; name the --out of s2sjax train")
    config, results = folder.read_config(), folder.read_json("results.json")
    # A run that was told to train on still holds the results and outputs of its earlier end.
    finished = bool(results) and results["planned_steps"] == config["train"]["steps"]
    # The test set stays unseen while there are still choices to make.
    held_out = _held_out(folder, ("test", "valid") if finished and test else ("valid",), finished)
    held_out = held_out and held_out._replace(tags=DataConfig.parse(config["data"]).tags)
    teachers = (folder.read_json(TEACHER) or {}).get("teachers", [])
    return History(config, folder.read_records(), results if finished else {}, held_out, teachers)


def _held_out(folder: RunFolder, splits: tuple[str, ...], finished: bool) -> HeldOut | None:
    for split in splits:
        sources, first = (_lines(folder, f"{split}/{name}.txt") for name in ("source", "reference"))
        others = (_lines(folder, f"{split}/{reference_name(number)}.txt") for number in itertools.count(2))
        references = [first, *itertools.takewhile(bool, others)]
        outputs = _lines(folder, f"{split}/output.txt") if finished else []
        if sources:
            sides = {"source": sources, "output": outputs or sources}
            sides |= {reference_name(number): texts for number, texts in enumerate(references, 1)}
            check_aligned([(str(folder.path / split / f"{name}.txt"), side) for name, side in sides.items()])
            return HeldOut(split, sources, references, outputs or None)
    return None


def _lines(folder: RunFolder, name: str) -> list[str]:
    """Reads a file's whole lines. What follows the last line feed is still being written."""
    path = folder.path / name
    return read_bytes(path).decode(errors="replace").split("\n")[:-1] if path.exists() else []
