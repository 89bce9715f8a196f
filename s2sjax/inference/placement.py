"""Lays a model and its searches out over devices: in copies, each of which may lie in shards."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from s2sjax.errors import UserError
from s2sjax.interface import Seq2Seq
from s2sjax.layers.multihead import KeysValues, MultiHeadAttention
from s2sjax.models.weights import nodes_of
from s2sjax.parallel import hosts
from s2sjax.parallel.axes import partition
from s2sjax.parallel.shards import Onto, arranged, by_host, divided, spans_hosts

_AXES = ("batch", "tensor")
_WEIGHT_BYTES = {"float32": 4, "bfloat16": 2, "auto": 2, "int8": 1}
_SHARE_FOR_WEIGHTS = 1 / 2  # of a device's free memory. The rest is for the searches.


def head_counts(model: Seq2Seq) -> set[int]:
    """Gives the numbers of heads that a mesh must divide: those of each attention's keys and values."""
    return {attention.key_value_heads for attention in nodes_of(model, MultiHeadAttention).values()}


def possible_shards(model: Seq2Seq, devices: int, per_host: int) -> list[int]:
    """The numbers of devices that can share a copy, the fewest first. Each takes whole heads.

    A copy lies within one host, or takes whole hosts.
    """
    heads = head_counts(model)
    counts = (count for count in range(1, devices + 1) if not min(count % per_host, per_host % count))
    return [count for count in counts if not any(size % count for size in (devices, *heads))]


def decoding_mesh(
    model: Seq2Seq, precision: str, devices: Sequence[Any], per_host: int, free: float, shards: int | None
) -> Mesh:
    """Groups the devices by `shards`, or by the fewest whose `free` bytes each have room for their share."""
    possible = possible_shards(model, len(devices), per_host)
    if shards is None:
        shards = next((count for count in possible if _fits(model, precision, count, free)), possible[-1])
    elif shards not in possible:
        undivided = "the model's heads"
        if len(devices) % shards or min(shards % per_host, per_host % shards):
            owner = f"the {len(devices) // per_host} hosts'" if len(devices) > per_host else "this host's"
            undivided = f"{owner} {len(devices)} devices"
        raise UserError(
            f"shards {shards} does not divide {undivided}; it can be {' or '.join(map(str, possible))}"
        )
    sizes = (len(devices) // shards, shards)
    return Mesh(arranged(sizes, devices) if shards > per_host else by_host(devices).reshape(sizes), _AXES)


def mesh_here(model: Seq2Seq, precision: str, shards: int | None, *, across_hosts: bool) -> Mesh:
    """Chooses the mesh on the devices that are here. Weights that were read onto one stay on it."""
    meshes = (getattr(getattr(leaf, "sharding", None), "mesh", None) for leaf in jax.tree.leaves(model))
    devices, free = _here(shards, across_hosts)
    if precision == "float32":
        shards = shards or next((m.shape["tensor"] for m in meshes if m and m.axis_names == _AXES), None)
    return decoding_mesh(model, precision, devices, jax.local_device_count(), free, shards)


def reading_mesh(
    model: Seq2Seq, precision: str, shards: int | None, *, across_hosts: bool, like: int = 1
) -> Mesh | None:
    """Chooses the mesh that a model is read onto, with room for so many `like` it, or None to read it whole.

    It is read as float32, which may need more shards than the precision that it will decode at.
    """
    (devices, free), per_host = _here(shards, across_hosts), jax.local_device_count()
    mesh = decoding_mesh(model, precision, devices, per_host, free / like, shards)
    # Shards are read by all hosts together, which one that decodes by itself cannot ask of the others.
    if mesh.shape["tensor"] == 1 or mesh.size < jax.device_count():
        return None
    if precision == "float32":
        return mesh
    fewest = decoding_mesh(model, "float32", devices, per_host, free / like, None)
    mesh = max(mesh, fewest, key=lambda each: each.shape["tensor"])
    return mesh if _fits(model, "float32", mesh.shape["tensor"], free / like) else None


def _here(shards: int | None, across_hosts: bool) -> tuple[Sequence[Any], float]:
    """Gives the devices to decode on, and the bytes that each has free.

    They are this host's, unless all hosts call this together, as they must where `shards` needs them.
    """
    memory = jax.local_devices()[0].memory_stats()
    free = memory["bytes_limit"] - memory["bytes_in_use"] if memory else math.inf
    if across_hosts or (shards or 1) > jax.local_device_count():
        return jax.devices(), min(hosts.gather(free))
    return jax.local_devices(), free


def _fits(model: Seq2Seq, precision: str, shards: int, free: float) -> bool:
    needed = _WEIGHT_BYTES[precision] * sum(weight.size for weight in jax.tree.leaves(model))
    return needed / shards <= free * _SHARE_FOR_WEIGHTS


def own_part(mesh: Mesh) -> Mesh:
    """The copies that this host runs: its own, or if a copy spans hosts, all of them with the others."""
    if mesh.shape["tensor"] > jax.local_device_count():
        return mesh
    own = [copy for copy in mesh.devices if copy[0].process_index == jax.process_index()]
    return Mesh(np.array(own), _AXES)


def onto(mesh: Mesh) -> Onto:
    """Divides each weight as training's `tensor` axis does."""
    return partial(_weight_sharding, mesh)


def _weight_sharding(mesh: Mesh, name: str, shape: tuple[int, ...]) -> NamedSharding:
    shards = mesh.shape["tensor"]
    axes = partition(name, shape, {"fsdp": 1, "tensor": shards}) if shards > 1 else ()
    return NamedSharding(mesh, P(*(axis if axis == "tensor" else None for axis in axes)))


def weight_shardings(model: Any, mesh: Mesh) -> Any:
    def sharding(path: tuple[Any, ...], weight: Any) -> NamedSharding:
        name = jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")
        return _weight_sharding(mesh, name, weight.shape)

    return jax.tree.map_with_path(sharding, model)


def placed(model: Any, mesh: Mesh) -> Any:
    """Moves weights onto this host's part of the mesh, from its memory or from the shards of any mesh."""
    own = own_part(mesh)

    def place(weight: Any, sharding: NamedSharding) -> jax.Array:
        here = NamedSharding(own, sharding.spec)
        if spans_hosts(weight):
            shards = [shard.data for shard in jax.device_put(weight, sharding).addressable_shards]
            return jax.make_array_from_single_device_arrays(weight.shape, here, shards)
        return divided(weight, here) if own.is_multi_process else jax.device_put(weight, here, may_alias=True)

    return jax.tree.map(place, model, weight_shardings(model, mesh))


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
