"""Ways to fit sentence pairs of many lengths into rows of few shapes. Each shape is one compilation."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

Lengths = Int[np.ndarray, "pairs 2"]  # source and target

_CANDIDATE_CUTS = 64
_SHORTEST_ROW = 48  # a shorter one leaves too few ways to fill it


class Bucket(NamedTuple):
    """Rows of one shape. Each names the pairs that it holds; -1 names none."""

    source_length: int
    target_length: int
    rows: Int[np.ndarray, "rows places"]


def by_length(lengths: Lengths, pairs: Int[np.ndarray, " kept"], count: int) -> list[Bucket]:
    """One pair a row, in at most `count` buckets, cut where the least padding results."""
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
        Bucket(int(lengths[group, 0].max()), int(lengths[group, 1].max()), group[:, None]) for group in groups
    ]


def packed(lengths: Lengths, pairs: Int[np.ndarray, " kept"]) -> Bucket:
    """Several pairs a row, in one shape with next to no padding.

    It plans on the histogram of lengths (Krell et al. 2021), so the work hardly grows with the corpus.
    """
    shapes, kinds, left = np.unique(lengths[pairs], axis=0, return_inverse=True, return_counts=True)
    pairs, ends = pairs[np.argsort(kinds.ravel(), kind="stable")], left.cumsum()
    room = _row_shape(shapes, left)
    blocks = []
    while left.any():
        plan = _plan_row(shapes, left, room)
        repeats = min(left[kind] // plan.count(kind) for kind in plan)
        # Spending a kind by halves keeps the mix of what is left wide enough to fill later rows.
        repeats = -(-repeats // 2)
        columns = []
        for kind in plan:
            columns.append(pairs[ends[kind] - left[kind] :][:repeats])
            left[kind] -= repeats
        blocks.append(np.stack(columns, axis=1))
    places = max(block.shape[1] for block in blocks)
    rows = [np.pad(block, ((0, 0), (0, places - block.shape[1])), constant_values=-1) for block in blocks]
    return Bucket(int(room[0]), int(room[1]), np.concatenate(rows))


def _row_shape(
    shapes: Int[np.ndarray, "kinds 2"], counts: Int[np.ndarray, " kinds"]
) -> Int[np.ndarray, " 2"]:
    """The shortest row that takes the longest pair and has the proportions of the mean one, within reason."""
    mean = np.average(shapes, axis=0, weights=counts)
    ideal = np.ceil(mean * max(*shapes.max(0) / mean, _SHORTEST_ROW / mean.max()) - 1e-6).astype(int)
    return np.minimum(ideal, 2 * max(shapes.max(), _SHORTEST_ROW))


def _plan_row(
    shapes: Int[np.ndarray, "kinds 2"], left: Int[np.ndarray, " kinds"], room: Int[np.ndarray, " 2"]
) -> list[int]:
    """Starts with the largest pair left, then splits the remaining room into pairs of typical size."""
    left, plan = left.copy(), []
    typical, wanted = np.average(shapes, axis=0, weights=left), room / 1
    while (fits := (left > 0) & (shapes <= room).all(1)).any():
        kind = int(np.where(fits, np.abs(shapes - wanted).sum(1), np.inf).argmin())
        plan.append(kind)
        left[kind] -= 1
        room = room - shapes[kind]
        wanted = room / max(1, round((room / typical).mean()))
    return plan
