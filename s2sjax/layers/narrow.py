"""Dense layers in 8 bits, for decoding alone.

W x = s_W s_x (round(W' / s_W) . round(x' / s_x)), with one scale s for each row of W and for each x.
Three changes that leave the product as it is make the rounding lose less, and need no data:

- Each column of W is divided by its size, and x is multiplied by it (after Xiao et al. 2023).
- Both are then rotated, which spreads an outlier over 32 inputs (after Ashkboos et al. 2024).
- In the output layer, the mean row is taken out of W and multiplied apart.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

PADDING = 64  # the inputs are padded with zeros to a multiple of this
_PEAK = 127
_NORM = 253  # of 32 weights whose products a CPU may add in 16 bits, as kernels/cpp/tiles.h explains
_GAP, _BLOCK = 16, 512
_ROWS_AT_ONCE = 2048


class Rounded(NamedTuple):
    weight: np.ndarray  # int8, [outputs, padded inputs]
    scales: np.ndarray  # [outputs]
    columns: np.ndarray  # [padded inputs]
    mean: np.ndarray  # [padded inputs]


def rotated(x: Any) -> Any:
    """H x, where a Hadamard matrix H mixes the inputs that lie 16 apart in each block of up to 512."""
    size, hadamard = _mixed(x.shape[-1]), np.ones((1, 1), np.float32)
    while len(hadamard) < size:
        hadamard = np.block([[hadamard, hadamard], [hadamard, -hadamard]])
    return (hadamard @ x.reshape(-1, size, _GAP)).reshape(x.shape)


def _mixed(inputs: int) -> int:
    return min(inputs & -inputs, _BLOCK) // _GAP


def round_weights(weight: np.ndarray, *, centre: bool) -> Rounded:
    """Quantises a matrix to int8: in NumPy, to compile nothing, and in parts, to spare memory."""
    (outputs, inputs), extra = weight.shape, -weight.shape[1] % PADDING
    parts = [slice(at, at + _ROWS_AT_ONCE) for at in range(0, outputs, _ROWS_AT_ONCE)]
    mean = weight.mean(0) if centre else np.zeros(inputs, np.float32)
    sizes = np.sqrt(sum(np.square(weight[part] - mean).sum(0) for part in parts) / outputs)
    # Random signs keep inputs that are all positive, as after a ReLU, from adding up in one place.
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), inputs)
    columns = np.maximum(sizes, 1e-12) * signs
    rounded, scales = np.empty((outputs, inputs + extra), np.int8), np.empty(outputs, np.float32)
    for part in parts:
        w = rotated(np.pad((weight[part] - mean) / columns, ((0, 0), (0, extra))))
        squares = np.square(w).reshape(len(w), -1, 16, 4).sum(2)
        norms = np.sqrt((squares[..., ::2] + squares[..., 1::2]).max((1, 2)))
        scales[part] = np.maximum(np.maximum(np.abs(w).max(1), 1e-12) / _PEAK, norms / _NORM)
        rounded[part] = np.rint(w / scales[part, None])
    # H H = n I, so the scales take the n.
    return Rounded(
        rounded, scales / _mixed(inputs + extra), np.pad(columns, (0, extra)), np.pad(mean, (0, extra))
    )


def rounded_shapes(outputs: int, inputs: int) -> Rounded:
    """The shapes of what `round_weights` gives."""
    inputs += -inputs % PADDING
    vectors = [((size,), np.float32) for size in (outputs, inputs, inputs)]
    shapes: list[Any] = [jax.ShapeDtypeStruct(*each) for each in (((outputs, inputs), np.int8), *vectors)]
    return Rounded(*shapes)


class Int8Linear(nnx.Module):
    def __init__(self, weight: np.ndarray | Rounded, bias: np.ndarray | None, *, centre: bool) -> None:
        rounded = weight if isinstance(weight, Rounded) else round_weights(weight, centre=centre)
        self.rounded = nnx.data(rounded)
        self.bias, self.centre = nnx.data(bias), centre

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        weight, scales, columns, mean = self.rounded
        rows = jnp.pad(x.reshape(-1, x.shape[-1]), ((0, 0), (0, len(columns) - x.shape[-1])))
        smoothed = rotated(rows * columns)
        step = jnp.maximum(jnp.abs(smoothed).max(-1, keepdims=True), 1e-20) / _PEAK
        whole = jnp.rint(smoothed * (1 / step)).astype(jnp.int8)
        y = jnp.einsum("ri,oi->ro", whole, weight, preferred_element_type=jnp.int32) * step * scales
        if self.centre:
            y += (rows * mean).sum(-1, keepdims=True)
        return (y if self.bias is None else y + self.bias).reshape(*x.shape[:-1], -1)
