"""Copies of a model that are set up to train, or to decode. Flax's own layers are set up as ours are."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from flax.nnx.nn.dtypes import promote_dtype
from jax.typing import DTypeLike

from s2sjax.layers.multihead import MultiHeadAttention
from s2sjax.models.transformer.stack import Stack
from s2sjax.models.weights import Model, Weights, named, with_weights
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
    """With `weights` in `dtype`, dropout on, and Flax's streams of keys drawn anew from `noise`."""
    # Flax would sum a narrowed table's gradient in the narrow type, where a frequent token's stops growing.
    wide = {f"{name}.embedding" for name in _nodes(model, nnx.Embed)}
    # Cast first, so that a mesh moves half the bytes.
    cast = {name: weight if name in wide else weight.astype(dtype) for name, weight in weights.items()}
    scanned = tuple(f"{name}.layers." for name in _nodes(model, Stack) if scan)  # they gather their own
    cast |= {name: gathered(name, weight) for name, weight in cast.items() if not name.startswith(scanned)}
    model = with_weights(model, cast)
    for place, (_, node) in enumerate(nnx.iter_graph(model)):
        if isinstance(node, Stack):
            node.remat, node.scan = remat, scan
        elif isinstance(node, MultiHeadAttention):
            node.fused = fused_attention
        elif isinstance(node, _FLAX_PRODUCTS):
            node.dtype = dtype if node.dtype is None else node.dtype
            if type(node) in _FLAX_PRODUCTS and jnp.dtype(node.dtype) == jnp.bfloat16:
                _widen_bias(node)
        elif isinstance(node, nnx.RngStream):
            node.key[...] = jax.random.split(noise.fork(place).key(), node.key.shape)
    return _with_dropout(model, on=True)


def for_decoding(model: Model) -> Model:
    """With dropout off. It shares the model's arrays."""
    return _with_dropout(jax.tree.map(lambda leaf: leaf, model), on=False)


def has_layer_stacks(model: Any) -> bool:
    """Whether `remat`, `scan` and `fused_attention` have anything to act on."""
    return bool(_nodes(model, Stack))


def _widen_bias(layer: Any) -> None:
    """Has Flax add the bias in float32, as our `Linear` does, so that its gradient is summed in float32."""
    if layer.promote_dtype is promote_dtype:
        layer.promote_dtype = _promote_all_but_bias
        object.__setattr__(layer, "__class__", _with_narrow_output(layer.__class__))


def _promote_all_but_bias(arrays: tuple[Any, ...], *, dtype: DTypeLike) -> tuple[Any, ...]:
    inputs, kernel, bias = promote_dtype(arrays, dtype=dtype)
    return inputs, kernel, None if bias is None else bias.astype(jnp.float32)


@functools.cache
def _with_narrow_output(kind: Any) -> type:
    def call(self: Any, *arguments: Any, **keys: Any) -> jax.Array:
        return kind.__call__(self, *arguments, **keys).astype(self.dtype)

    return type(kind.__name__, (kind,), {"__call__": call})


def _with_dropout(model: Model, *, on: bool) -> Model:
    for module in _nodes(model, nnx.Module).values():
        module.train() if on else module.eval()
    return model


def _nodes(model: Any, kind: type) -> dict[str, Any]:
    return {name: node for name, node in named(model, kind).items() if isinstance(node, kind)}
