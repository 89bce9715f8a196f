"""Saves checkpoints in the background with Orbax's `CheckpointManager`. All hosts call each method."""

import contextlib
import dataclasses
import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint.future import CommitFutureAwaitingContractedSignals

from s2sjax.errors import UserError
from s2sjax.files import explain_read_faults, explain_write_faults, storage_faults
from s2sjax.parallel import hosts
from s2sjax.runs.checkpoints import Checkpoint, Checkpoints
from s2sjax.runs.checksums import later_sum, own_share, summed
from s2sjax.waiting import waiting


@dataclasses.dataclass
class _LatestAndBest:
    """Orbax's preservation policy. Its own wants a score at each save, and we validate after saving."""

    latest: int
    best: int | None = None

    def keeps(self, step: int, steps: Sequence[int]) -> bool:
        return step == self.best or step in steps[-self.latest :]

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        steps = [checkpoint.step for checkpoint in checkpoints]
        return [self.keeps(step, steps) for step in steps]


class Saver:
    def __init__(self, checkpoints: Checkpoints, keep: int) -> None:
        """Once a checkpoint is written, all others are removed but the best and the latest `keep`."""
        self._checkpoints, self._policy = checkpoints, _LatestAndBest(keep)
        self._fingerprint = checkpoints.run.fingerprint()
        self._saving: int | None = None  # the step that is being written
        options = ocp.CheckpointManagerOptions(
            preservation_policy=self._policy,
            create=False,
            lightweight_initialize=True,  # so that it reads nothing from a checkpoint that may be damaged
            async_options=ocp.AsyncOptions(barrier_sync_fn=_barrier),
        )
        with explain_read_faults(checkpoints.directory):
            self._manager = ocp.CheckpointManager(
                checkpoints.directory, options=options, handler_registry=_handlers()
            )

    def start(self, step: int, checkpoint: Checkpoint) -> None:
        """Starts a save, and returns once the arrays are off the devices."""
        self.wait()
        shares = {name: later_sum(own_share(part)) for name, part in checkpoint.parts.items()}

        def make_record() -> dict[str, Any]:
            sums = hosts.gather({name: share() for name, share in shares.items()}, topic="checksums")
            return {"progress": checkpoint.progress, "sums": summed(sums), "fingerprint": self._fingerprint}

        record = ocp.args.JsonSave({"make": make_record})
        parts = {name: ocp.args.PyTreeSave(part) for name, part in checkpoint.parts.items()}
        self._policy.best = checkpoint.progress["best_step"]
        with self._explain_faults(step):
            self._manager.save(step, args=ocp.args.Composite(record=record, **parts), force=True)
        self._saving = step

    def check(self) -> None:
        """Raises the error of a save that has failed, without waiting for one that goes on."""
        if self._saving is not None and not self._manager.is_saving_in_progress():
            step, self._saving = self._saving, None
            with self._explain_faults(step):
                self._manager.wait_until_finished()

    def wait(self) -> None:
        """Waits until all hosts have saved. Polling them notices a lost one sooner than Orbax's barrier."""
        self.check()
        with waiting("Waiting for a checkpoint to be written"):
            while int(hosts.greatest(int(self._saving is not None))):
                time.sleep(0.02)
                self.check()

    def amend(self, step: int, progress: dict[str, Any]) -> None:
        """Adds a validation's outcome to the last checkpoint, and removes one that is no longer the best."""
        self.wait()
        hosts.on_first(lambda: self._checkpoints.amend(step, progress))
        self._policy.best, steps = progress["best_step"], hosts.on_first(self._manager.all_steps)
        for earlier in steps:
            if not self._policy.keeps(earlier, steps):
                with explain_write_faults(self._checkpoints.path(earlier)):
                    self._manager.delete(earlier)

    @contextlib.contextmanager
    def _explain_faults(self, step: int) -> Iterator[None]:
        run = self._checkpoints.run
        # TensorStore reports a full disk as a ValueError.
        faults: tuple[type[Exception], ...] = (*storage_faults(run.path), ValueError)
        try:
            yield
        except faults as error:
            if hosts.is_lost_host(error):
                raise
            known = re.search(r"No space left on device|File too large|Disk quota exceeded", str(error))
            reason = known[0] if known else re.split(r"\n| \[", str(error))[0]
            raise UserError(
                f"step {step} cannot be saved in {run}: {reason}; earlier checkpoints are intact"
            ) from None


class _RecordHandler(ocp.JsonCheckpointHandler):
    """Makes the record on Orbax's own thread, so that no device waits for the checksums."""

    async def async_save(self, directory: Any, item: Any = None, args: Any = None) -> list[Any]:
        async def write() -> None:
            record = args.item["make"]()
            if jax.process_index() == 0:
                (directory / "metadata").write_text(json.dumps(record))

        return [CommitFutureAwaitingContractedSignals(write())]


def _barrier(*, key: str, timeout_ms: int) -> None:
    """Orbax's barrier, but not around its flag for a save in progress, which would hide one host's error."""
    if "set_value" not in key:
        ocp.multihost.get_barrier_sync_fn()(key=key, timeout_ms=timeout_ms)


def _handlers() -> ocp.handlers.CheckpointHandlerRegistry:
    arrays = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, ocp.type_handlers.NumpyHandler()),
        # No slicing of replicated arrays, which compiles a program for each shape, and no names of devices.
        (
            jax.Array,
            ocp.type_handlers.ArrayHandler(use_replica_parallel=False, enable_write_sharding_file=False),
        ),
    )
    handlers = ocp.handlers.DefaultCheckpointHandlerRegistry()
    handlers.add(None, ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(type_handler_registry=arrays))
    handlers.add("record", ocp.args.JsonSave, _RecordHandler())
    return handlers
