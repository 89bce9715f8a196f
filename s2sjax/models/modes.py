"""Copies of a model that are set up to train, or to decode. Flax's own layers are set up as ours are."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from flax.nnx.nn.dtypes import promote_dtype
from jax.typing import DTypeLike

from s2sjax.layers.multihead import MultiHeadAttention
from s2sjax.models.transformer.stack import Stack
from s2sjax.models.weights import Model, Weights, nodes_of, with_weights
from s2sjax.noise import Noise
from s2sjax.parallel.axes import gathered

_FLAX_PRODUCTS = (nnx.Linear, nnx.LinearGeneral, nnx.Einsum, nnx.Conv)


def for_training(
    model: Model,
    weights: Weights,
    noise: Noise,
    *,
    dtype: DTypeLike,
    remat: bool = False,
    scan: bool = False,
    fused_attention: bool | None = False,
) -> Model:
    """Returns a copy with `weights` in `dtype`, dropout on, and Flax's RNG streams seeded by `noise`."""
    # Flax would sum a narrowed table's gradient in the narrow type, where a frequent token's stops growing.
    wide = {f"{name}.embedding" for name in nodes_of(model, nnx.Embed)}
    # Cast first, so that a mesh moves half the bytes.
    cast = {name: weight if name in wide else weight.astype(dtype) for name, weight in weights.items()}
    scanned = tuple(f"{name}.layers." for name in nodes_of(model, Stack) if scan)  # they gather their own
    cast |= {name: gathered(name, weight) for name, weight in cast.items() if not name.startswith(scanned)}
    model = with_weights(model, cast)
    for place, (_, node) in enumerate(nnx.iter_graph(model)):
        if isinstance(node, Stack):
            node.remat, node.scan = remat, scan
        elif isinstance(node, MultiHeadAttention):
            node.fused = fused_attention
        elif isinstance(node, _FLAX_PRODUCTS):
            node.dtype = dtype if node.dtype is None else node.dtype
        elif isinstance(node, nnx.RngStream):
            node.key[...] = jax.random.split(noise.fork(place).key(), node.key.shape)
    model = jax.tree.map(_with_float32_bias, model, is_leaf=lambda node: type(node) in _FLAX_PRODUCTS)
    return _with_dropout(model, on=True)


def for_decoding(model: Model) -> Model:
    """Returns a copy with dropout off. It shares the model's arrays."""
    return _with_dropout(jax.tree.map(lambda leaf: leaf, model), on=False)


def has_layer_stacks(model: Any) -> bool:
    """Whether `remat`, `scan` and `fused_attention` have anything to act on."""
    return bool(nodes_of(model, Stack))


class _Float32Bias:
    """A mixin by which a Flax layer adds its bias, and so sums its gradient, in float32 as `Linear` does."""

    dtype: DTypeLike

    def __init__(self, layer: nnx.Module) -> None:
        for name, value in vars(layer).items():
            if not name.startswith("_") and name != "promote_dtype":
                setattr(self, name, value)

    def promote_dtype(self, arrays: tuple[Any, ...], *, dtype: DTypeLike) -> tuple[Any, ...]:
        inputs, kernel, bias = promote_dtype(arrays, dtype=dtype)
        return inputs, kernel, None if bias is None else bias.astype(jnp.float32)

    def __call__(self, *arguments: Any, **keys: Any) -> jax.Array:
        return super().__call__(*arguments, **keys).astype(self.dtype)  # type: ignore[misc]


_FLOAT32_BIAS = {kind: type(kind.__name__, (_Float32Bias, kind), {}) for kind in _FLAX_PRODUCTS}


def _with_float32_bias(node: Any) -> Any:
    is_stock = type(node) in _FLAX_PRODUCTS and node.promote_dtype is promote_dtype
    return _FLOAT32_BIAS[type(node)](node) if is_stock and jnp.dtype(node.dtype) == jnp.bfloat16 else node


def _with_dropout(model: Model, *, on: bool) -> Model:
    for module in nodes_of(model, nnx.Module).values():
        module.train() if on else module.eval()
    return model
