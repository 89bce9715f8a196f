"""Finds pairs that a model is better off without. Each function takes a stream and marks such pairs."""

import hashlib
import itertools
import re
from collections.abc import Iterable

import numpy as np
import regex
from jaxtyping import Bool

Texts = Iterable[tuple[str, str]]
Marks = Bool[np.ndarray, " pairs"]

# Added to both lengths, so that "No." beside "Pas du tout." is not odd.
_SLACK_CHARACTERS = 10
# A tag that a file itself holds, as in a corpus of both directions that was put together by hand.
_OPENING_TAG = re.compile(r"(<[^\s<>]+>|>>\S+<<|__\w+__|\[\S+\]) ")


def duplicates(pairs: Texts) -> Marks:
    """All but the first of each kind. Only a hash of each pair is held in memory."""
    hashes = np.fromiter((hashlib.sha256(repr(tuple(pair)).encode()).digest() for pair in pairs), "S12")
    marks = np.ones(len(hashes), bool)
    marks[np.unique(hashes, return_index=True)[1]] = False
    return marks


def copies(pairs: Texts) -> Marks:
    return np.fromiter((bool(source) and gist(source) == gist(target) for source, target in pairs), bool)


def odd_ratios(pairs: Texts, times: float) -> Marks:
    """Measured in characters against the corpus's own median, since summaries are meant to be short."""
    lengths = np.fromiter(map(len, itertools.chain.from_iterable(pairs)), np.int32).reshape(-1, 2)
    whole = lengths.all(1)
    ratios = (lengths[:, 1] + _SLACK_CHARACTERS) / (lengths[:, 0] + _SLACK_CHARACTERS)
    ratios /= np.median(ratios[whole]) if whole.any() else 1
    return whole & ((ratios < 1 / times) | (ratios > times))


def overlapping(pairs: Texts, seen: Texts) -> Marks:
    return _among(pairs, {(gist(source), gist(target)) for source, target in seen})


def reversing(pairs: Texts, seen: Texts) -> Marks:
    """Those that are one of `seen` the other way round."""
    gists = {(gist(_untagged(target)), gist(_untagged(source))) for source, target in seen}
    return _among((map(_untagged, pair) for pair in pairs), gists)


def _among(pairs: Iterable[Iterable[str]], gists: set[tuple[str, str]]) -> Marks:
    sources = {source for source, _ in gists}
    found = (
        (first := gist(source)) in sources and (first, gist(target)) in gists for source, target in pairs
    )
    return np.fromiter(found, bool)


def _untagged(text: str) -> str:
    return text[tag.end() :] if (tag := _OPENING_TAG.match(text)) else text


class _WithoutPunctuation(dict[int, int | None]):
    """A table for `str.translate`, which is several times as quick as `regex.sub`."""

    def __missing__(self, code: int) -> int | None:
        return self.setdefault(code, None if regex.match(r"[\p{P}\s]", chr(code)) else code)


_WITHOUT_PUNCTUATION = _WithoutPunctuation()


def gist(text: str) -> str:
    """Texts that differ only in case, spaces and punctuation count as the same."""
    return text.translate(_WITHOUT_PUNCTUATION).casefold() or text
