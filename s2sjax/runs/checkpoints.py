"""A run's Orbax checkpoints, a folder for each step.

One holds parts (`weights`, `optimizer`, and perhaps `average`), each a flat dictionary of arrays,
and a JSON record of the training's progress with a checksum of each part.
"""

import json
import logging
import re
import shutil
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orbax.checkpoint as ocp

from s2sjax.errors import UserError

Arrays = dict[str, Any]

_log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    parts: dict[str, Arrays]
    progress: dict[str, Any]


class DamagedCheckpoint(UserError):
    pass


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self._run, self._folder = run, run.absolute() / "checkpoints"

    def steps(self) -> list[int]:
        """Orbax writes under another name and then renames, so these were all written whole."""
        return sorted(int(entry.name) for entry in self._folder.glob("*") if entry.name.isdecimal())

    def save(self, step: int, checkpoint: Checkpoint) -> None:
        checksums = {name: _checksum(part) for name, part in checkpoint.parts.items()}
        record = ocp.args.JsonSave({"progress": checkpoint.progress, "checksums": checksums})
        parts = {name: ocp.args.PyTreeSave(part) for name, part in checkpoint.parts.items()}
        try:
            with ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as writer:
                writer.save(self._folder / str(step), ocp.args.Composite(record=record, **parts))
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
            reason = re.search(r"No space left on device|File too large|Disk quota exceeded", str(error))
            raise UserError(
                f"step {step} cannot be saved in {self._run}: {reason[0] if reason else _first_line(error)}; "
                "earlier checkpoints are intact"
            ) from None

    def keep_only(self, steps: Collection[int | None]) -> None:
        """Removes all others, and whatever a killed process left half done."""
        for entry in list(self._folder.glob("[0-9]*")):
            if not entry.name.isdecimal():
                shutil.rmtree(entry)
        for step in self.steps():
            if step not in steps:
                # Renamed first, so that a checkpoint is never seen half removed.
                shutil.rmtree((self._folder / str(step)).rename(self._folder / f"{step}.removed"))

    def set_aside_after(self, step: int) -> None:
        """Those that could not be read. They are not removed, as the fault may have been a passing one."""
        for later in self.steps():
            if later > step:
                shutil.rmtree(aside := self._folder / f"unreadable-{later}", ignore_errors=True)
                (self._folder / str(later)).rename(aside)

    def read(self, step: int, *, for_training: bool) -> Checkpoint:
        """All parts for training; otherwise only `weights`, which are the averaged ones if there are any."""
        folder = self._folder / str(step)
        try:
            record = json.loads((folder / "record" / "metadata").read_bytes())
            checksums, progress = record["checksums"], record["progress"]
            decoding = {"weights": "average" if "average" in checksums else "weights"}
            stored = {name: name for name in checksums} if for_training else decoding
            with ocp.PyTreeCheckpointer() as reader:
                parts = {name: reader.restore(folder / part) for name, part in stored.items()}
        except Exception as error:  # Orbax and TensorStore raise many kinds, `Exception` itself among them
            raise DamagedCheckpoint(f"checkpoint {step} of {self._run} is damaged") from error
        if any(_checksum(parts[name]) != checksums[part] for name, part in stored.items()):
            raise DamagedCheckpoint(f"checkpoint {step} of {self._run} is damaged")
        return Checkpoint(parts, progress)

    def latest(self, *, for_training: bool) -> Checkpoint | None:
        """The latest that is whole. None if there has never been one."""
        steps = self.steps()
        for place in reversed(range(len(steps))):
            try:
                return self.read(steps[place], for_training=for_training)
            except DamagedCheckpoint as error:
                if place == 0:
                    raise UserError(f"{error}, and there is no earlier one") from None
                _log.warning(f"{error}; going back to checkpoint {steps[place - 1]}")
        return None

    def weights(self, choice: str, latest_kept: int) -> Arrays:
        """Those of `best`, `last` or a step, or for `last:N` the mean of the latest N.

        A checkpoint before the `latest_kept` is there for being the best, and may be much older.
        """
        steps = self.steps()
        most = min(len(steps), latest_kept)
        if choice in ("best", "last") and (latest := self.latest(for_training=False)):
            best = latest.progress["best_step"]
            if choice == "best" and best not in (None, latest.progress["step"]):
                try:
                    return self.read(best, for_training=False).parts["weights"]
                except DamagedCheckpoint as error:
                    _log.warning(f"{error}; using checkpoint {latest.progress['step']} in place of the best")
            return latest.parts["weights"]
        if not steps:
            raise UserError(f"{self._run} has no checkpoint yet")
        if choice.isdecimal() and int(choice) in steps:
            return self.read(int(choice), for_training=False).parts["weights"]
        if (mean := re.fullmatch(r"last:([1-9]\d*)", choice)) and int(mean[1]) <= most:
            return self._mean(steps[-int(mean[1]) :])
        raise UserError(
            f"{self._run} has no checkpoint {choice!r}; name best, last, last:N up to last:{most} "
            f"(see train.keep_checkpoints), or one of the steps {', '.join(map(str, steps))}"
        )

    def _mean(self, steps: list[int]) -> Arrays:
        total: Arrays = {}
        for step in steps:
            weights = self.read(step, for_training=False).parts["weights"]
            total = {name: total.get(name, 0) + weight / len(steps) for name, weight in weights.items()}
        return total


def _checksum(arrays: Mapping[str, Any]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(np.asarray(arrays[name]).tobytes(), checksum)
    return checksum


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
