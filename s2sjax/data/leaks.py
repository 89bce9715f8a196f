"""Finds training pairs that give held-out pairs away, by comparing 64-bit hashes of their texts."""

import hashlib
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import UInt64

from s2sjax.data.filters import Marks, Texts, gist

Hashes = UInt64[np.ndarray, " texts"]

NO_HASHES: Hashes = np.zeros(0, np.uint64)

# A tag that a file itself holds, as in a corpus of both directions that was put together by hand.
_OPENING_TAG = re.compile(r"(<[^\s<>]+>|>>\S+<<|__\w+__|\[\S+\]) ")
_SHORT_WORDS, _SHORT_BYTES = 3, 24
_MOST_SOURCES = 5  # that a longer target may have in one corpus without being a stock answer


def without_tag(text: str) -> str:
    return text[tag.end() :] if (tag := _OPENING_TAG.match(text)) else text


def identity(text: str) -> str:
    """Reduces a text to what it shares with any text that would give it away."""
    return gist(without_tag(text))


class Hashed(NamedTuple):
    """Pairs as hashes. Run folders store them, and hold-outs follow their order, so they must not change."""

    sources: Hashes
    targets: Hashes
    short_sources: Marks
    short_targets: Marks

    @classmethod
    def of(cls, pairs: Texts, key: Callable[[str], str] = identity) -> Self:
        def record(text: str) -> bytes:
            bare = key(text).encode()
            short = len(bare) <= _SHORT_BYTES and len(text.split()) <= _SHORT_WORDS
            return hashlib.sha256(bare).digest()[:8] + (b"\1" if short else b"\0")

        records = np.fromiter((record(source) + record(target) for source, target in pairs), "S18")
        columns = records.view(">u8, ?, >u8, ?")
        sources, short_sources, targets, short_targets = (columns[f"f{field}"] for field in range(4))
        return cls(
            sources.astype(np.uint64), targets.astype(np.uint64), short_sources.copy(), short_targets.copy()
        )

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def turned(self) -> "Hashed":
        return Hashed(self.targets, self.sources, self.short_targets, self.short_sources)

    def chosen(self, marks: Marks) -> "Hashed":
        return Hashed(*(column[marks] for column in self))

    def texts(self) -> Hashes:
        return distinct(np.concatenate([self.sources, self.targets]))

    def pairs(self) -> Hashes:
        """Combines each pair's hashes into one, which depends on its direction."""
        return self.sources * np.uint64(0x9E3779B97F4A7C15) + self.targets


class Seen(NamedTuple):
    """The texts, on either side, that a run's model has been trained on."""

    before: Hashes = NO_HASHES  # in the runs that it continues
    own: Hashes = NO_HASHES

    def texts(self) -> Hashes:
        return distinct(np.concatenate(self))


def distinct(hashes: Hashes) -> Hashes:
    """Sorts them and drops repeats. `np.unique` would build a hash table several times their size."""
    hashes = np.sort(hashes)
    return np.concatenate([hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]]])


def among(hashes: Hashes, others: Hashes) -> Marks:
    """Marks the hashes that `others` has, as `np.isin` does but without sorting both."""
    if not len(others := np.sort(others)):
        return np.zeros(len(hashes), bool)
    return others.take(others.searchsorted(hashes), mode="clip") == hashes


def same_pairs(pairs: Hashed, others: Hashed) -> Marks:
    return among(pairs.pairs(), others.pairs())


def stock_answers(parts: Sequence[Hashed], *, one_language: bool) -> Hashes:
    """Finds the targets that answer many sources of one corpus, as a class's label or "Yes." does.

    A model must learn these from other sources, so they give nothing away. A short target needs two
    sources, or just one where no other corpus can have it in another language's pair.
    """
    found = []
    for part in parts:
        part = part.chosen(np.unique(part.pairs(), return_index=True)[1])
        targets, first, sources = np.unique(part.targets, return_index=True, return_counts=True)
        most = np.where(part.short_targets[first], 0 if one_language else 1, _MOST_SOURCES)
        found.append(targets[sources > most])
    return np.concatenate(found)


def sharing_a_text(pairs: Hashed, held: Hashed, stock: Hashes) -> Marks:
    """Marks the pairs with a held-out source, or on either side with any held-out text but a stock answer."""
    texts = (texts := held.texts())[~among(texts, stock)]
    return among(pairs.sources, np.concatenate([held.sources, texts])) | among(pairs.targets, texts)


def already_seen(pairs: Hashed, seen: Hashes, stock: Hashes) -> Marks:
    """Marks the pairs whose source a model has been trained on, or whose target if it is no stock answer."""
    return among(pairs.sources, seen) | (among(pairs.targets, seen) & ~among(pairs.targets, stock))
