"""What one line asks of its output: the glossary's terms that it holds, and a prefix of its own."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, Self

import numpy as np
import regex

from s2sjax.data.glossary import read_glossary
from s2sjax.data.text import TextFile
from s2sjax.data.tokenizers.base import Tokenizer, tidy
from s2sjax.errors import UserError

# In these scripts a word need not end at a space, so a term may start and end at any character.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_LETTER = rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}--\p{{Hangul}}]"
_WORD = regex.compile(rf"{_LETTER}+|\S")
_MOST_NAMED = 10

Ids = tuple[int, ...]


class Line(str):
    """A source with the text that its output starts with. Being a string, it goes wherever one does."""

    target_prefix: str

    def __new__(cls, text: str, target_prefix: str = "") -> Self:
        line = super().__new__(cls, text)
        line.target_prefix = target_prefix
        return line


def with_prefixes(texts: Iterable[str], prefixes: Iterable[str]) -> Iterable[str]:
    """A list for a list or a file, and a stream for a stream."""

    def lines() -> Iterator[str]:
        for number, (text, prefix) in enumerate(itertools.zip_longest(texts, prefixes), 1):
            if text is None or prefix is None:
                ended = "sources" if text is None else "target prefixes"
                raise UserError(
                    f"each source needs one target prefix, but the {ended} end after {number - 1:,}"
                )
            if prefix.strip() and not text.strip():
                raise UserError(f"line {number:,} is blank, but has the target prefix {prefix!r}")
            yield Line(text, prefix)

    return list(lines()) if isinstance(texts, Sized | TextFile) else lines()


class Glossary:
    """Finds terms by a tree of their words, in a time that does not depend on how many there are."""

    def __init__(self, tokenizer: Tokenizer, terms: Iterable[tuple[str, str]]) -> None:
        self.joining = _joining(tokenizer)
        self._tree: dict[Any, Any] = {}  # by folded word; under None, the terms that end here, as written
        unspelt = []
        for source, target in terms:
            if not source.strip() or not target.strip():
                raise UserError(f"the glossary has a blank term, in {source!r}: {target!r}")
            node, words = self._tree, _words(source)
            for word in words:
                node = node.setdefault(word.casefold(), {})
            ids = _mid_sentence(tokenizer, target := tidy(target))
            if tokenizer.specials.unknown in ids or tidy(tokenizer.decode(ids)) != target:
                unspelt.append(repr(target))
            if node.setdefault(None, {}).setdefault(words, ids) != ids:
                raise UserError(f"the glossary has two translations of {source!r}")
        if unspelt:
            more = f" and {len(unspelt) - _MOST_NAMED:,} more" * (len(unspelt) > _MOST_NAMED)
            named = ", ".join(unspelt[:_MOST_NAMED]) + more
            raise UserError(f"the glossary's {named} cannot be spelt in this model's vocabulary")

    def find(self, text: str) -> list[Ids]:
        """The target of each source term in the text. From the left, the longest term wins."""
        words, found, start = _words(text), [], 0
        while start < len(words):
            node, longest, after = self._tree, None, start + 1
            for end in range(start + 1, len(words) + 1):
                if not (node := node.get(words[end - 1].casefold(), {})):
                    break
                terms, span = node.get(None, {}), words[start:end]
                if ids := terms.get(span) or next((terms[t] for t in terms if _fits(t, span)), None):
                    longest, after = ids, end
            found += [longest] if longest else []
            start = after
        return found


def glossary_for(tokenizer: Tokenizer, terms: str | Mapping[str, str]) -> Glossary:
    """A file is read for each call, so that a change to it counts. Its terms are spelt only once."""
    return _glossary(tokenizer, tuple((read_glossary(terms) if isinstance(terms, str) else terms).items()))


_glossary = functools.lru_cache(maxsize=4)(Glossary)


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(tidy(text).replace("’", "'")))


def _fits(term: Sequence[str], words: Sequence[str]) -> bool:
    """A word in small letters stands for any case, and one with capitals only for itself."""
    return all(own == word or own == own.lower() for own, word in zip(term, words, strict=True))


def spelt(tokenizer: Tokenizer, text: str, *, mid_sentence: bool = False) -> Ids:
    ids = _mid_sentence(tokenizer, text) if mid_sentence else tuple(tokenizer.encode_phrase(text))
    if tokenizer.specials.unknown in ids:
        raise UserError(f"{text!r} cannot be spelt in this model's vocabulary")
    return ids


def _mid_sentence(tokenizer: Tokenizer, phrase: str) -> Ids:
    """With a space before it, unless its script has none."""
    spaced = tokenizer.encode_phrase(" " + phrase)
    if regex.match(_UNSPACED, phrase) and tokenizer.specials.unknown not in spaced:
        before, both = tokenizer.encode_phrase("0"), tokenizer.encode_phrase("0" + phrase)
        if both[: len(before)] == before:
            return tuple(both[len(before) :] or spaced)
    return tuple(spaced)


@functools.lru_cache(maxsize=4)
def _joining(tokenizer: Tokenizer) -> np.ndarray:
    """Which tokens make the word before them a longer one. Each vocabulary marks that in its own way."""
    word, letter = tokenizer.encode_phrase("a"), regex.compile(_LETTER)
    length = len(tokenizer.spell(word))
    texts = (tokenizer.spell([*word, token]) for token in range(tokenizer.vocab_size))
    return np.array([bool(letter.match(text, length)) for text in texts])
