"""Ways to tell a Transformer where each token is."""

import math

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from s2sjax.layers.linear import Embedding


def sinusoids(length: int, width: int) -> Float[Array, "length width"]:
    """The position encodings of Vaswani et al. 2017, section 3.5, with all the sines first."""
    angles = np.arange(length)[:, None] / 10000 ** (np.arange(0, width, 2) / width)
    return jnp.asarray(np.concatenate([np.sin(angles), np.cos(angles)], axis=1)[:, :width], jnp.float32)


def fairseq_sinusoids(length: int, width: int) -> Float[Array, "length width"]:
    """M2M100's and NLLB's position encodings, which count from 2 and end at a frequency of 1 / 10000."""
    angles = np.arange(2, length + 2)[:, None] / 10000 ** np.linspace(0, 1, width // 2)
    odd = np.zeros((length, width % 2))
    return jnp.asarray(np.concatenate([np.sin(angles), np.cos(angles), odd], axis=1), jnp.float32)


def rotated(x: Float[Array, "... length size"], positions: Int[Array, "... #length"], base: float) -> Array:
    """Rotary positions (Su et al. 2021, equation 34), with feature i paired to i + size / 2 as in Llama."""
    size = x.shape[-1]
    angles = positions[..., None] * (base ** (-np.arange(0, size, 2) / size)).astype(np.float32)
    (real, imaginary), cos, sin = jnp.split(x, 2, axis=-1), jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([real * cos - imaginary * sin, real * sin + imaginary * cos], -1).astype(x.dtype)


class RelativeBias(nnx.Module):
    """T5's learned attention bias for each distance (Raffel et al. 2020, section 2.1).

    Half of the buckets hold one distance each; the rest widen logarithmically up to `reach`.
    """

    def __init__(self, heads: int, buckets: int, reach: int, *, causal: bool, rngs: nnx.Rngs) -> None:
        self.buckets, self.reach, self.causal = buckets, reach, causal
        self.embedding = Embedding(buckets, heads, rngs=rngs)

    def __call__(self, offsets: Int[Array, "query length"]) -> Float[Array, "heads query length"]:
        """The bias for keys that lie so many positions after their queries."""
        places = jnp.clip(offsets, -self.reach, self.reach) + self.reach
        return self.embedding(jnp.asarray(self._bucket_table())[places]).transpose(2, 0, 1)

    def within(self, length: int) -> Float[Array, "heads length length"]:
        """The bias between all the positions of a row."""
        return self(jnp.arange(length) - jnp.arange(length)[:, None])

    def _bucket_table(self) -> np.ndarray:
        offsets = np.arange(-self.reach, self.reach + 1)
        per_side = self.buckets if self.causal else self.buckets // 2
        distances = np.maximum(-offsets, 0) if self.causal else np.abs(offsets)
        exact = per_side // 2
        # float32, as in T5's own code, so that a distance on a bucket's edge falls on the same side.
        growth = np.log(np.maximum(distances, 1).astype(np.float32) / exact) / math.log(self.reach / exact)
        far = np.minimum(exact + (growth * (per_side - exact)).astype(int), per_side - 1)
        side = 0 if self.causal else per_side * (offsets > 0)
        return side + np.where(distances < exact, distances, far)
