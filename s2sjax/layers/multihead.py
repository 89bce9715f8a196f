"""Multi-head attention (Vaswani et al. 2017, section 3.2), and its cache.

The cache is a ring that never moves. At each step all sentences write at the same place, a slot for each
beam, however far each has come. A beam attends to the whole ring through a mask that marks its ancestors'
slots, so reordering beams, or starting a new sentence, changes that mask and nothing else.
"""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import IMPOSSIBLE
from s2sjax.layers.linear import Linear
from s2sjax.layers.norm import Norm
from s2sjax.layers.positions import rotated
from s2sjax.noise import NO_NOISE, Noise
from s2sjax.platforms import kernel_attention

Steps = Int[Array, " batch"]  # how many tokens each sentence has in the cache

_FEW_QUERIES = 8
_QUERY_BLOCK = 256
_LONG_ROW = 1024  # from here on, the attention weights are most of a layer's memory


class KeysValues(NamedTuple):
    keys: Float[Array, "batch key_value_heads length key_size"]
    values: Float[Array, "batch key_value_heads length value_size"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Segments:
    """A query sees the keys of its own segment, and if `causal`, none that come after it.

    With a `window`, it sees none that are more tokens away than that (Beltagy et al. 2020).
    """

    queries: Int[Array, "batch #query"]
    keys: Int[Array, "batch length"]
    causal: bool = dataclasses.field(default=False, metadata={"static": True})
    window: Int[Array, ""] | None = None  # data, so that a loop over layers can change it

    def mask(self, first: Int[Array, ""] | int = 0) -> Bool[Array, "batch #query length"]:
        """Marks the keys that each query sees. The queries stand at the places from `first` on."""
        seen = self.queries[:, :, None] == self.keys[:, None]
        ahead = jnp.arange(seen.shape[2]) - jnp.arange(seen.shape[1])[:, None] - first
        if self.causal:
            seen &= ahead <= 0
        return seen if self.window is None else seen & (jnp.abs(ahead) <= self.window)


class MultiHeadAttention(nnx.Module):
    """Multi-head attention that projects keys and values apart, so that decoding can cache them.

    With fewer `key_value_heads` than `heads`, a group of query heads shares each (Ainslie et al. 2023).
    `qk_norm` puts each head's query and key through RMSNorm (after Dehghani et al. 2023). The scores
    are multiplied by `scale`, which is 1 / sqrt(key_size) by default, and then soft-capped at any `cap`.
    """

    fused: bool | None = False  # whether to attend without storing the weights, as `train.fused_attention`

    def __init__(
        self,
        width: int,
        memory_width: int,
        *,
        heads: int,
        key_size: int,
        value_size: int,
        rngs: nnx.Rngs,
        bias: bool = True,
        scale: float | None = None,
        cap: float | None = None,
        dropout: float = 0.0,
        key_value_heads: int | None = None,
        rotary_base: float | None = None,
        qk_norm: bool = False,
    ) -> None:
        self.key_value_heads, self.rotary_base = key_value_heads or heads, rotary_base
        self.heads, self.key_size, self.value_size, self.dropout = heads, key_size, value_size, dropout
        self.scale, self.cap = scale or key_size**-0.5, cap
        gain = 0.5**0.5  # Xavier's rule for the three projections taken as one matrix
        self.query = Linear(width, heads * key_size, bias=bias, gain=gain, rngs=rngs)
        self.key = Linear(memory_width, self.key_value_heads * key_size, bias=bias, gain=gain, rngs=rngs)
        self.value = Linear(memory_width, self.key_value_heads * value_size, bias=bias, gain=gain, rngs=rngs)
        self.output = Linear(heads * value_size, width, bias=bias, rngs=rngs)
        self.query_norm = Norm(key_size, centre=False) if qk_norm else None
        self.key_norm = Norm(key_size, centre=False) if qk_norm else None

    def project(self, x: Float[Array, "batch length memory_width"]) -> KeysValues:
        """Projects x to keys and values."""
        return self._keys_values(x)

    def __call__(
        self,
        x: Float[Array, "batch query width"],
        memory: KeysValues,
        visible: Segments,
        bias: Float[Array, "heads query length"] | None = None,
        noise: Noise = NO_NOISE,
    ) -> tuple[Float[Array, "batch query width"], Float[Array, "batch heads query length"]]:
        """Attends from x to the memory, and returns the output and the attention weights."""
        queries = self._queries(x)
        mixed, weights = self._attend(queries, memory, visible.mask(), bias, noise)
        if (fused := self._fused(queries, memory, visible, bias)) is not None:
            mixed = fused  # XLA then drops the mask and the weights, unless a pointer reads them
        return self._join_heads(mixed), weights

    def step(
        self,
        x: Float[Array, "batch beam width"],
        cache: KeysValues,
        steps: Steps,
        slot: Int[Array, ""],
        ancestry: Bool[Array, "batch beam slots"],
        bias: Float[Array, "heads 1 slots"] | None,
    ) -> tuple[Float[Array, "batch beam width"], KeysValues]:
        """Causal self-attention for one new token in each beam, which goes into the cache from `slot` on."""
        write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=slot, axis=2)
        cache = jax.tree.map(write, cache, self._keys_values(x, steps))
        mixed, _ = self._attend(self._queries(x, steps), cache, ancestry, bias, NO_NOISE)
        return self._join_heads(mixed), cache

    def empty_cache(self, batch: int, slots: int, dtype: jnp.dtype) -> KeysValues:
        sizes = (self.key_size, self.value_size)
        return KeysValues(*(jnp.zeros((batch, self.key_value_heads, slots, size), dtype) for size in sizes))

    def moved_cache(
        self, cache: KeysValues, rows: Int[Array, " batch"], slots: Int[Array, " slots"], filled: Steps
    ) -> KeysValues:
        """A new cache that holds these rows and slots. Each row has `filled` so many slots."""
        return jax.tree.map(lambda table: table[rows][:, :, slots], cache)

    def _attend(
        self,
        queries: Float[Array, "batch heads query key_size"],
        memory: KeysValues,
        visible: Bool[Array, "batch #query length"],
        bias: Float[Array, "heads #query length"] | None,
        noise: Noise,
    ) -> tuple[Float[Array, "batch heads query value_size"], Float[Array, "batch heads query length"]]:
        """Equation 1, softmax(Q K^T / sqrt(d_k)) V, with the queries already scaled."""
        weights = attention_weights(queries, memory.keys, visible, bias, self.cap)
        return _mix(noise.dropout(weights, self.dropout), memory.values), weights

    def _fused(
        self, queries: Array, memory: KeysValues, visible: Segments, bias: Array | None
    ) -> Array | None:
        """Attends without storing the weights, or returns None. By default only long, unbiased rows do."""
        long = min(queries.shape[2], memory.keys.shape[2]) >= _LONG_ROW
        wanted = long and bias is None if self.fused is None else self.fused
        if not wanted or self.dropout or self.key_size != self.value_size:
            return None
        segments, mixed = (visible.queries, visible.keys), None
        if self.cap is None and visible.window is None:  # which the accelerators' kernels are not told
            mixed = kernel_attention(queries, *memory, bias, segments, causal=visible.causal)
        return _in_blocks(queries, memory, visible, bias, self.cap) if mixed is None and self.fused else mixed

    def _join_heads(self, x: Float[Array, "batch heads query size"]) -> Float[Array, "batch query width"]:
        return self.output(x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1))

    def _queries(self, x: Array, steps: Steps | None = None) -> Float[Array, "batch heads query key_size"]:
        return self._prepared(self.query(x), self.query_norm, steps) * self.scale

    def _keys_values(self, x: Array, steps: Steps | None = None) -> KeysValues:
        keys = self._prepared(self.key(x), self.key_norm, steps)
        return KeysValues(keys, _split_heads(self.value(x), self.value_size))

    def _prepared(self, projected: Array, norm: Norm | None, steps: Steps | None) -> Array:
        """Splits queries or keys into heads, and normalises and rotates them. Rotation allows packing.

        With `steps`, all of a row stands at that position. Otherwise positions run along the row.
        """
        x = _split_heads(projected, self.key_size)
        x = x if norm is None else norm(x)
        positions = jnp.arange(x.shape[2]) if steps is None else steps[:, None, None]
        return rotated(x, positions, self.rotary_base) if self.rotary_base else x


