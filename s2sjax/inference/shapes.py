"""Sorts sentences into batches of few shapes. Each shape is one compilation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax

from s2sjax.interface import Seq2Seq

# A batch of sources longer than this has fewer rows, so that memory stays bounded.
_ROOMY_LENGTH = 128
_LARGE_MODEL = 20_000_000  # weights


class Group(NamedTuple):
    """The sentences of one batch, by their places in the input."""

    members: list[int]
    rows: int
    length: int


def is_large(model: Seq2Seq) -> bool:
    """Whether padding and idle rows cost it more time than further compilations would."""
    return sum(leaf.size for leaf in jax.tree.leaves(model)) >= _LARGE_MODEL


def round_up(length: int, *, fine: bool) -> int:
    """Rounds a length up to 32, 64, 128 and so on; with `fine`, to 24, 48, 96 and so on too."""
    power = max(32, 1 << (length - 1).bit_length())
    between = power * 3 // 4
    return between if fine and between >= length else power


def group_by_length(
    lengths: Sequence[int], rows: int, *, devices: int, fine: bool, footprint: Callable[[int], int]
) -> list[Group]:
    """Makes batches, longest first. `rows` is for one device, and `footprint` gives a row's tokens."""
    waiting = sorted(range(len(lengths)), key=lambda place: -lengths[place])
    groups = []
    while waiting:
        length = round_up(lengths[waiting[0]], fine=fine)
        size = devices * max(1, rows * _ROOMY_LENGTH // max(_ROOMY_LENGTH, footprint(length)))
        groups.append(Group(waiting[:size], size, length))
        waiting = waiting[size:]
    return groups


def rows_for(count: int, devices: int, most: int) -> int:
    """The rows on each device: 1, 4, 16 and so on for a few sentences, up to `most`."""
    doublings = (max(count - 1, 0) // devices).bit_length()
    return min(most, 1 << (doublings + doublings % 2))
