"""Chooses the shapes of batches: few, since each is a compilation, and no larger than memory allows."""

from collections.abc import Sequence
from typing import NamedTuple

import jax

from s2sjax.inference.config import CLOSED_BATCH_SIZE
from s2sjax.interface import Seq2Seq
from s2sjax.models.transformer.stack import DecoderLayer
from s2sjax.models.weights import nodes_of

_ROOMY_LENGTH = 128  # a closed batch of longer rows has fewer of them
_LARGE_MODEL = 20_000_000  # weights
_UNKNOWN_TOKEN_BYTES = 2**15  # for a decoder that is no Transformer of ours
# How many hypotheses keep a CPU's core busy, and an accelerator.
_CORE_HYPOTHESES, _CHIP_HYPOTHESES = 128, 1024
# A pool that changes its shape is there twice, and a run validates beside its training state.
_USUAL_SHARE, _LARGEST_SHARE = 1 / 8, 1 / 3


class Shape(NamedTuple):
    rows: int  # on each device
    length: int  # of a source
    room: int  # for an output


class Capacity(NamedTuple):
    """How many sentences a device, or one core of a CPU, can search at once."""

    memory: float  # bytes
    token_bytes: float  # of the keys and values of one token, in all layers
    logit_bytes: int  # of one hypothesis's scores, and their copies
    hypotheses: int  # that keep it busy
    score_bytes: int = 0  # of a beam's attention to one slot. The plain path scores all slots, of every beam.

    @staticmethod
    def of(
        model: Seq2Seq, platform: str, memory: float, number_bytes: float = 4, *, has_kernels: bool = False
    ) -> "Capacity":
        attentions = [layer.self_attention for layer in nodes_of(model, DecoderLayer).values()]
        numbers = sum(each.key_value_heads * (each.key_size + each.value_size) for each in attentions)
        hypotheses = _CORE_HYPOTHESES if platform == "cpu" else _CHIP_HYPOTHESES
        scores = 0 if has_kernels else 8 * max((each.heads for each in attentions), default=0)
        token_bytes = numbers * number_bytes or _UNKNOWN_TOKEN_BYTES
        return Capacity(memory, token_bytes, 12 * model.vocab_size, hypotheses, scores)

    def rows(self, batch_size: int | None, beams: int, length: int, room: int) -> int:
        """The user's `batch_size`, or the usual one, unless that many would not fit."""
        slot_bytes = self.token_bytes + beams * self.score_bytes
        row_bytes = (length + beams * room) * slot_bytes + beams * self.logit_bytes
        fitting = self.memory * (_LARGEST_SHARE if batch_size else _USUAL_SHARE) / row_bytes
        wanted = batch_size or _power_of_two(self.hypotheses / beams)
        return wanted if wanted <= fitting else _power_of_two(fitting)


def _power_of_two(most: float) -> int:
    return 1 << max(0, int(most).bit_length() - 1)


def is_large(model: Seq2Seq) -> bool:
    """Whether padding and idle rows cost it more time than further compilations would."""
    return sum(leaf.size for leaf in jax.tree.leaves(model)) >= _LARGE_MODEL


def round_up(length: int, *, fine: bool) -> int:
    """Rounds a length up to 32, 64, 128 and so on; with `fine`, to 24, 48, 96 and so on too."""
    power = max(32, 1 << (length - 1).bit_length())
    between = power * 3 // 4
    return between if fine and between >= length else power


def rows_for(count: int, devices: int, most: int) -> int:
    """The rows on each device: 1, 4, 16 and so on for a few sentences, up to `most`."""
    doublings = (max(count - 1, 0) // devices).bit_length()
    return min(most, 1 << (doublings + doublings % 2))


def closed_rows(batch_size: int | None, length: int, output_tokens: int = 0) -> int:
    """The rows of a closed batch. It encodes them all at once, so it has fewer where they are long."""
    footprint = max(_ROOMY_LENGTH, length, output_tokens // 8)
    return max(1, (batch_size or CLOSED_BATCH_SIZE) * _ROOMY_LENGTH // footprint)


class Group(NamedTuple):
    """The sentences of one batch, by their places in the input."""

    members: list[int]
    rows: int
    length: int


def group_by_length(lengths: Sequence[int], rows: int, devices: int) -> list[Group]:
    """Makes closed batches, longest first. `rows` is for one device."""
    waiting = sorted(range(len(lengths)), key=lambda place: -lengths[place])
    groups = []
    while waiting:
        length = round_up(lengths[waiting[0]], fine=False)
        size = devices * closed_rows(rows, length)
        groups.append(Group(waiting[:size], size, length))
        waiting = waiting[size:]
    return groups