def _split_heads(x: Float[Array, "batch length all"], size: int) -> Float[Array, "batch heads length size"]:
    return x.reshape(*x.shape[:2], -1, size).swapaxes(1, 2)


def _product(a: Float[Array, "... query n"], b: Float[Array, "... n m"], dtype: DTypeLike) -> Array:
    """Multiplies a by b. A decoding step's few queries would leave a matrix unit's tile almost empty, so
    they use a product and a sum, which a compiler can fuse with the rest of the step's attention."""
    if a.shape[-2] > _FEW_QUERIES:
        return jnp.einsum("bhqn,bhnm->bhqm", a, b, preferred_element_type=dtype)
    return (a[..., None].astype(jnp.float32) * b[..., None, :, :]).sum(-2).astype(dtype)


def soft_capped(x: Array, cap: float | None) -> Array:
    """Bounds x smoothly within plus and minus `cap`, if there is one (Bello et al. 2016)."""
    return x if cap is None else cap * jnp.tanh(x / cap)


def attention_weights(
    queries: Array, keys: Array, visible: Array, bias: Array | None, cap: float | None
) -> Float[Array, "batch heads query length"]:
    """Computes softmax(Q K^T + bias). Heads that share keys act as one head with more queries."""
    grouped = queries.reshape(*keys.shape[:2], -1, keys.shape[-1])
    scores = _product(grouped, keys.mT, jnp.float32)
    scores = soft_capped(scores.reshape(*queries.shape[:3], -1), cap)
    return jax.nn.softmax(jnp.where(visible[:, None], scores if bias is None else scores + bias, IMPOSSIBLE))


def _mix(weights: Array, values: Array) -> Float[Array, "batch heads query value_size"]:
    grouped = weights.astype(values.dtype).reshape(*values.shape[:2], -1, values.shape[2])
    return _product(grouped, values, values.dtype).reshape(*weights.shape[:3], -1)


def _in_blocks(
    queries: Float[Array, "batch heads query size"],
    memory: KeysValues,
    visible: Segments,
    bias: Float[Array, "heads query length"] | None,
    cap: float | None,
) -> Float[Array, "batch heads query size"]:
    """Attends a block of queries at a time, and recomputes the weights backwards (Rabe and Staats 2021)."""
    query = queries.shape[2]

    @jax.checkpoint
    def attend_one(parts: tuple[Array, Array, Array, Array | None]) -> Float[Array, "batch heads size"]:
        one, place, segment, added = parts
        seen = dataclasses.replace(visible, queries=segment[:, None]).mask(place)
        added = None if added is None else added[:, None]
        weights = attention_weights(one[:, :, None], memory.keys, seen, added, cap)
        return _mix(weights, memory.values)[:, :, 0]

    bias = None if bias is None else bias.swapaxes(0, 1)
    by_query = (jnp.moveaxis(queries, 2, 0), jnp.arange(query), visible.queries.T, bias)
    return jnp.moveaxis(jax.lax.map(attend_one, by_query, batch_size=min(query, _QUERY_BLOCK)), 0, 2)
