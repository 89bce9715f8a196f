"""The decoder's key-value cache, which beam search never has to reorder.

What beam k writes at step t stays in slot t * beams + k for good. An ancestry table says which
slot of each step belongs to each beam's history, so reordering moves that small table and nothing
else. Attention reads only the steps written so far.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import IMPOSSIBLE

_STEPS_PER_BLOCK = 8


class KeysValues(NamedTuple):
    keys: Float[Array, "batch heads length key_size"]
    values: Float[Array, "batch heads length value_size"]


class Ancestry(NamedTuple):
    """`writers[b, k, t]` is the beam that wrote step t of what is now beam k."""

    writers: Int[Array, "batch beam steps"]
    step: Int[Array, ""]

    @staticmethod
    def start(batch: int, beams: int, max_length: int) -> "Ancestry":
        steps = -(-max_length // _STEPS_PER_BLOCK) * _STEPS_PER_BLOCK
        return Ancestry(jnp.zeros((batch, beams, steps), jnp.int32), jnp.int32(0))

    def claim(self) -> "Ancestry":
        """Each beam writes the current step itself."""
        _, beams, steps = self.writers.shape
        now = jnp.arange(steps) == self.step
        return self._replace(writers=jnp.where(now, jnp.arange(beams)[:, None], self.writers))

    def visible(self) -> Bool[Array, "batch beam slots"]:
        batch, beams, steps = self.writers.shape
        own = self.writers[..., None] == jnp.arange(beams)
        return (own & (jnp.arange(steps) <= self.step)[:, None]).reshape(batch, beams, -1)


def write(cache: KeysValues, new: KeysValues, step: Int[Array, ""]) -> KeysValues:
    first_slot = step * new.keys.shape[2]
    return jax.tree.map(lambda old, x: jax.lax.dynamic_update_slice_in_dim(old, x, first_slot, 2), cache, new)


class _Softmax(NamedTuple):
    """A softmax-weighted sum that takes its terms a block at a time (Milakov and Gimelshein 2018)."""

    peak: Float[Array, "batch heads beam 1"]
    total: Float[Array, "batch heads beam 1"]
    mixed: Float[Array, "batch heads beam value_size"]


def attend(
    queries: Float[Array, "batch heads beam key_size"],
    cache: KeysValues,
    ancestry: Ancestry,
    bias: Float[Array, "heads 1 steps"] | None,
) -> Float[Array, "batch heads beam value_size"]:
    """softmax(q K^T + bias) V over each beam's own history."""
    beams = queries.shape[2]
    slots = _STEPS_PER_BLOCK * beams
    visible = ancestry.visible()[:, None]
    slot_bias = None if bias is None else bias.repeat(beams, axis=-1)

    def add_block(block: Array, so_far: _Softmax) -> _Softmax:
        def cut(x: Array, axis: int) -> Array:
            return jax.lax.dynamic_slice_in_dim(x, block * slots, slots, axis)

        scores = jnp.einsum(
            "bhqd,bhkd->bhqk", queries, cut(cache.keys, 2), preferred_element_type=jnp.float32
        )
        if slot_bias is not None:
            scores += cut(slot_bias, 2)
        scores = jnp.where(cut(visible, 3), scores, IMPOSSIBLE)
        peak = jnp.maximum(so_far.peak, scores.max(-1, keepdims=True))
        weights, fade = jnp.exp(scores - peak), jnp.exp(so_far.peak - peak)
        mixed = jnp.einsum("bhqk,bhkd->bhqd", weights.astype(queries.dtype), cut(cache.values, 2))
        return _Softmax(
            peak, so_far.total * fade + weights.sum(-1, keepdims=True), so_far.mixed * fade + mixed
        )

    zeros = jnp.zeros((*queries.shape[:3], 1))
    nothing = _Softmax(zeros + IMPOSSIBLE, zeros, zeros.repeat(cache.values.shape[-1], axis=-1))
    result = jax.lax.fori_loop(0, ancestry.step // _STEPS_PER_BLOCK + 1, add_block, nothing)
    return (result.mixed / result.total).astype(queries.dtype)
