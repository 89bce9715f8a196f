"""Multi-head attention (Vaswani et al. 2017, section 3.2)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from s2sjax.interface import IMPOSSIBLE
from s2sjax.layers.cache import Ancestry, Cache, attend, write
from s2sjax.layers.linear import Linear
from s2sjax.noise import SILENCE, Noise


class KeysValues(NamedTuple):
    keys: Float[Array, "batch heads length key_size"]
    values: Float[Array, "batch heads length value_size"]


class MultiHeadAttention(nnx.Module):
    """Keys and values are projected apart from the queries, so that decoding can keep them."""

    fused = False  # whether to use the back end's own attention kernel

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
        scaled: bool = True,
        dropout: float = 0.0,
    ) -> None:
        self.heads, self.key_size, self.value_size, self.dropout = heads, key_size, value_size, dropout
        self.scale = key_size**-0.5 if scaled else 1.0
        gain = 0.5**0.5  # Xavier's rule for the three projections taken as one matrix
        self.query = Linear(width, heads * key_size, bias=bias, gain=gain, rngs=rngs)
        self.key = Linear(memory_width, heads * key_size, bias=bias, gain=gain, rngs=rngs)
        self.value = Linear(memory_width, heads * value_size, bias=bias, gain=gain, rngs=rngs)
        self.output = Linear(heads * value_size, width, bias=bias, rngs=rngs)

    def project(self, x: Float[Array, "batch length memory_width"]) -> KeysValues:
        return KeysValues(self._split_heads(self.key(x)), self._split_heads(self.value(x)))

    def __call__(
        self,
        x: Float[Array, "batch query width"],
        memory: KeysValues,
        visible: Bool[Array, "batch #query length"],
        bias: Float[Array, "heads #query length"] | None = None,
        noise: Noise = SILENCE,
    ) -> tuple[Float[Array, "batch query width"], Float[Array, "batch heads query length"]]:
        """Equation 1, softmax(Q K^T / sqrt(d_k)) V. Returns the output and the weights."""
        queries = self._split_heads(self.query(x)) * self.scale
        scores = jnp.einsum("bhqd,bhkd->bhqk", queries, memory.keys, preferred_element_type=jnp.float32)
        if bias is not None:
            scores += bias
        weights = jax.nn.softmax(jnp.where(visible[:, None], scores, IMPOSSIBLE))
        if self.fused and not self.dropout and self.key_size == self.value_size:
            # XLA drops the lines above, unless a pointer reads the weights.
            return self._join_heads(_fused_attention(queries, memory, visible, bias)), weights
        kept = noise.dropout(weights, self.dropout).astype(memory.values.dtype)
        mixed = jnp.einsum("bhqk,bhkd->bhqd", kept, memory.values)
        return self._join_heads(mixed), weights

    def empty_cache(self, ancestry: Ancestry, dtype: jnp.dtype) -> Cache:
        batch, beams, steps = ancestry.slots.shape
        shape = (steps, batch * beams, self.heads)
        return Cache(jnp.zeros((*shape, self.key_size), dtype), jnp.zeros((*shape, self.value_size), dtype))

    def step(
        self,
        x: Float[Array, "batch beam width"],
        cache: Cache,
        ancestry: Ancestry,
        bias: Float[Array, "heads 1 steps"] | None,
    ) -> tuple[Float[Array, "batch beam width"], Cache]:
        """Causal self-attention for one new token in each beam."""
        queries, keys, values = (
            project(x).reshape(*x.shape[:2], self.heads, -1) for project in (self.query, self.key, self.value)
        )
        cache = write(cache, keys, values, ancestry.step)
        mixed = attend(queries * self.scale, cache, ancestry, bias)
        return self.output(mixed.reshape(*x.shape[:2], -1)), cache

    def _join_heads(self, x: Float[Array, "batch heads query size"]) -> Float[Array, "batch query width"]:
        return self.output(x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1))

    def _split_heads(self, x: Float[Array, "batch length all"]) -> Float[Array, "batch heads length size"]:
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)


def _fused_attention(
    queries: Float[Array, "batch heads query size"],
    memory: KeysValues,
    visible: Bool[Array, "batch #query length"],
    bias: Float[Array, "heads #query length"] | None,
) -> Float[Array, "batch heads query size"]:
    """By cuDNN's flash attention where that applies, which never stores the weights; otherwise by XLA."""
    (batch, _, query, size), length = queries.shape, visible.shape[-1]
    suits_cudnn = queries.dtype == jnp.bfloat16 and size % 8 == query % 2 == length % 2 == 0 and size <= 128
    mixed = jax.nn.dot_product_attention(
        queries.swapaxes(1, 2),
        memory.keys.swapaxes(1, 2),
        memory.values.swapaxes(1, 2),
        bias=None if bias is None else bias[None].astype(queries.dtype),
        mask=jnp.broadcast_to(visible[:, None], (batch, 1, query, length)),
        scale=1.0,
        implementation="cudnn" if suits_cudnn and jax.default_backend() == "gpu" else "xla",
    )
    return mixed.swapaxes(1, 2)
