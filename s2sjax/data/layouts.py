"""Ways to fit sentence pairs of many lengths into rows of few shapes. Each shape is one compilation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Lengths = Int[np.ndarray, "pairs 2"]  # source and target

_CANDIDATE_CUTS = 64
_ANY_LENGTH = 2**31
_LARGE_CORPUS = 200_000  # pairs
_SHORTEST_ROW = 48  # a shorter one leaves too few ways to fill it


class LengthGroup(NamedTuple):
    """Rows of one shape. Each names the pairs that it holds; -1 names none."""

    source_length: int
    target_length: int
    rows: Int[np.ndarray, "rows places"]


def by_length(lengths: Lengths, pairs: Int[np.ndarray, " kept"], count: int) -> list[LengthGroup]:
    """Buckets the pairs by length, one to a row, in at most `count` groups with the least padding."""
    longer = lengths[pairs].max(1)
    pairs, longer = pairs[np.argsort(longer, kind="stable")], np.sort(longer)
    marks = np.unique(np.quantile(longer, 1 - np.linspace(1, 0, _CANDIDATE_CUTS) ** 2, method="higher"))
    edges = np.concatenate([[0], np.searchsorted(longer, marks, side="right")])

    # cheapest[j] is the fewest tokens that can hold the pairs before edges[j], and the cuts that do it.
    cheapest: list[tuple[float, list[int]]] = [(0, [0])] + [(np.inf, [])] * len(marks)
    for _ in range(count):
        cheapest = cheapest[:1] + [
            min(
                (cheapest[i][0] + (edges[j] - edges[i]) * marks[j - 1], [*cheapest[i][1], j])
                for i in range(j)
            )
            for j in range(1, len(edges))
        ]
    groups = np.split(pairs, edges[cheapest[-1][1][1:-1]])
    return [
        LengthGroup(int(lengths[group, 0].max()), int(lengths[group, 1].max()), group[:, None])
        for group in groups
    ]


def packed(lengths: Lengths, pairs: Int[np.ndarray, " kept"], cuts: Sequence[int] = ()) -> LengthGroup:
    """Packs several pairs into each row of one shape. No row mixes the two sides of a cut."""
    room = _row_shape(lengths[pairs])
    blocks = [
        block for own in np.split(pairs, pairs.searchsorted(cuts)) for block in _fill_rows(lengths, own, room)
    ]
    rows = np.full((sum(map(len, blocks)), max(block.shape[1] for block in blocks)), -1, pairs.dtype)
    for block, end in zip(blocks, np.cumsum([*map(len, blocks)]), strict=True):
        rows[end - len(block) : end, : block.shape[1]] = block
    return LengthGroup(int(room[0]), int(room[1]), rows)


def _fill_rows(
    lengths: Lengths, pairs: Int[np.ndarray, " kept"], room: Int[np.ndarray, " 2"]
) -> list[Int[np.ndarray, "rows places"]]:
    """Fills rows from the histogram of lengths (Krell et al. 2021), which hardly grows with the corpus."""
    pairs, shapes, left = _by_shape(lengths, pairs)
    ends = left.cumsum()
    sides, tokens, count = np.ascontiguousarray(shapes.T), left @ shapes, len(pairs)
    few = 64 * (count // _LARGE_CORPUS)  # rows that are not worth planning twice
    blocks = []
    while count:
        plan = _plan_row(sides, left, room, typical=tokens / count)
        repeats = min(left[kind] // plan.count(kind) for kind in plan)
        # Spending a kind by halves keeps the mix of what is left wide enough to fill later rows.
        repeats = repeats if repeats <= few else -(-repeats // 2)
        columns = []
        for kind in plan:
            columns.append(pairs[ends[kind] - left[kind] :][:repeats])
            left[kind] -= repeats
        blocks.append(np.stack(columns, axis=1))
        tokens, count = tokens - repeats * shapes[plan].sum(0), count - repeats * len(plan)
    return blocks


def _by_shape(
    lengths: Lengths, pairs: Int[np.ndarray, " kept"]
) -> tuple[Int[np.ndarray, " kept"], Int[np.ndarray, "kinds 2"], Int[np.ndarray, " kinds"]]:
    """Sorts the pairs by their two lengths, and returns them with the lengths that occur and their counts."""
    base = int(lengths[pairs, 1].max()) + 1
    codes = lengths[pairs, 0].astype(np.int64) * base + lengths[pairs, 1]  # NumPy sorts rows far more slowly
    kinds, counts = np.unique(codes, return_counts=True)
    return pairs[np.argsort(codes, kind="stable")], np.stack(np.divmod(kinds, base), axis=1), counts


def _row_shape(shapes: Lengths) -> Int[np.ndarray, " 2"]:
    """Finds the shortest row that takes the longest pair and has about the proportions of the mean one."""
    mean = shapes.mean(0)
    ideal = np.ceil(mean * max(*shapes.max(0) / mean, _SHORTEST_ROW / mean.max()) - 1e-6).astype(int)
    return np.minimum(ideal, 2 * max(shapes.max(), _SHORTEST_ROW))


def _plan_row(
    sides: Int[np.ndarray, "2 kinds"],
    left: Int[np.ndarray, " kinds"],
    room: Int[np.ndarray, " 2"],
    typical: Float[np.ndarray, " 2"],
) -> list[int]:
    """Chooses one row's kinds of pair: the largest that is left, and then some of typical size."""
    left, plan, wanted = left.copy(), [], room / 1
    while (kind := _nearest(sides, left, room, wanted)) is not None:
        plan.append(kind)
        left[kind] -= 1
        room = room - sides[:, kind]
        wanted = room / max(1, round((room / typical).sum() / 2))
    return plan


def _nearest(
    sides: Int[np.ndarray, "2 kinds"],
    left: Int[np.ndarray, " kinds"],
    room: Int[np.ndarray, " 2"],
    wanted: Float[np.ndarray, " 2"],
) -> int | None:
    """Finds the kind of pair that is left, fits, and is nearest to `wanted`.

    News has some 15,000 kinds. They are sorted by source length, so it looks at the nearby ones first.
    """
    for reach in (2, 16, _ANY_LENGTH):
        start, end = sides[0].searchsorted(
            [math.ceil(wanted[0] - reach), min(int(wanted[0] + reach), room[0]) + 1]
        )
        fitting = start + np.flatnonzero((left[start:end] > 0) & (sides[1, start:end] <= room[1]))
        distances = np.abs(sides[0, fitting] - wanted[0]) + np.abs(sides[1, fitting] - wanted[1])
        if len(fitting) and distances[best := distances.argmin()] <= reach:
            return int(fitting[best])
    return None
