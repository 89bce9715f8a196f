"""Reads and verifies a run's Orbax checkpoints, of which there is a folder for each step.

One holds parts (`weights`, `optimizer`, and perhaps `average`), each a flat dictionary of arrays,
and a JSON record of the training's progress, with a checksum of each part and the run's fingerprint.
"""

import contextlib
import itertools
import json
import logging
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from s2sjax.errors import UserError
from s2sjax.files import absolute, explain_read_faults, explain_write_faults, write_whole
from s2sjax.models.lora import merged
from s2sjax.parallel import hosts
from s2sjax.parallel.shards import Onto
from s2sjax.runs.checksums import own_share, summed, weighted_sum
from s2sjax.runs.folder import STEP_NAME, RunFolder
from s2sjax.waiting import waiting

Arrays = dict[str, Any]

_log = logging.getLogger(__name__)

_RECORD = "record/metadata"
# A step's folder, also half written or half removed. Any other, such as `200-keep`, is the user's.
_OWN_NAME = re.compile(rf"{STEP_NAME}(\.removed|\.orbax-checkpoint-tmp(-\d+)?)?")
# How TensorStore words a file that is missing, cut off or garbled.
_BAD_CONTENT = re.compile(r"(DATA_LOSS|OUT_OF_RANGE|NOT_FOUND):|FAILED_PRECONDITION:.*(Zstd|ZSTD)", re.DOTALL)


class Checkpoint(NamedTuple):
    parts: dict[str, Arrays]
    progress: dict[str, Any]


class DamagedCheckpoint(UserError):
    pass


def read_weights(folder: RunFolder, choice: str = "best", onto: Onto | None = None) -> Arrays:
    """Returns the weights to decode with, with any adapters merged. See `Checkpoints.weights`."""
    kept = folder.read_config()["train"]["keep_checkpoints"]
    return merged(Checkpoints(folder.path).weights(choice, kept, onto))


