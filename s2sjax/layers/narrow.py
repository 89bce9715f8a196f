"""Dense layers for decoding alone, whose weights are laid out once, in a type that multiplies faster."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

_INT8_PEAK = 127
_FEW_ROWS = range(2, 65)


def _product(rows: Array, weight: Array, result: DTypeLike) -> Array:
    """x W^T. For a few rows a CPU is up to twice as fast at W x^T, as it then repacks x and not W."""
    if len(rows) in _FEW_ROWS and jax.default_backend() == "cpu":
        transposed = jnp.einsum("oi,ri->or", weight, rows, preferred_element_type=result)
        return jax.lax.optimization_barrier(transposed).T  # or XLA would turn it back
    return jnp.einsum("ri,oi->ro", rows, weight, preferred_element_type=result)


class FloatLinear(nnx.Module):
    """Multiplies in `dtype`, and sums in float32."""

    def __init__(self, weight: Float[Array, "outputs inputs"], bias: Array | None, dtype: DTypeLike) -> None:
        self.weight = nnx.Param(weight if weight.dtype == dtype else np.asarray(weight).astype(dtype))
        self.bias = None if bias is None else nnx.Param(bias)

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        weight = self.weight[...]
        y = _product(x.reshape(-1, x.shape[-1]).astype(weight.dtype), weight, jnp.float32)
        return (y if self.bias is None else y + self.bias[...]).reshape(*x.shape[:-1], -1)


class Int8Linear(nnx.Module):
    """W x = s_W s_x (round(W' / s_W) . round(x' / s_x)), with one scale s for each row of W and each x.

    Two changes that leave the product as it is make the rounding lose less, and need no data.
    Each column of W is divided by its size and x is multiplied by it (after Xiao et al. 2023), and
    with `centre`, the mean row is taken out of W and multiplied apart. On t5-small's output layer
    they cut the divergence from float32 35-fold.
    """

    def __init__(self, weight: Float[Array, "outputs inputs"], bias: Array | None, *, centre: bool) -> None:
        # In NumPy, since XLA would compile this for every shape.
        w = np.array(weight, np.float32)
        mean = w.mean(0) if centre else None
        if mean is not None:
            w -= mean
        columns = np.maximum(np.sqrt(np.einsum("oi,oi->i", w, w) / len(w)), 1e-12)
        w /= columns
        scale = np.maximum(np.maximum(w.max(1), -w.min(1)), 1e-12) / _INT8_PEAK
        w /= scale[:, None]
        self.weight = nnx.Param(np.rint(w, out=w).astype(np.int8))
        self.scale, self.columns = nnx.Param(scale), nnx.Param(columns)
        self.mean = None if mean is None else nnx.Param(mean)
        self.bias = None if bias is None else nnx.Param(bias)

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        rows = x.reshape(-1, x.shape[-1])
        smoothed = rows * self.columns[...]
        step = jnp.maximum(jnp.abs(smoothed).max(-1, keepdims=True), 1e-20) / _INT8_PEAK
        rounded = jnp.rint(smoothed * (1 / step)).astype(jnp.int8)
        y = _product(rounded, self.weight[...], jnp.int32) * step * self.scale[...]
        if self.mean is not None:
            # The barrier keeps this one pass. Fused into the softmax's sums, it takes three.
            y = jax.lax.optimization_barrier(y + (rows * self.mean[...]).sum(-1, keepdims=True))
        return (y if self.bias is None else y + self.bias[...]).reshape(*x.shape[:-1], -1)
