"""Multi-head attention that calls the kernels of `attention.h` and `cache.h`."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from s2sjax.kernels.calls import Live, call, floats, live_rows
from s2sjax.kernels.packing import PANEL
from s2sjax.layers.multihead import KeysValues, MultiHeadAttention, Segments, Steps, attention_weights
from s2sjax.layers.narrow import PADDING
from s2sjax.layers.positions import RelativeBias
from s2sjax.noise import NO_NOISE, Noise

_ANY_DISTANCE = 2**30


class PackedMemory(NamedTuple):
    """Keys and values, laid out as the weights of dense layers. The last axis is one 32-bit word."""

    keys: Array  # [batch, heads, length / 16, words of a key, 16, numbers in a word]
    values: Array  # [batch, heads, value size / 16, words of the length, 16, numbers in a word]
    steps: Float[Array, "batch heads 2 length"]  # what a key's 1 stands for, and a value's

    def plain_keys(self, length: int, size: int) -> Float[Array, "batch heads length size"]:
        keys = self.keys.swapaxes(3, 4).reshape(*self.steps[:, :, 0].shape, -1) * self.steps[:, :, 0, :, None]
        return keys[:, :, :length, :size]


class KernelAttention(MultiHeadAttention):
    """The twin of `MultiHeadAttention`, on the same projections.

    If `narrow`, a memory is kept in int16, and a cache in bfloat16. XLA sees that as int16 too, since on a
    CPU it would widen an array of bfloat16 to move it.
    """

    maskable = True

    def __init__(self, plain: MultiHeadAttention, *, narrow: bool = False) -> None:
        self.heads, self.key_value_heads = plain.heads, plain.key_value_heads
        self.key_size, self.value_size, self.narrow = plain.key_size, plain.value_size, narrow
        self.scale, self.cap, self.rotary_base, self.dropout = plain.scale, plain.cap, plain.rotary_base, 0.0
        self.query, self.key, self.value, self.output = plain.query, plain.key, plain.value, plain.output
        self.query_norm, self.key_norm, self.live = plain.query_norm, plain.key_norm, nnx.data(None)

    @property
    def _stored(self) -> jnp.dtype:
        return jnp.dtype(jnp.int16 if self.narrow else jnp.float32)

    def project(self, x: Array) -> Any:
        (batch, given, _), dtype = x.shape, self._stored
        heads, numbers = (batch, self.key_value_heads), 4 // dtype.itemsize
        length, width = (size + -size % PADDING for size in (given, self.value_size))
        shapes = [(length // PANEL, -(-self.key_size // numbers)), (width // PANEL, length // numbers)]
        tables = [jax.ShapeDtypeStruct((*heads, *shape, PANEL, numbers), dtype) for shape in shapes]
        keys, values = (each.swapaxes(1, 2) for each in self._keys_values(x))
        live = live_rows(self.live, (batch, given))
        return PackedMemory(*call("pack_memory", (*tables, floats(*heads, 2, length)), keys, values, live))

    def __call__(
        self, x: Array, memory: Any, visible: Segments, bias: Array | None = None, noise: Noise = NO_NOISE
    ) -> tuple[Array, Array]:
        """Attends as its twin does, but `bias` is that of `KernelBias`, and is left out of the weights."""
        queries, rows = self._queries(x), x.shape[:2]
        mixed = call(
            "attend",
            floats(*rows, self.heads, self.value_size),
            queries.swapaxes(1, 2),
            jnp.broadcast_to(visible.queries, rows).astype(jnp.int32),
            visible.keys.astype(jnp.int32),
            jnp.bool(visible.causal),
            jnp.int32(_ANY_DISTANCE if visible.window is None else visible.window),
            jnp.float32(self.cap or 0),
            _or_empty(bias),
            live_rows(self.live, rows),
            *memory,
        )
        # XLA drops the weights unless something reads them, and only those of cross-attention are ever read.
        keys = memory.plain_keys(visible.keys.shape[1], self.key_size)
        weights = attention_weights(queries, keys, visible.mask(), None, self.cap)
        return self.output(mixed.reshape(*rows, -1)), weights

    def step(
        self, x: Array, cache: KeysValues, steps: Steps, slot: Array, ancestry: Array, bias: Array | None
    ) -> tuple[Array, KeysValues]:
        rows = x.shape[:2]
        live, filled = live_rows(self.live, rows), steps * rows[1]
        cache = _written(cache, self._keys_values(x, steps), live, filled)
        queries, shape = self._queries(x, steps).swapaxes(1, 2), floats(*rows, self.heads, self.value_size)
        scoring = (ancestry, jnp.float32(self.cap or 0), _or_empty(bias))
        mixed = call("attend_to_cache", shape, queries, *cache, *scoring, live, filled, slot)
        return self.output(mixed.reshape(*rows, -1)), cache

    def empty_cache(self, batch: int, slots: int, dtype: jnp.dtype) -> KeysValues:
        """Allocates a cache without filling it, so that slots which no beam reaches take no memory."""
        rows = (batch, self.key_value_heads, slots)
        shapes = [
            jax.ShapeDtypeStruct((*rows, size), self._stored) for size in (self.key_size, self.value_size)
        ]
        # The unused argument keeps XLA from merging the layers' calls into one.
        return KeysValues(*call("allocate", tuple(shapes), jax.tree.leaves(self.key)[-1]))

    def moved_cache(self, cache: KeysValues, rows: Array, slots: Array, filled: Steps) -> KeysValues:
        """Copies the slots that are filled. Each row's lie at its start, wherever the ring has come to."""
        kept = jax.tree.map(lambda table: table[rows, :, : len(slots)], cache)
        live = jnp.arange(kept.keys.shape[2]) < filled[:, None]
        return _written(self.empty_cache(len(rows), len(slots), kept.keys.dtype), kept, live, 0 * filled)


class KernelBias(RelativeBias):
    """The twin of `RelativeBias`, which gives a row's bias once for each distance and not for each pair."""

    def __init__(self, plain: RelativeBias) -> None:
        self.buckets, self.reach, self.causal = plain.buckets, plain.reach, plain.causal
        self.embedding = plain.embedding

    def within(self, length: int) -> Float[Array, "heads 1 distances"]:
        return self(jnp.arange(1 - length, length)[None])


def _written(cache: KeysValues, new: KeysValues, live: Live, first: Int[Array, " batch"]) -> KeysValues:
    def write(old: Array, fresh: Array) -> Array:
        arrays = (old, fresh.swapaxes(1, 2), live, first)
        return call(
            "write_cache", jax.ShapeDtypeStruct(old.shape, old.dtype), *arrays, input_output_aliases={0: 0}
        )

    return jax.tree.map(write, cache, new)


def _or_empty(bias: Array | None) -> Array:
    return jnp.zeros(0, jnp.float32) if bias is None else bias
