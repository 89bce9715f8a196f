"""Readies a model for decoding at some precision: with the CPU's kernels, or in stock operations."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from s2sjax.forks import check_not_forked
from s2sjax.interface import Seq2Seq
from s2sjax.kernels import library
from s2sjax.kernels.attention import KernelAttention, KernelBias
from s2sjax.kernels.layers import Identity, KernelModel, KernelNorm, PackedLinear
from s2sjax.kernels.packing import Matrix, pack
from s2sjax.layers.linear import Linear
from s2sjax.layers.multihead import MultiHeadAttention
from s2sjax.layers.narrow import Int8Linear, rounded_shapes
from s2sjax.layers.norm import Norm
from s2sjax.layers.positions import RelativeBias
from s2sjax.models.encoder_decoder import EncoderDecoder
from s2sjax.models.ensemble import Ensemble
from s2sjax.models.recurrent.encoder import RecurrentEncoder
from s2sjax.models.transformer.stack import TransformerEncoder
from s2sjax.models.weights import nodes_of
from s2sjax.parallel.shards import on_host

_log = logging.getLogger(__name__)


def for_platform(model: Seq2Seq, precision: str, platform: str, *, keep: bool = False) -> Seq2Seq:
    """The model that decodes there. With `keep`, packed weights stay on disk."""
    check_not_forked()
    kernels = library.load() if platform == "cpu" and is_built_in(model) else None
    if precision == "auto":
        # Without AVX2 the kernels have no instruction that multiplies bytes.
        on_cpu = "int8" if kernels and kernels.s2sjax_lanes() > 4 else "float32"
        precision = on_cpu if platform == "cpu" else "bfloat16"
    if kernels:
        return with_kernels(model, precision, keep=keep)
    return _replace_all(at_precision(model, precision), TransformerEncoder, _fused)


def in_shards(model: Seq2Seq, precision: str, platform: str, place: Callable[[Any], Any]) -> Seq2Seq:
    """The model that decodes in shards. It calls no kernel, since XLA cannot divide one.

    int8 is rounded on the host, a matrix at a time, and `place` moves each to the devices before the next.
    """
    check_not_forked()
    if precision == "int8":
        return _with_dense_layers(model, lambda matrices: map(place, map(_rounded, matrices)))
    return at_precision(model, "bfloat16" if precision == "auto" and platform != "cpu" else precision)


def number_bytes(precision: str, *, has_kernels: bool = False) -> int:
    """The bytes of one number of a key or a value."""
    return 4 if precision == "float32" or (precision == "int8" and not has_kernels) else 2


def abstract_for_accelerator(abstract: Seq2Seq, precision: str, *, divided: bool = False) -> Seq2Seq:
    """The shapes of what `for_platform` gives there, from shapes alone."""
    if precision != "int8":
        convert = partial(in_shards, place=lambda layer: layer) if divided else for_platform
        return jax.eval_shape(lambda model: convert(model, precision, "accelerator"), abstract)
    # Rounding is done in NumPy, which cannot be traced. A broadcast zero takes no memory.
    blank = jax.tree.map(lambda leaf: np.broadcast_to(np.zeros((), leaf.dtype), leaf.shape), abstract)
    model = _with_dense_layers(
        blank,
        lambda all: [Int8Linear(rounded_shapes(*m.weight.shape), m.bias, centre=m.is_output) for m in all],
    )
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), model)


def is_built_in(model: Any) -> bool:
    if type(model) is Ensemble:
        return all(map(is_built_in, model.members))
    return type(model) is EncoderDecoder


def at_precision(model: Seq2Seq, precision: str) -> Seq2Seq:
    """Converts a model for the plain path. bfloat16 is for all of it, and int8 for the dense layers alone."""
    if precision == "int8":
        return _with_dense_layers(model, partial(map, _rounded))
    if precision == "bfloat16":
        return jax.tree.map(lambda w: w.astype(jnp.bfloat16) if w.dtype == jnp.float32 else w, model)
    return model


def _rounded(matrix: Matrix) -> Int8Linear:
    return Int8Linear(matrix.weight, matrix.bias, centre=matrix.is_output)


def with_kernels(model: Seq2Seq, precision: str, *, keep: bool = False) -> KernelModel:
    """Makes a model call the CPU's kernels. Below float32, keys and values take 16 bits."""

    def packed_layers(given: Iterable[Matrix]) -> list[nnx.Module]:
        matrices = list(given)
        return [
            PackedLinear(packed, len(matrix.weight), centre=matrix.is_output and precision == "int8")
            for matrix, packed in zip(matrices, pack(matrices, precision, keep=keep), strict=True)
        ]

    attention = partial(KernelAttention, narrow=precision != "float32")
    twin = _replace_all(_with_dense_layers(model, packed_layers), MultiHeadAttention, attention)
    twin = _replace_all(_replace_all(twin, Norm, KernelNorm), RelativeBias, KernelBias)
    for encoder in nodes_of(twin, RecurrentEncoder).values():
        for _, node in nnx.iter_graph(encoder):
            if isinstance(node, PackedLinear):
                node.maskable = False  # its rows go by time, and not by sentence
    if not isinstance(twin, EncoderDecoder) or not twin.logits_are_one_product:
        return KernelModel(twin, None)
    head, twin.output = twin.output, Identity()  # type: ignore[assignment]
    return KernelModel(twin, head)  # type: ignore[arg-type]


def _fused(encoder: TransformerEncoder) -> TransformerEncoder:
    """Copies an encoder, to attend with the accelerator's kernel wherever training does by default."""
    copy = jax.tree.map(lambda leaf: leaf, encoder)
    for attention in nodes_of(copy, MultiHeadAttention).values():
        attention.fused = None
    return copy


def _with_dense_layers(model: Any, build: Callable[[Iterable[Matrix]], Iterable[nnx.Module]]) -> Any:
    """Copies a model with its dense layers replaced by `build`. A tied output layer gets its own."""
    model = _replace_all(model, EncoderDecoder, _with_own_output)
    kinds = (Linear, nnx.Linear, _Output)
    if not (layers := nodes_of(model, kinds).values()):
        _log.warning("This model has no nnx.Linear to round to int8, so it decodes as it is")
    built = iter(build(map(_matrix, layers)))
    return _replace_all(model, kinds, lambda layer: next(built))


class _Output(nnx.Module):
    def __init__(self, weight: Any, bias: Any) -> None:
        self.weight, self.bias = nnx.data(weight), nnx.data(bias)


def _with_own_output(model: EncoderDecoder) -> EncoderDecoder:
    copy = jax.tree.map(lambda leaf: leaf, model)
    table = copy.embedding.table if copy.output is None else copy.output.weight
    copy.output, copy.output_bias = nnx.data(_Output(table, copy.output_bias)), None
    return copy


def _matrix(layer: Any) -> Matrix:
    def values(param: nnx.Param) -> np.ndarray:
        return np.asarray(on_host(param.get_value()), np.float32)

    weight = values(layer.kernel).T if isinstance(layer, nnx.Linear) else values(layer.weight)
    return Matrix(weight, None if layer.bias is None else values(layer.bias), isinstance(layer, _Output))


def _replace_all(tree: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the tree, which shares its arrays."""
    return jax.tree.map(
        lambda node: change(node) if isinstance(node, kind) else node,
        tree,
        is_leaf=lambda node: isinstance(node, kind),
    )
