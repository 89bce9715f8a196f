"""A corpus as token ids."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from s2sjax.data.text_changes import TextChanges
from s2sjax.data.tokenizers.base import Source, Tokenizer
from s2sjax.interface import Tokens


class Ragged(NamedTuple):
    """Sentences laid end to end. Sentence i is `ids[offsets[i]:offsets[i + 1]]`."""

    ids: Int[np.ndarray, " tokens"]
    offsets: Int[np.ndarray, " sentences_and_1"]

    @staticmethod
    def of(sentences: Sequence[Sequence[int]]) -> "Ragged":
        ids = np.fromiter(itertools.chain.from_iterable(sentences), np.int32)
        return Ragged(ids, np.cumsum([0, *map(len, sentences)]))

    @property
    def lengths(self) -> Int[np.ndarray, " sentences"]:
        return np.diff(self.offsets)

    def lay_out(self, rows: Int[np.ndarray, "batch places"], length: int, pad: int) -> Tokens:
        """Packs into each row the sentences that `rows` names for it. -1 names none."""
        starts = self.offsets[rows]
        lengths = np.where(rows >= 0, self.offsets[rows + 1] - starts, 0)
        ends, columns = lengths.cumsum(1), np.arange(length)
        real = columns < ends[:, -1:]
        place = np.where(real, (ends[:, None] <= columns[:, None]).sum(-1), 0)
        index = np.take_along_axis(starts - (ends - lengths), place, axis=1) + columns
        ids = np.where(real, self.ids[np.where(real, index, 0)].astype(np.int32), pad)
        return Tokens(ids.astype(np.int32), (real * (place + 1)).astype(np.int32))  # type: ignore[arg-type]


class EncodedCorpus(NamedTuple):
    sources: Ragged
    targets: Ragged


def encode_pairs(
    pairs: Sequence[tuple[str, str]], tokenizer: Tokenizer, *, copying: bool, prefix: str = ""
) -> tuple[EncodedCorpus, TextChanges]:
    sources = tokenizer.encode_sources([prefix + source for source, _ in pairs])
    targets = tokenizer.encode_targets([target for _, target in pairs], sources if copying else None)
    changes = TextChanges()
    for (source_text, target_text), source, ids in zip(pairs, sources, targets, strict=True):
        changes.check(tokenizer, prefix + source_text, source, copying=copying)
        changes.check(tokenizer, target_text, Source(ids, source.own_words), target=True, copying=copying)
    return EncodedCorpus(Ragged.of([source.ids for source in sources]), Ragged.of(targets)), changes


def padded(sentences: Sequence[Sequence[int]], batch: int, length: int, pad: int) -> Tokens:
    """Lays out one sentence a row, and then empty rows up to `batch`."""
    rows = np.where(np.arange(batch) < len(sentences), np.arange(batch), -1)
    return Ragged.of(sentences).lay_out(rows[:, None], length, pad)
