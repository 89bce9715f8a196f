"""Ways to run a stack of like layers. They change memory and time, and results only by rounding."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx

from s2sjax.layers.multihead import MultiHeadAttention

Carry = TypeVar("Carry")
Model = TypeVar("Model")


class Stack(nnx.Module):
    remat = False  # keep only each layer's input, and compute the rest again in the backward pass
    scan = False  # compile one layer and loop over it

    def through(self, apply: Callable[[Carry, Any], Carry], carry: Carry, layers: Sequence[Any]) -> Carry:
        """Each of `layers` is a pytree with all that `apply` needs for that layer."""
        if self.remat:
            apply = jax.checkpoint(apply, prevent_cse=not self.scan)
        if self.scan:
            # Stacked here and not in the model, so that a checkpoint is the same either way.
            stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *layers)
            return jax.lax.scan(lambda carry, layer: (apply(carry, layer), None), carry, stacked)[0]
        for layer in layers:
            carry = apply(carry, layer)
        return carry


def arranged(model: Model, *, remat: bool, scan: bool, fused_attention: bool) -> Model:
    """A copy of the model, which shares its weights."""
    copy = jax.tree.map(lambda leaf: leaf, model)
    for _, node in nnx.iter_graph(copy):
        if isinstance(node, Stack):
            node.remat, node.scan = remat, scan
        elif isinstance(node, MultiHeadAttention):
            node.fused = fused_attention
    return copy
