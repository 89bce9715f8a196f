"""Streams raw text into batches, through Grain.

Each row of a batch comes from a lane, which reads every n-th block of the shuffled corpus. A host runs only
the lanes of its own rows. A lane's position is three numbers, which a checkpoint keeps, so a run resumes on
any number of hosts. The noise is a pure function of the seed, the step and the row.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import grain
import numpy as np

from s2sjax.data.batches import Batch, Batches, Positions, Read, row_seeds
from s2sjax.data.denoising import Denoising, Ids
from s2sjax.data.encoded import Ragged
from s2sjax.data.formats.shards import Stripes
from s2sjax.data.text_corpus import LANES, Block, TextCorpus
from s2sjax.data.tokenizers.base import Tokenizer

_ENDLESS = 2**40  # steps


def encode_documents(tokenizer: Tokenizer, documents: Sequence[str]) -> Ids:
    """Joins documents with no token between them, as T5 does. Text that spells a special token is unknown."""
    ids = np.array(tokenizer.encode_text("\n".join(documents)), np.int32)
    pad, unknown, start, end = tokenizer.specials
    return np.where(np.isin(ids, [pad, start, end, *tokenizer.unwritten, *tokenizer.sentinels]), unknown, ids)


def cut_rows(ids: Ids, length: int) -> list[Ids]:
    return [ids[start : start + length] for start in range(0, len(ids), length)]


class Windows(grain.DatasetIterator[list[Ids]]):
    """Reads a lane's blocks a stripe at a time, or several small ones, and cuts each into shuffled rows."""

    def __init__(self, corpus: TextCorpus, tokenizer: Tokenizer, length: int, seed: int, lane: slice) -> None:
        super().__init__()
        self._corpus, self._tokenizer, self._length, self._key = corpus, tokenizer, length, (seed, lane.start)
        self._blocks = grain.MapDataset.source(corpus).shuffle(seed).repeat()[lane]  # type: ignore[arg-type]
        self.set_state({"block": 0, "stripe": 0})

    def get_state(self) -> dict[str, Any]:
        return {"block": self._block, "stripe": self._stripe}

    def set_state(self, state: dict[str, Any]) -> None:
        self._block, self._stripe = state["block"], state["stripe"]
        self._unread: Stripes | None = None

    def close(self) -> None:
        self._unread = None  # which closes its file

    def __next__(self) -> list[Ids]:
        random = np.random.default_rng([*self._key, self._block, self._stripe])
        documents: list[str] = []
        size = 0
        while 2 * size < self._corpus.reading.stripe_bytes:
            documents += (stripe := self._next_stripe())
            size += sum(len(text.encode()) for text in stripe)
        ids = encode_documents(self._tokenizer, documents)
        # Turned, so that each epoch cuts the text at other places.
        rows = cut_rows(np.roll(ids, random.integers(self._length)), self._length)
        return [rows[i] for i in random.permutation(len(rows))]

    def _next_stripe(self) -> list[str]:
        while True:
            if self._unread is None:
                shard, stripes = self._blocks[self._block]
                self._unread = self._corpus.read(Block(shard, stripes[self._stripe :]))
            if (documents := next(self._unread, None)) is not None:
                self._stripe += 1
                return documents
            self.set_state({"block": self._block + 1, "stripe": 0})


class Lane:
    """The rows of a lane's windows, the next of which a thread reads ahead."""

    def __init__(self, windows: Windows, position: Sequence[int]) -> None:
        block, stripe, self._used = position
        self._start = {"block": block, "stripe": stripe}
        windows.set_state(self._start)
        self._windows = grain.experimental.ThreadPrefetchDatasetIterator(windows, 1)
        self._windows.start_prefetch()
        self._rows: list[Ids] | None = None

    @property
    def position(self) -> list[int]:
        return [self._start["block"], self._start["stripe"], self._used]

    def wait(self) -> list[Ids]:
        """Returns the window that has the next row."""
        if self._rows is None:
            self._rows = next(self._windows)
        while self._used >= len(self._rows):
            self._start, self._used = self._windows.get_state(), 0
            self._rows = next(self._windows)
        return self._rows

    def __next__(self) -> Ids:
        row = self.wait()[self._used]
        self._used += 1
        return row

    def close(self) -> None:
        self._windows.close()
        del self._windows  # or Grain would close it again while Python exits, and fail aloud


