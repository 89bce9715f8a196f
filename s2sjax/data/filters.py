"""Marks the training pairs to leave out: duplicates, copies, odd lengths, and leaks of held-out pairs.

Corpora are streamed, so texts are compared by their 64-bit hashes.
"""

import hashlib
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np
import regex
from jaxtyping import Bool, UInt64

Texts = Iterable[tuple[str, str]]
Marks = Bool[np.ndarray, " pairs"]
Hashes = UInt64[np.ndarray, " texts"]

NO_HASHES: Hashes = np.zeros(0, np.uint64)

# Added to both lengths, so that "No." beside "Pas du tout." is not odd.
_SLACK_CHARACTERS = 10
# A tag that a file itself holds, as in a corpus of both directions that was put together by hand.
_OPENING_TAG = re.compile(r"(<[^\s<>]+>|>>\S+<<|__\w+__|\[\S+\]) ")
_SHORT_WORDS, _SHORT_BYTES = 3, 24
_MOST_SOURCES = 5  # that a longer target may have in one corpus without being a stock answer


def duplicates(pairs: Texts) -> Marks:
    """Marks each pair that repeats an earlier one. Only a hash of each is held in memory."""
    hashes = np.fromiter((hashlib.sha256(repr(tuple(pair)).encode()).digest() for pair in pairs), "S12")
    marks = np.ones(len(hashes), bool)
    marks[np.unique(hashes, return_index=True)[1]] = False
    return marks


def copies(pairs: Texts, key: Callable[[str], str]) -> Marks:
    return np.fromiter((bool(source) and key(source) == key(target) for source, target in pairs), bool)


def odd_ratios(pairs: Texts, times: float) -> Marks:
    """Marks the length ratios that are `times` off the corpus's own median, which is low for summaries."""
    lengths = np.fromiter(map(len, itertools.chain.from_iterable(pairs)), np.int32).reshape(-1, 2)
    whole = lengths.all(1)
    ratios = (lengths[:, 1] + _SLACK_CHARACTERS) / (lengths[:, 0] + _SLACK_CHARACTERS)
    ratios /= np.median(ratios[whole]) if whole.any() else 1
    return whole & ((ratios < 1 / times) | (ratios > times))


class _Without(dict[int, int | None]):
    """A table for `str.translate` that deletes a class of characters, which is faster than `regex.sub`."""

    def __init__(self, pattern: str) -> None:
        self._pattern = regex.compile(pattern)

    def __missing__(self, code: int) -> int | None:
        return self.setdefault(code, None if self._pattern.match(chr(code)) else code)


_WITHOUT_PUNCTUATION = _Without(r"[\p{P}\s]")
_ONLY_WORDS = _Without(r"[\p{P}\s\p{Default_Ignorable_Code_Point}]")
_ASCII_NON_WORDS = bytes(code for code in range(128) if _ONLY_WORDS[code] is None)


def gist(text: str) -> str:
    """Removes case, spaces, punctuation, invisible characters and Unicode's variants, to compare texts."""
    plain = unicodedata.normalize("NFKC", text)
    # Deleting bytes is several times as fast again, and leaves nothing to do in most texts.
    bare = plain.encode().translate(None, _ASCII_NON_WORDS).decode()
    return (bare if bare.isalnum() else bare.translate(_ONLY_WORDS)).casefold() or plain


def legacy_gist(text: str) -> str:
    """Removes case, spaces and punctuation alone. Older runs split their corpora by this."""
    return text.translate(_WITHOUT_PUNCTUATION).casefold() or text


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
