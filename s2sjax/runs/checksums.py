"""Checksums of a checkpoint's parts, which hosts can compute from the shards that they hold."""

import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from s2sjax.parallel import hosts

_MODULUS = 2**64


def weighted_sum(arrays: Mapping[str, Any]) -> int:
    return later_sum(arrays, keep=np.asarray)()


def later_sum(arrays: Mapping[str, Any], keep: Callable[..., np.ndarray] = np.array) -> Callable[[], int]:
    """Copies this host's shards now, and returns a function that computes their checksum.

    That is the sum of each value's bits times an odd number that depends on its place. So the hosts' sums
    add up to the same total however the arrays are divided.
    """
    shards = [
        (name, array.shape, index, keep(values))
        for name, array in arrays.items()
        for index, values in _own_shards(array)
    ]

    def add_up() -> int:
        total = 0
        for name, shape, index, values in shards:
            folded = values.view(f"u{values.itemsize}")
            for axis in reversed(range(len(shape))):
                factors = _odd_numbers(shape[axis], axis)[index[axis]]
                folded = np.einsum("...i,i", folded, factors, dtype=np.uint64)
            total += int(folded) * (2 * zlib.crc32(name.encode()) + 1)
        return total % _MODULUS

    return add_up


def own_share(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Picks the arrays that this host counts. One that every host has whole counts only on the first."""
    return {name: array for name, array in arrays.items() if isinstance(array, jax.Array) or hosts.is_first()}


def summed(shares: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """Adds up the hosts' shares of each part's checksum."""
    return {part: sum(share[part] for share in shares) % _MODULUS for part in shares[0]}


def _own_shards(array: Any) -> Iterator[tuple[tuple[slice, ...], Any]]:
    if isinstance(array, jax.Array):
        yield from ((s.index, s.data) for s in array.addressable_shards if s.replica_id == 0)
    else:
        yield (slice(None),) * array.ndim, array


def _odd_numbers(count: int, axis: int) -> np.ndarray:
    """Makes pseudo-random odd numbers by hashing, since NumPy's generators may change between versions."""
    mixed = (np.arange(count, dtype=np.uint64) + (axis << 40) + 1) * 0x9E3779B97F4A7C15
    return ((mixed ^ (mixed >> 31)) * 0xBF58476D1CE4E5B9) | 1
