"""Finds pairs that a model is better off without. Each function takes a stream and marks such pairs."""

import hashlib
import itertools
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np
import regex
from jaxtyping import Bool

Texts = Iterable[tuple[str, str]]
Marks = Bool[np.ndarray, " pairs"]

# Added to both lengths, so that "No." beside "Pas du tout." is not odd.
_SLACK_CHARACTERS = 10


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
