"""Sorts sentences into batches of few shapes. Each shape is one compilation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

# A batch of sources longer than this has fewer rows, so that memory stays bounded.
_ROOMY_LENGTH = 128


class Group(NamedTuple):
    """The sentences of one batch, by their places in the input."""

    members: list[int]
    rows: int
    length: int


def round_up(length: int, *, fine: bool) -> int:
    """To 32, 64, 128 and so on; or, for a model whose padding costs more than compiling, 16, 24, 32, 48."""
    power = max(16 if fine else 32, 1 << (length - 1).bit_length())
    between = power * 3 // 4
    return between if fine and between >= max(length, 16) else power


def group_by_length(
    lengths: Sequence[int], rows: int, *, devices: int, fine: bool, footprint: Callable[[int], int]
) -> list[Group]:
    """Longest first. `rows` is for one device; `footprint` gives the tokens that a row of some length takes."""
    waiting = sorted(range(len(lengths)), key=lambda place: -lengths[place])
    groups = []
    while waiting:
        length = round_up(lengths[waiting[0]], fine=fine)
        size = devices * max(1, rows * _ROOMY_LENGTH // max(_ROOMY_LENGTH, footprint(length)))
        groups.append(Group(waiting[:size], size, length))
        waiting = waiting[size:]
    return groups
