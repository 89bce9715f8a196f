"""Layer normalisation."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float


class Norm(nnx.Module):
    """LayerNorm (Ba et al. 2016), or with `centre` off, RMSNorm (Zhang and Sennrich 2019)."""

    def __init__(self, width: int, *, centre: bool = True, epsilon: float = 1e-5) -> None:
        self.epsilon = epsilon
        self.scale = nnx.Param(jnp.ones(width))
        self.bias = nnx.Param(jnp.zeros(width)) if centre else None

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        y = x.astype(jnp.float32)
        if self.bias is not None:
            y -= y.mean(-1, keepdims=True)
        y = y * jax.lax.rsqrt(jnp.square(y).mean(-1, keepdims=True) + self.epsilon) * self.scale[...]
        if self.bias is not None:
            y += self.bias[...]
        return y.astype(x.dtype)
