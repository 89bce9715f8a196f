"""Moves arrays between a host's memory and the shards of a mesh, which may span hosts."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import NamedSharding, PartitionSpec, Sharding

Tree = TypeVar("Tree")
# From a weight's name and shape, where it goes; None is whole to the host.
Onto = Callable[[str, tuple[int, ...]], Sharding | None]


def arranged(sizes: tuple[int, ...], devices: Sequence[Any]) -> np.ndarray:
    """Lays out a mesh: on a TPU slice by its links, and elsewhere with its last axis within hosts."""
    if devices[0].platform == "tpu" and len({getattr(device, "slice_index", 0) for device in devices}) == 1:
        return mesh_utils.create_device_mesh(sizes, devices, allow_split_physical_axes=True)
    return by_host(devices).reshape(sizes)


def by_host(devices: Sequence[Any]) -> np.ndarray:
    """Sorts devices so that those of a host stand together."""
    return np.array(sorted(devices, key=lambda d: (getattr(d, "slice_index", 0), d.process_index, d.id)))


def divided(array: Any, sharding: Sharding) -> jax.Array:
    """Gives this host's devices their shards of an array, each in a buffer of its own that may be donated."""
    if isinstance(array, jax.Array) and array.sharding == sharding:
        return array
    if spans_hosts(array):
        return jax.device_put(array, sharding)
    whole = np.asarray(array)
    return jax.make_array_from_callback(whole.shape, sharding, lambda index: np.array(whole[index]))


def spans_hosts(array: Any) -> bool:
    return isinstance(array, jax.Array) and not array.is_fully_addressable


def on_host(tree: Tree) -> Tree:
    """Brings arrays whole to the host's memory. Hosts that share one must all call this together."""

    def gathered(array: Any) -> Any:
        if not spans_hosts(array):
            return array
        return jax.device_put(array, NamedSharding(array.sharding.mesh, PartitionSpec())).addressable_data(0)

    return jax.device_get(jax.tree.map(gathered, tree))
