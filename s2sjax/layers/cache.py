"""The decoder's key-value cache, which a search never has to move.

At each step every beam of every sentence writes one slot, where its key and value stay for good. An
ancestry table lists the slots of each beam's history, so reordering beams or dropping sentences
changes that small table and nothing else. Attention reads only the steps written so far.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from s2sjax.interface import IMPOSSIBLE, Shared

_STEPS_PER_BLOCK = 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cache(Shared):
    keys: Float[Array, "steps slots heads key_size"]
    values: Float[Array, "steps slots heads value_size"]


class Ancestry(NamedTuple):
    """`slots[b, k, t]` holds step t of what is now beam k of sentence b."""

    slots: Int[Array, "batch beam steps"]
    step: Int[Array, ""]

    @staticmethod
    def start(batch: int, beams: int, max_length: int) -> "Ancestry":
        steps = -(-max_length // _STEPS_PER_BLOCK) * _STEPS_PER_BLOCK
        return Ancestry(jnp.zeros((batch, beams, steps), jnp.int32), jnp.int32(0))

    def claim(self) -> "Ancestry":
        """The beams take the first slots of the current step, in order."""
        batch, beams, steps = self.slots.shape
        own = jnp.arange(batch * beams).reshape(batch, beams, 1)
        return self._replace(slots=jnp.where(jnp.arange(steps) == self.step, own, self.slots))


def write(
    cache: Cache,
    keys: Float[Array, "batch beam heads key_size"],
    values: Float[Array, "batch beam heads value_size"],
    step: Int[Array, ""],
) -> Cache:
    def put(old: Array, new: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(old, new.reshape(1, -1, *new.shape[2:]), step, 0)

    return Cache(put(cache.keys, keys), put(cache.values, values))


class _Softmax(NamedTuple):
    """A softmax-weighted sum that takes its terms a block at a time (Milakov and Gimelshein 2018)."""

    peak: Float[Array, "batch beam heads"]
    total: Float[Array, "batch beam heads"]
    mixed: Float[Array, "batch beam heads value_size"]


def attend(
    queries: Float[Array, "batch beam heads key_size"],
    cache: Cache,
    ancestry: Ancestry,
    bias: Float[Array, "heads 1 steps"] | None,
) -> Float[Array, "batch beam heads value_size"]:
    """softmax(q K^T + bias) V over each beam's own history."""

    def add_block(block: Array, so_far: _Softmax) -> _Softmax:
        steps = block * _STEPS_PER_BLOCK + jnp.arange(_STEPS_PER_BLOCK)
        slots = jax.lax.dynamic_slice_in_dim(ancestry.slots, steps[0], _STEPS_PER_BLOCK, 2)
        places = jnp.moveaxis(steps * cache.keys.shape[1] + slots, 2, 0)
        # A product with ones is a sum that XLA fuses with the read, five times faster on a CPU than `sum`.
        scores = (queries * _read(cache.keys, places)) @ jnp.ones(queries.shape[-1])
        if bias is not None:
            scores += bias[:, 0, steps].T[:, None, None]
        scores = jnp.where(steps[:, None, None, None] <= ancestry.step, scores, IMPOSSIBLE)
        peak = jnp.maximum(so_far.peak, scores.max(0))
        weights, fade = jnp.exp(scores - peak), jnp.exp(so_far.peak - peak)
        # Written term by term, XLA reads the values where they lie and does not copy them out first.
        mixed = sum(weights[t, ..., None] * _read(cache.values, places[t]) for t in range(_STEPS_PER_BLOCK))
        return _Softmax(peak, so_far.total * fade + weights.sum(0), so_far.mixed * fade[..., None] + mixed)

    zeros = jnp.zeros(queries.shape[:3])
    nothing = _Softmax(zeros + IMPOSSIBLE, zeros, jnp.zeros((*zeros.shape, cache.values.shape[-1])))
    result = jax.lax.fori_loop(0, ancestry.step // _STEPS_PER_BLOCK + 1, add_block, nothing)
    return (result.mixed / result.total[..., None]).astype(queries.dtype)


def _read(stored: Float[Array, "steps slots heads size"], places: Int[Array, "..."]) -> Array:
    return stored.reshape(-1, *stored.shape[2:]).at[places].get(mode="promise_in_bounds")
