"""Readies a model for decoding at some precision.

Only the dense layers change. Embeddings, norms, attention weights and the softmax stay in float32.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from s2sjax import machine
from s2sjax.inference.shapes import is_large
from s2sjax.interface import Seq2Seq
from s2sjax.layers.linear import Linear
from s2sjax.layers.narrow import FloatLinear, Int8Linear
from s2sjax.models.encoder_decoder import EncoderDecoder

Narrowing = Callable[[Array, Array | None], nnx.Module]


class Mix(NamedTuple):
    body: Narrowing
    output: Narrowing  # the layer before the softmax


_FLOAT32, _BFLOAT16 = partial(FloatLinear, dtype=jnp.float32), partial(FloatLinear, dtype=jnp.bfloat16)
_INT8, _CENTRED_INT8 = partial(Int8Linear, centre=False), partial(Int8Linear, centre=True)
_MIXES = {
    "float32": Mix(_FLOAT32, _FLOAT32),
    "bfloat16": Mix(_BFLOAT16, _BFLOAT16),
    "int8": Mix(_INT8, _CENTRED_INT8),
}


def at_precision(model: Seq2Seq, precision: str) -> Seq2Seq:
    mix = _MIXES[_fastest(model) if precision == "auto" else precision]
    return _replace_all(model, EncoderDecoder, partial(_narrowed, mix))


def _fastest(model: Seq2Seq) -> str:
    if jax.default_backend() != "cpu":
        return "bfloat16"
    if not is_large(model):
        return "float32"  # rounding its inputs would take longer than its matmuls do
    flags = machine.cpu_fact("flags").split()
    if "avx2" in flags and jax.__version_info__ >= (0, 12):  # before that, int8 kernels are slow
        return "int8"
    return "bfloat16" if "avx512_bf16" in flags else "float32"


def _narrowed(mix: Mix, model: EncoderDecoder) -> EncoderDecoder:
    def narrow(layer: Linear) -> nnx.Module:
        if layer is model.output:
            return layer
        return mix.body(layer.weight.get_value(), None if layer.bias is None else layer.bias.get_value())

    table = model.embedding.table if model.output is None else model.output.weight
    narrowed = _replace_all(model, Linear, narrow)
    narrowed.output = nnx.data(mix.output(table.get_value(), None))
    return narrowed


def _replace_all(tree: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A copy of the tree, which shares its arrays."""
    return jax.tree.map(
        lambda node: change(node) if isinstance(node, kind) else node,
        tree,
        is_leaf=lambda node: isinstance(node, kind),
    )
