"""Writes checkpoints in the background, each host its own shards. All hosts start and wait together.

Orbax's `CheckpointManager` does not serve, since it wants a checkpoint's score at the save, and we save
before validating, so that a validation which is cut short loses nothing.
"""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint.future import CommitFutureAwaitingContractedSignals

from s2sjax.errors import UserError
from s2sjax.files import storage_faults
from s2sjax.parallel import hosts
from s2sjax.runs.checkpoints import Checkpoint, Checkpoints
from s2sjax.runs.checksums import later_sum, own_share, summed
from s2sjax.runs.folder import RunFolder
from s2sjax.waiting import waiting


class Saver:
    def __init__(self, checkpoints: Checkpoints, keep: int) -> None:
        """Once a checkpoint is whole, all others go but the best and the latest `keep`."""
        self._checkpoints, self._keep = checkpoints, keep
        self._fingerprint = RunFolder(checkpoints.run).fingerprint()
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def start(self, step: int, checkpoint: Checkpoint) -> None:
        """Returns once the arrays are off the devices."""
        self.wait()
        shares = {name: later_sum(own_share(part)) for name, part in checkpoint.parts.items()}

        def make_record() -> dict[str, Any]:
            sums = hosts.gather({name: share() for name, share in shares.items()}, topic="checksums")
            return {"progress": checkpoint.progress, "sums": summed(sums), "fingerprint": self._fingerprint}

        record = ocp.args.JsonSave({"make": make_record})
        parts = {name: ocp.args.PyTreeSave(part) for name, part in checkpoint.parts.items()}
        with self._explain_faults(step):
            writer = _writer()
            writer.save(self._checkpoints.path(step), ocp.args.Composite(record=record, **parts))
        self._pending = self._thread.submit(self._finish, writer, step, checkpoint.progress["best_step"])

    def check(self) -> None:
        """Raises the fault of a save that has failed, and does not wait."""
        if self._pending and self._pending.done():
            done, self._pending = self._pending, None
            done.result()

    def wait(self) -> None:
        """By asking the other hosts, which notices a lost one sooner than Orbax's barrier does."""
        self.check()
        with waiting("Waiting for a checkpoint to be written"):
            while int(hosts.greatest(int(self._pending is not None))):
                time.sleep(0.02)
                self.check()

    def amend(self, step: int, progress: dict[str, Any]) -> None:
        """Adds to the last checkpoint what was learnt while it was being written."""
        self.wait()
        if hosts.is_first():
            self._checkpoints.amend(step, progress)
            self._prune(progress["best_step"])
        hosts.wait_for_all()

    def _finish(self, writer: ocp.AsyncCheckpointer, step: int, best: int | None) -> None:
        with self._explain_faults(step):
            writer.close()
        if hosts.is_first():
            self._prune(best)

    def _prune(self, best: int | None) -> None:
        self._checkpoints.keep_only([*self._checkpoints.steps()[-self._keep :], best])

    @contextlib.contextmanager
    def _explain_faults(self, step: int) -> Iterator[None]:
        run = self._checkpoints.run
        # TensorStore reports a full disk as a ValueError.
        faults: tuple[type[Exception], ...] = (*storage_faults(run), ValueError)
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


def _writer() -> ocp.AsyncCheckpointer:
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
    return ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler(handler_registry=handlers))
