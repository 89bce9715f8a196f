"""Layer normalisation."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float


class Norm(nnx.Module):
    """LayerNorm (Ba et al. 2016), or with `centre` off, RMSNorm (Zhang and Sennrich 2019).

    If `zero_centred`, the scale is stored as its difference from 1, where bfloat16 keeps more of it.
    """

    def __init__(
        self, width: int, *, centre: bool = True, epsilon: float = 1e-5, zero_centred: bool = False
    ) -> None:
        self.epsilon, self.zero_centred = epsilon, zero_centred
        self.scale = nnx.Param(jnp.zeros(width) if zero_centred else jnp.ones(width))
        self.bias = nnx.Param(jnp.zeros(width)) if centre else None

    @property
    def gain(self) -> Float[Array, " width"]:
        return 1 + self.scale[...].astype(jnp.float32) if self.zero_centred else self.scale[...]

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        y = x.astype(jnp.float32)
        if self.bias is not None:
            y -= y.mean(-1, keepdims=True)
        y = y * jax.lax.rsqrt(jnp.square(y).mean(-1, keepdims=True) + self.epsilon) * self.gain
        if self.bias is not None:
            y += self.bias[...]
        return y.astype(x.dtype)
