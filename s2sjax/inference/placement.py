"""Lays a model and its searches out over a host's devices: in copies, each of which may lie in shards."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from s2sjax.errors import UserError
from s2sjax.interface import Seq2Seq
from s2sjax.layers.multihead import KeysValues, MultiHeadAttention
from s2sjax.models.weights import nodes_of
from s2sjax.parallel.axes import partition

_WEIGHT_BYTES = {"float32": 4, "bfloat16": 2, "auto": 2, "int8": 1}
_SHARE_FOR_WEIGHTS = 1 / 2  # of a device's free memory. The rest is for the searches.


def possible_shards(model: Seq2Seq, devices: int) -> list[int]:
    """The numbers of devices that can share a copy, the fewest first. Each takes whole heads."""
    heads = {attention.key_value_heads for attention in nodes_of(model, MultiHeadAttention).values()}
    return [count for count in range(1, devices + 1) if not any(size % count for size in (devices, *heads))]


def decoding_mesh(
    model: Seq2Seq, precision: str, devices: Sequence[Any], free: float, shards: int | None
) -> Mesh:
    """Groups the devices by `shards`, or by the fewest whose `free` bytes each have room for their share."""
    possible = possible_shards(model, len(devices))
    if shards is None:
        needed = _WEIGHT_BYTES[precision] * sum(weight.size for weight in jax.tree.leaves(model))
        shards = next(
            (count for count in possible if needed / count <= free * _SHARE_FOR_WEIGHTS), possible[-1]
        )
    elif shards not in possible:
        undivided = f"this host's {len(devices)} devices" if len(devices) % shards else "the model's heads"
        raise UserError(
            f"shards {shards} does not divide {undivided}; it can be {' or '.join(map(str, possible))}"
        )
    return Mesh(np.array(devices).reshape(-1, shards), ("batch", "tensor"))


def weight_shardings(model: Seq2Seq, mesh: Mesh) -> Any:
    """Divides each weight as training's `tensor` axis does."""

    def sharding(path: tuple[Any, ...], weight: Any) -> NamedSharding:
        name = jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")
        axes = partition(name, weight.shape, {"fsdp": 1, "tensor": shards}) if shards > 1 else ()
        return NamedSharding(mesh, P(*(axis if axis == "tensor" else None for axis in axes)))

    shards = mesh.shape["tensor"]
    return jax.tree.map_with_path(sharding, model)


def row_shardings(tree: Any, mesh: Mesh) -> Any:
    """Divides every array by rows among the copies, and keys and values by heads within each."""

    def sharding(node: Any) -> NamedSharding:
        return NamedSharding(mesh, P("batch", "tensor") if isinstance(node, KeysValues) else P("batch"))

    return jax.tree.map(sharding, tree, is_leaf=lambda node: isinstance(node, KeysValues))


def on_mesh(function: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    """Wraps function(model, rows, shared), so that each copy takes its own rows and waits for no other.

    XLA divides a copy's work among its shards. float32 is multiplied as float32, which on a GPU or TPU must
    be asked for.
    """

    def exact(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    if mesh.shape["batch"] == 1:
        return exact
    rows, by_hand = P("batch"), {"batch"} if mesh.shape.get("tensor", 1) > 1 else set(mesh.axis_names)
    return jax.shard_map(
        exact, mesh=mesh, in_specs=(P(), rows, P()), out_specs=rows, axis_names=by_hand, check_vma=False
    )