def read_shapes(folder: RunFolder) -> Arrays:
    """Returns the shapes of what `read_weights` would, and reads no array."""
    if not (steps := folder.checkpoint_steps()):
        raise UserError(f"{folder} has no checkpoint yet")
    path = Checkpoints(folder.path).path(steps[-1]) / "weights"
    with explain_read_faults(path), contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler:
        stored = handler.metadata(epath.Path(path)).items()
    return jax.eval_shape(
        merged, {name: jax.ShapeDtypeStruct(each.shape, each.dtype) for name, each in stored}
    )


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.run, self.directory = RunFolder(run), absolute(run) / "checkpoints"

    def path(self, step: int) -> Path:
        return self.directory / str(step)

    def steps(self) -> list[int]:
        return self.run.checkpoint_steps()

    def read(self, step: int, *, for_training: bool, onto: Onto | None = None) -> Checkpoint:
        """Reads all parts for training, or else only `weights`: the averaged ones, if there are any.

        With `onto`, all hosts read together, each only its own shards, and they agree on the outcome.
        Damage counts as proven when two readings both find wrong content. No other error proves it.
        """
        with waiting(f"Reading checkpoint {step} of {self.run}"):
            for _ in range(2):
                if checkpoint := self._read_if_whole(step, for_training, onto):
                    return checkpoint
        raise DamagedCheckpoint(f"checkpoint {step} of {self.run} is damaged")

    def amend(self, step: int, progress: dict[str, Any]) -> None:
        """Replaces a checkpoint's record of progress, atomically."""
        path = self.path(step) / _RECORD
        with explain_read_faults(path):
            record = json.loads(path.read_bytes())
        write_whole(path, json.dumps(record | {"progress": progress}).encode())

    def roll_back_to(self, step: int) -> None:
        """Sets aside the checkpoints after `step`, which proved damaged, and removes unfinished ones.

        Orbax's own clean-up would also remove the user's folders on a bucket.
        """
        steps = self.steps()
        with explain_write_faults(self.directory):
            for entry in self.run.checkpoint_entries():
                if _OWN_NAME.fullmatch(entry.name) and entry.name not in map(str, steps):
                    epath.Path(entry).rmtree()
            for damaged in (later for later in steps if later > step):  # some of its arrays may be of use
                endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
                places = (self.directory / f"unreadable-{damaged}{ending}" for ending in endings)
                self.path(damaged).rename(next(place for place in places if not place.exists()))

    def latest(self, *, for_training: bool, onto: Onto | None = None) -> Checkpoint | None:
        """Reads the latest checkpoint that is not damaged. Returns None if there has never been one."""
        steps = hosts.on_first(self.steps) if onto else self.steps()
        for place in reversed(range(len(steps))):
            try:
                return self.read(steps[place], for_training=for_training, onto=onto)
            except DamagedCheckpoint as error:
                if place == 0:
                    raise UserError(f"{error}, and there is no earlier one") from None
                _log.warning(f"{error}; going back to checkpoint {steps[place - 1]}")
        return None

    def weights(self, choice: str, latest_kept: int, onto: Onto | None = None) -> Arrays:
        """Returns the weights of `best`, `last` or a step, or for `last:N` the mean of the latest N.

        A checkpoint before the `latest_kept` is there for being the best, and may be much older.
        """
        steps = hosts.on_first(self.steps) if onto else self.steps()
        most = min(len(steps), latest_kept)
        if choice in ("best", "last") and (latest := self.latest(for_training=False, onto=onto)):
            best, step = latest.progress["best_step"], latest.progress["step"]
            if choice == "last" or best in (None, step):
                return latest.parts["weights"]
            del latest  # there may be no room for both
            try:
                return self._weights(best, onto)
            except DamagedCheckpoint as error:
                _log.warning(f"{error}; using checkpoint {step} in place of the best")
                return self._weights(step, onto)
        if not steps:
            raise UserError(f"{self.run} has no checkpoint yet")
        if choice.isdecimal() and int(choice) in steps:
            return self._weights(int(choice), onto)
        if (mean := re.fullmatch(r"last:([1-9]\d*)", choice)) and int(mean[1]) <= most:
            return self._mean(steps[-int(mean[1]) :], onto)
        raise UserError(
            f"{self.run} has no checkpoint {choice!r}; name best, last, last:N up to last:{most} "
            f"(see train.keep_checkpoints), or one of the steps {', '.join(map(str, steps))}"
        )

    def _weights(self, step: int, onto: Onto | None) -> Arrays:
        return self.read(step, for_training=False, onto=onto).parts["weights"]

    def _mean(self, steps: list[int], onto: Onto | None) -> Arrays:
        """Averages weights. Adapters are merged first, as a mean of products is no product of means."""
        total: Arrays = {}
        for step in steps:
            weights = merged(self._weights(step, onto))
            for name in list(weights):  # one at a time, so that there is never a third copy
                total[name] = total.get(name, 0) + weights.pop(name) / len(steps)
        return total

    def _read_if_whole(self, step: int, for_training: bool, onto: Onto | None) -> Checkpoint | None:
        """Reads a checkpoint once. Returns None if any host finds its content wrong."""
        folder, found, fault = epath.Path(self.path(step)), None, None
        try:
            record = json.loads((folder / _RECORD).read_bytes())
            progress, sums = record["progress"], record["sums"]
            decoding = {"weights": "average" if "average" in sums else "weights"}
            stored = {name: name for name in sums} if for_training else decoding
            expected = {name: sums[part] for name, part in stored.items()}
            parts = {name: _restore(folder / part, onto) for name, part in stored.items()}
            found = {name: weighted_sum(own_share(part) if onto else part) for name, part in parts.items()}
        except Exception as error:  # Orbax and TensorStore raise many kinds, `Exception` itself among them
            if not _shows_bad_content(error):
                fault = re.split(r"\n| \[(?!Errno)", str(error))[0] or type(error).__name__
        shares, faults = zip(*(hosts.gather((found, fault)) if onto else [(found, fault)]), strict=True)
        if any(faults):
            raise UserError(
                f"checkpoint {step} of {self.run} cannot be read: {next(filter(None, faults))}; "
                "it was left as it is, so try again, or move it away to go back to the one before"
            )
        if None in shares or summed(shares) != expected:
            return None
        if "fingerprint" in record:  # the first versions wrote none
            self.run.check_fingerprint(record["fingerprint"])
        return Checkpoint(parts, progress)


def _shows_bad_content(error: BaseException | None) -> bool:
    kinds = (FileNotFoundError, json.JSONDecodeError, UnicodeDecodeError, KeyError)
    return error is not None and (
        isinstance(error, kinds)
        or bool(_BAD_CONTENT.match(str(error)))
        or _shows_bad_content(error.__cause__)
    )


def _restore(folder: epath.Path, onto: Onto | None) -> Arrays:
    """Reads one part. A `CheckpointManager` would wait for the other hosts, even after an error here."""

    def arguments(name: str, shape: tuple[int, ...]) -> ocp.RestoreArgs:
        sharding = onto(name, shape) if onto else None
        return ocp.ArrayRestoreArgs(sharding=sharding) if sharding else ocp.RestoreArgs(np.ndarray)

    with contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler:
        how = {name: arguments(name, array.shape) for name, array in handler.metadata(folder).items()}
        return handler.restore(folder, args=ocp.args.PyTreeRestore(restore_args=how))
