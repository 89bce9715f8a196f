"""Cuts a corpus into batches. Each is a pure function of the seed and the step, so resuming is exact."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Int, UInt32

from s2sjax.data.encoded import EncodedCorpus
from s2sjax.data.layouts import LengthGroup
from s2sjax.data.subword_dropout import SubwordDropout
from s2sjax.interface import Tokens

Rows = Int[np.ndarray, " rows"]


class Batch(NamedTuple):
    """The pairs of one update.

    Args:
        source: The sources.
        target: The targets, each with its end token and no start token.
        seeds: For dropout: a new PRNG key at each step, or a `uint32` for each row.
    """

    source: Tokens
    target: Tokens
    seeds: UInt32[Array, " batch"]


Positions = Mapping[str, Sequence[int]]  # how far each lane of raw text has read, by its name
Read = Callable[[int], tuple[Batch, Positions]]  # gives a step's batch, and the positions that it has moved


class BatchSource(Protocol):
    """Where a training loop gets its batches."""

    def reading(
        self, own: Sequence[int], shards: int, positions: Positions
    ) -> contextlib.AbstractContextManager[Read]:
        """Reads the `own` parts of the steps' batches in order, from where a checkpoint left off."""


def row_seeds(key: Sequence[int], rows: int) -> UInt32[np.ndarray, " rows"]:
    return np.random.default_rng(key).integers(2**32, size=rows, dtype=np.uint32)


class Mixture(NamedTuple):
    """How often to draw from each of several corpora that lie end to end."""

    cuts: Sequence[int] = ()  # the first pair of each but the first
    repeats: Sequence[float] = (1,)  # how often an epoch shows a pair of each


class Batches:
    """An endless sequence of batches, in which each epoch shows every pair once, or as `mixture` says.

    A batch has as many rows as fit in `batch_tokens`, counting the longer side with its padding.
    Empty rows then round that up to `multiple`, and `lengths` may pad the rows further, so the pairs in it
    do not depend on the devices.
    """

    def __init__(
        self,
        corpus: EncodedCorpus,
        groups: Sequence[LengthGroup],
        *,
        batch_tokens: int,
        pad: int,
        seed: int = 0,
        multiple: int = 1,
        lengths: Callable[[int, int], tuple[int, int]] = lambda source, target: (source, target),
        mixture: Mixture = Mixture(),  # noqa: B008
        dropout: SubwordDropout | None = None,
    ) -> None:
        self._dropout, groups = dropout, list(map(dropout.widened, groups)) if dropout else groups
        self._lengths = [lengths(group.source_length, group.target_length) for group in groups]
        self._corpus, self._groups, self._pad, self._seed = corpus, groups, pad, seed
        self._multiple, self._quotas = multiple, [_quotas(group, mixture) for group in groups]
        self._sizes, self._counts = [], []
        for group, quotas in zip(groups, self._quotas, strict=True):
            rows = sum(quota for _, quota in quotas)
            most = max(1, batch_tokens // max(group.source_length, group.target_length))
            self._sizes.append(size := math.ceil(rows / math.ceil(rows / most)))
            self._counts.append(math.ceil(rows / size))
        self.per_epoch = sum(self._counts)
        self._epoch, self._plan = 0, self._plan_epoch(0)

    def __getitem__(self, step: int) -> Batch:
        return self.share(step, [0], 1)

    @contextlib.contextmanager
    def reading(self, own: Sequence[int], shards: int, positions: Positions) -> Iterator[Read]:
        yield lambda step: (self.share(step, own, shards), {})

    def share(self, step: int, own: Sequence[int], shards: int) -> Batch:
        """Builds only the `own` parts of a step's batch, whose rows are cut into equal `shards`."""
        epoch, place = divmod(step, self.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._plan = epoch, self._plan_epoch(epoch)
        index, chosen = self._plan[place]
        group, size = self._groups[index], self._sizes[index]
        rows = np.full((size + -size % self._multiple, group.rows.shape[1]), -1)
        rows[: len(chosen)] = group.rows[chosen]
        seeds = row_seeds([self._seed, 1, step], len(rows))
        wanted = np.arange(len(rows)).reshape(shards, -1)[list(own)].ravel()
        rows, seeds = rows[wanted], seeds[wanted]
        source = self._corpus.sources.lay_out(rows, self._lengths[index][0], self._pad)
        target = self._corpus.targets.lay_out(rows, self._lengths[index][1], self._pad)
        if self._dropout:
            self._dropout(source, seeds, group.source_length, side=0)
            self._dropout(target, seeds, group.target_length, side=1)
        return Batch(source, target, seeds)  # type: ignore[arg-type]

    def _plan_epoch(self, epoch: int) -> list[tuple[int, Rows]]:
        """Chooses the group and the rows of each batch. A group's batches differ by one row at most."""
        random = np.random.default_rng([self._seed, 0, epoch])
        plan = [
            (index, rows)
            for index, count in enumerate(self._counts)
            for rows in np.array_split(random.permutation(self._drawn(index, epoch)), count)
        ]
        return [plan[i] for i in random.permutation(len(plan))]

    def _drawn(self, index: int, epoch: int) -> Rows:
        """Draws a group's rows for an epoch. Each corpus shows all its rows before it repeats one."""
        drawn = []
        for corpus, (rows, quota) in enumerate(self._quotas[index]):
            if quota == len(rows):
                drawn.append(rows)
                continue
            first, start = divmod(epoch * quota, len(rows))
            rounds = range(first, first + math.ceil((start + quota) / len(rows)))
            shuffled = [
                np.random.default_rng([self._seed, 2, index, corpus, n]).permutation(rows) for n in rounds
            ]
            drawn.append(np.concatenate(shuffled)[start : start + quota])
        return np.concatenate(drawn)


def _quotas(group: LengthGroup, mixture: Mixture) -> list[tuple[Rows, int]]:
    """Finds each corpus's rows in the group, and how many of them an epoch takes."""
    owners = np.searchsorted(mixture.cuts, group.rows[:, 0], side="right")
    own = [(np.flatnonzero(owners == corpus), repeats) for corpus, repeats in enumerate(mixture.repeats)]
    return [(rows, max(1, round(len(rows) * repeats))) for rows, repeats in own if len(rows)]
