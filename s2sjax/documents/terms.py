"""Finds a glossary's terms in a text."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import regex

from s2sjax.data.tokenizers.base import tidy
from s2sjax.errors import UserError
from s2sjax.inference.phrases import SPACED_LETTER

_WORD = regex.compile(rf"{SPACED_LETTER}+|(?!\s)\X")


class Glossary:
    """Holds terms in a tree of their words, so that finding them takes no longer when there are many."""

    def __init__(self, terms: Iterable[tuple[str, str]]) -> None:
        self._tree: dict[Any, Any] = {}  # by folded word; under None, the terms that end here, as written
        for source, target in terms:
            if not source.strip() or not target.strip():
                raise UserError(f"the glossary has a blank term, in {source!r}: {target!r}")
            node, words = self._tree, tuple(map(_plain, _WORD.findall(source)))
            for word in words:
                node = node.setdefault(word.casefold(), {})
            if node.setdefault(None, {}).setdefault(words, tidy(target)) != tidy(target):
                raise UserError(f"the glossary has two translations of {source!r}")

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Each source term's start, end and target term. From the left, the longest term wins."""
        matches = list(_WORD.finditer(text))
        words, start = tuple(_plain(match[0]) for match in matches), 0
        # In a text that is all capitals, case tells nothing.
        fits = (lambda term, span: True) if text.isupper() and len(words) > 2 else _fits
        while start < len(words):
            node, longest, after = self._tree, None, start + 1
            for end in range(start + 1, len(words) + 1):
                if not (node := node.get(words[end - 1].casefold(), {})):
                    break
                terms, span = node.get(None, {}), words[start:end]
                if target := terms.get(span) or next((terms[t] for t in terms if fits(t, span)), None):
                    longest, after = target, end
            if longest:
                yield matches[start].start(), matches[after - 1].end(), longest
            start = after


def glossary_of(terms: Mapping[str, str]) -> Glossary:
    """Builds the glossary of these terms, or reuses it."""
    return _glossary(tuple(terms.items()))


_glossary = functools.lru_cache(maxsize=4)(Glossary)


def _plain(word: str) -> str:
    return tidy(word).replace("’", "'")


def _fits(term: Sequence[str], words: Sequence[str]) -> bool:
    """Whether words spell a term. One in small letters stands for any case, and any other only for itself."""
    return all(own == word or own == own.lower() for own, word in zip(term, words, strict=True))