class TextBatches:
    """An endless stream of batches of one corpus, each with `rows` rows, and empty ones up to `multiple`.

    `lengths` are those of its sources and targets. `number` tells the corpus from the run's others.
    """

    def __init__(
        self,
        corpus: TextCorpus,
        tokenizer: Tokenizer,
        denoising: Denoising,
        *,
        rows: int,
        lengths: tuple[int, int],
        seed: int = 0,
        number: int = 0,
        multiple: int = 1,
    ) -> None:
        self._corpus, self._tokenizer, self._denoising = corpus, tokenizer, denoising
        self._rows, self._all_rows, self._lengths = rows, rows + -rows % multiple, lengths
        self._seed, self._number, self._lanes = seed, number, min(rows, LANES)

    @contextlib.contextmanager
    def reading(self, own: Sequence[int], shards: int, positions: Positions) -> Iterator[Read]:
        """Starts the lanes of the `own` parts of a batch. The steps must then be read in order."""
        wanted = np.arange(self._all_rows).reshape(shards, -1)[list(own)].ravel()
        lane_of = np.arange(self._rows) * self._lanes // self._rows
        order = int(np.random.default_rng([self._seed, 3, self._number]).integers(2**31))
        with contextlib.ExitStack() as stack:
            lanes = {}
            for lane in np.unique(lane_of[wanted[wanted < self._rows]]).tolist():
                blocks = slice(lane, None, self._lanes)
                windows = Windows(self._corpus, self._tokenizer, self._denoising.text_length, order, blocks)
                position = positions.get(f"{self._number}/{lane}", (0, 0, 0))
                lanes[lane] = stack.enter_context(contextlib.closing(Lane(windows, position)))
            for each in lanes.values():
                each.wait()

            def read(step: int) -> tuple[Batch, Positions]:
                # A lane that two hosts share gives each of them all its rows.
                texts = {row: next(lanes[lane]) for row, lane in enumerate(lane_of.tolist()) if lane in lanes}
                reached = {f"{self._number}/{lane}": each.position for lane, each in lanes.items()}
                return self._batch(step, wanted.tolist(), texts), reached

            yield read

    def _batch(self, step: int, rows: list[int], texts: dict[int, Ids]) -> Batch:
        nothing = np.zeros(0, np.int32)
        pairs = [
            self._denoising(texts[row], np.random.default_rng([self._seed, 4, step, row]))
            if row < self._rows
            else (nothing, nothing)
            for row in rows
        ]
        places, pad = np.arange(len(rows))[:, None], self._tokenizer.specials.pad
        source, target = (
            # One id more, since a host may have only empty rows.
            Ragged(np.concatenate([*side, [pad]]), np.cumsum([0, *map(len, side)])).lay_out(
                places, length, pad
            )
            for side, length in zip(zip(*pairs, strict=True), self._lengths, strict=True)
        )
        return Batch(source, target, row_seeds([self._seed, 5, step], self._all_rows)[rows])  # type: ignore[arg-type]


class MixedBatches:
    """Takes each step's batch from one of several streams, in a fixed order that keeps to their shares."""

    def __init__(self, streams: Sequence[Batches | TextBatches], shares: Sequence[float]) -> None:
        self._streams = streams
        turns = [
            grain.MapDataset.range(_ENDLESS).map(lambda turn, place=place: (place, turn))  # type: ignore[misc]
            for place in range(len(streams))
        ]
        self._turns = grain.MapDataset.mix(turns, shares)

    @contextlib.contextmanager
    def reading(self, own: Sequence[int], shards: int, positions: Positions) -> Iterator[Read]:
        with contextlib.ExitStack() as stack:
            reads = [stack.enter_context(each.reading(own, shards, positions)) for each in self._streams]

            def read(step: int) -> tuple[Batch, Positions]:
                place, turn = self._turns[step]  # type: ignore[misc]
                # Pairs are numbered by their own turns, so that none is skipped.
                return reads[place](turn if isinstance(self._streams[place], Batches) else step)

            yield read
