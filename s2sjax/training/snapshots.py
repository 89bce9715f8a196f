"""The training state as a checkpoint, and back."""

import dataclasses
from typing import Any

import jax
import numpy as np

from s2sjax.errors import UserError
from s2sjax.runs.checkpoints import Checkpoint
from s2sjax.training.progress import Progress
from s2sjax.training.step import TrainState


def as_checkpoint(state: TrainState, progress: Progress) -> Checkpoint:
    parts = {"weights": state.weights, "optimizer": _flat(state.optimizer), "average": state.average}
    return Checkpoint({name: part for name, part in parts.items() if part}, dataclasses.asdict(progress))


def from_checkpoint(checkpoint: Checkpoint, like: TrainState) -> tuple[TrainState, Progress]:
    """`like` gives the structure of the optimiser's state."""
    parts, progress = checkpoint.parts, Progress(**checkpoint.progress)
    names = _flat(like.optimizer)
    if names.keys() != parts["optimizer"].keys():
        raise UserError(
            "the run was started with an Optax that lays out its state differently; use that version"
        )
    optimizer = jax.tree.unflatten(
        jax.tree.structure(like.optimizer), [parts["optimizer"][name] for name in names]
    )
    step = np.array(progress.step, np.int32)
    return TrainState(step, parts["weights"], optimizer, parts.get("average")), progress  # type: ignore[arg-type]


def _flat(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
