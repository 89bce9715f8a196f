"""Data parallelism with `jax.pmap`: every device holds the whole state and a slice of the batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

_AXIS = "devices"


class Replicated:
    def __init__(self) -> None:
        self.shards = jax.local_device_count()

    def place(self, state: Any) -> Any:
        copies = jax.tree.map(
            lambda leaf: np.broadcast_to(leaf, (self.shards, *leaf.shape)), jax.device_get(state)
        )
        return jax.pmap(lambda leaves: leaves)(copies)

    def fetch(self, tree: Any) -> Any:
        """One device's copy, on the host."""
        return jax.tree.map(lambda leaf: np.array(leaf.addressable_data(0)).reshape(leaf.shape[1:]), tree)

    def compile(self, step: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        """Here each device runs the step on its own rows, so it is told how to sum over them."""
        total = partial(jax.lax.psum, axis_name=_AXIS)
        mapped = jax.pmap(partial(step, total=total), _AXIS, donate_argnums=0)
        return lambda state, batch: mapped(state, jax.tree.map(self._split, batch))

    def _split(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(self.shards, -1, *rows.shape[1:])
