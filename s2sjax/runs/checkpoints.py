"""A run's Orbax checkpoints, a folder for each step.

One holds parts (`weights`, `optimizer`, and perhaps `average`), each a flat dictionary of arrays,
and a JSON record of the training's progress with a checksum of each part.
"""

import contextlib
import json
import logging
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Sharding

from s2sjax.errors import UserError
from s2sjax.parallel import hosts
from s2sjax.runs.checksums import own_share, summed, weighted_sum
from s2sjax.runs.shelf import Shelf

Arrays = dict[str, Any]
# From an array's name and shape, where it goes; None is whole to the host.
Onto = Callable[[str, tuple[int, ...]], Sharding | None]

_log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    parts: dict[str, Arrays]
    progress: dict[str, Any]


class DamagedCheckpoint(UserError):
    pass


class Checkpoints(Shelf):
    def read(self, step: int, *, for_training: bool, onto: Onto | None = None) -> Checkpoint:
        """All parts for training; otherwise only `weights`, which are the averaged ones if there are any.

        With `onto`, all hosts read together, each only its own shards, and they agree on any damage.
        """
        damaged = DamagedCheckpoint(f"checkpoint {step} of {self.run} is damaged")
        found: dict[str, int] | None = None
        try:
            checkpoint, found, expected = self._unchecked(step, for_training, onto)
        except Exception as error:  # Orbax and TensorStore raise many kinds, `Exception` itself among them
            damaged.__cause__ = error
        shares = hosts.gather(found) if onto else [found]
        if None in shares or summed(shares) != expected:  # type: ignore[arg-type]
            raise damaged
        return checkpoint

    def latest(self, *, for_training: bool, onto: Onto | None = None) -> Checkpoint | None:
        """The latest that is whole. None if there has never been one."""
        steps = hosts.on_first(self.steps) if onto else self.steps()
        for place in reversed(range(len(steps))):
            try:
                return self.read(steps[place], for_training=for_training, onto=onto)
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
            raise UserError(f"{self.run} has no checkpoint yet")
        if choice.isdecimal() and int(choice) in steps:
            return self.read(int(choice), for_training=False).parts["weights"]
        if (mean := re.fullmatch(r"last:([1-9]\d*)", choice)) and int(mean[1]) <= most:
            return self._mean(steps[-int(mean[1]) :])
        raise UserError(
            f"{self.run} has no checkpoint {choice!r}; name best, last, last:N up to last:{most} "
            f"(see train.keep_checkpoints), or one of the steps {', '.join(map(str, steps))}"
        )

    def _mean(self, steps: list[int]) -> Arrays:
        total: Arrays = {}
        for step in steps:
            weights = self.read(step, for_training=False).parts["weights"]
            total = {name: total.get(name, 0) + weight / len(steps) for name, weight in weights.items()}
        return total

    def _unchecked(
        self, step: int, for_training: bool, onto: Onto | None
    ) -> tuple[Checkpoint, dict[str, int], dict[str, int]]:
        """Also this host's share of each part's checksum, and the checksums on record."""
        folder = epath.Path(self.path(step))
        record = json.loads((folder / "record" / "metadata").read_bytes())
        recorded = record["sums"]
        decoding = {"weights": "average" if "average" in recorded else "weights"}
        stored = {name: name for name in recorded} if for_training else decoding
        parts = {name: _restore(folder / part, onto) for name, part in stored.items()}
        found = {name: weighted_sum(own_share(part) if onto else part) for name, part in parts.items()}
        return Checkpoint(parts, record["progress"]), found, {n: recorded[part] for n, part in stored.items()}


def _restore(folder: epath.Path, onto: Onto | None) -> Arrays:
    """By a bare handler, since a `Checkpointer` would wait for the other hosts."""

    def arguments(name: str, shape: tuple[int, ...]) -> ocp.RestoreArgs:
        sharding = onto(name, shape) if onto else None
        return ocp.ArrayRestoreArgs(sharding=sharding) if sharding else ocp.RestoreArgs(np.ndarray)

    with contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler:
        how = {name: arguments(name, array.shape) for name, array in handler.metadata(folder).items()}
        return handler.restore(folder, args=ocp.args.PyTreeRestore(restore_args=how))
