"""Lays weights out as the kernels read them: [panel of 16 outputs][32-bit word of inputs][output]."""

import math
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from s2sjax import disk_cache
from s2sjax.layers.narrow import PADDING, round_weights

PANEL = 16
_TYPES = {"float32": np.dtype(np.float32), "bfloat16": np.dtype(jnp.bfloat16), "int8": np.dtype(np.uint8)}


class Matrix(NamedTuple):
    """A dense layer, as a model holds it."""

    weight: np.ndarray  # [outputs, inputs]
    bias: np.ndarray | None
    is_output: bool  # whether a softmax follows


class Packed(NamedTuple):
    """A dense layer as the kernels read it, padded with zeros. Only int8 uses the last three fields."""

    weight: Any  # [panels, words, 16, numbers in a word]
    bias: Any
    scales: Any
    columns: Any
    mean: Any


def pack(matrices: Sequence[Matrix], precision: str, *, keep: bool) -> list[Packed]:
    """Packs the matrices into one block of memory. With `keep`, it is cached on disk."""
    layouts = [_layout(matrix, _TYPES[precision]) for matrix in matrices]
    key = disk_cache.key_of("weights", precision, *map(_fingerprint, matrices)) if keep else None
    kept = disk_cache.read(key) if key else None
    size = sum(math.prod(shape) * dtype.itemsize for layout in layouts for shape, dtype in layout)
    kept = kept if kept is not None and kept.size == size else None
    block = rest = disk_cache.aligned_bytes(size) if kept is None else kept
    layers = []
    for matrix, layout in zip(matrices, layouts, strict=True):
        views = []
        for shape, dtype in layout:
            own, rest = np.split(rest, [math.prod(shape) * dtype.itemsize])
            views.append(own.view(dtype).reshape(shape))
        layers.append(Packed(*views))
        if kept is None:
            _fill(layers[-1], matrix)
    if key and kept is None:
        disk_cache.write(key, block.data)
    return layers


def _layout(matrix: Matrix, dtype: np.dtype) -> list[tuple[tuple[int, ...], np.dtype]]:
    outputs, inputs = (size + -size % PADDING for size in matrix.weight.shape)
    per_word = 4 // dtype.itemsize
    vectors = [((size,), np.dtype(np.float32)) for size in (outputs, outputs, inputs, inputs)]
    return [((outputs // PANEL, inputs // per_word, PANEL, per_word), dtype), *vectors]


def _fingerprint(matrix: Matrix) -> object:
    arrays = [array for array in (matrix.weight, matrix.bias) if array is not None]
    return matrix.is_output, [(array.shape, zlib.crc32(np.ascontiguousarray(array).data)) for array in arrays]


def _fill(packed: Packed, matrix: Matrix) -> None:
    weight, outputs = matrix.weight, len(matrix.weight)
    if matrix.bias is not None:
        packed.bias[:outputs] = matrix.bias
    if packed.weight.dtype == np.uint8:
        weight, packed.scales[:outputs], packed.columns[:], packed.mean[:] = round_weights(
            weight, centre=matrix.is_output
        )
        weight = weight.view(np.uint8) ^ 128  # adds 128
    # A panel at a time, which stays in the cache while it is transposed.
    panel = np.zeros((PANEL, len(packed.columns)), packed.weight.dtype)
    for place, first in enumerate(range(0, outputs, PANEL)):
        rows = weight[first : first + PANEL]
        panel[: len(rows), : rows.shape[1]], panel[len(rows) :] = rows, 0
        packed.weight[place].view(np.uint32)[..., 0] = panel.view(np.uint32).T
