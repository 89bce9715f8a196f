"""Exact top-k over a vocabulary, without ranking all of it."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def in_blocks(x: Float[Array, "... vocab"], size: int, filler: float) -> Float[Array, "... blocks size"]:
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % size)]
    return jnp.pad(x, padding, constant_values=filler).reshape(*x.shape[:-1], -1, size)


def top_k(x: Float[Array, "... vocab"], k: int) -> tuple[Float[Array, "... k"], Int[Array, "... k"]]:
    """As `lax.top_k`, ties included, and several times faster on a CPU.

    The k largest values lie in the k blocks with the largest maxima, so only those are ranked.
    """
    size = 2 ** round(math.log2(x.shape[-1] / k) / 2)
    if size < 8:
        return jax.lax.top_k(x, k)
    blocks = in_blocks(x, size, -jnp.inf)
    winners = jnp.sort(jax.lax.top_k(blocks.max(-1), k)[1])
    finalists = jnp.take_along_axis(blocks, winners[..., None], axis=-2).reshape(*x.shape[:-1], -1)
    values, places = jax.lax.top_k(finalists, k)
    return values, jnp.take_along_axis(winners, places // size, axis=-1) * size + places % size
