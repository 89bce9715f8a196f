"""A vocabulary of whole words."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Self

import regex

from s2sjax.data.tokenizers.base import tidy
from s2sjax.data.tokenizers.trained import (
    ADDING,
    NORMALIZING,
    SPECIAL_PIECES,
    TrainedTokenizer,
    longest_first,
)

# Punctuation carries this mark on each side where it touches its neighbour. Words never do, so a
# word is the same token wherever it stands, and the text can be put back together exactly.
GLUE = "￭"
_LETTER = r"[\p{L}\p{M}\p{N}]"
_TOKEN = regex.compile(rf"({_LETTER}+)|\S")
# White space is a token too, like punctuation, unless it is one plain space between two others.
_TOKEN_OR_SPACE = regex.compile(rf"({_LETTER}+)|(?!(?<=\S) \S).", regex.DOTALL)


class WordTokenizer(TrainedTokenizer):
    file_name = "vocabulary.json"
    tab = f"{GLUE}\t{GLUE}"
    remedies = NORMALIZING | {
        "unknown": "a run with a larger tokenizer.vocab_size, or with tokenizer.kind: bpe, lacks fewer, "
        f"and {ADDING}"
    }

    def __init__(self, saved: bytes) -> None:
        """Loads a JSON list of words, or an object that also says which tokens were added."""
        stored = json.loads(saved)
        self._stored = stored if isinstance(stored, dict) else {"words": stored, "whole": [], "tags": []}
        words, whole = self._stored["words"], self._stored["whole"]
        super().__init__(saved, words, {tag: words.index(tag) for tag in self._stored["tags"]})
        self.pattern = _TOKEN_OR_SPACE
        if whole:  # such a token stands as a word does, and does not end inside one
            added = rf"((?:{longest_first(whole)})(?!(?<={_LETTER}){_LETTER})|"
            self.pattern = regex.compile(added + _TOKEN_OR_SPACE.pattern.removeprefix("("), regex.DOTALL)

    @classmethod
    def train(cls, texts: Iterable[str], vocab_size: int, normalize: bool = True) -> "WordTokenizer":
        counts = Counter(word for text in texts for word in _split(tidy(text) if normalize else text))
        words = sorted(counts, key=lambda word: (-counts[word], word))
        if not normalize:
            words = list(dict.fromkeys([cls.tab, *words]))
        return cls(_saved([*SPECIAL_PIECES, *words][:vocab_size]))

    def _extended(self, tokens: Sequence[str], tags: Sequence[str]) -> Self:
        new = {
            "words": [token for token in (*tokens, *tags) if token not in self._ids],
            "whole": [token for token in (*tokens, *tags) if len(_split(token.strip(GLUE))) > 1],
            "tags": tags,
        }
        return type(self)(_saved({key: [*self._stored[key], *new[key]] for key in new}))

    def keeping_white_space(self) -> Self:
        # Punctuation touches such white space, and is then another token.
        marks = dict.fromkeys([*"\t\n\r ", *(piece.strip(GLUE) for piece in self._ids)])
        return self._extended(glued_forms(marks), ())

    def split(self, text: str) -> list[str]:
        return _split(self.prepared(text), self.pattern)

    def join(self, pieces: Sequence[str]) -> str:
        parts, touching = [], True
        for piece in pieces:
            parts += ["" if touching or piece.startswith(GLUE) else " ", piece.strip(GLUE)]
            touching = piece.endswith(GLUE)
        return "".join(parts)

    def lacking(self, text: str, *, target: bool) -> list[str]:
        return [piece.strip(GLUE) for piece in super().lacking(text, target=target)]


def glued_forms(tokens: Iterable[str]) -> list[str]:
    """Lists the forms that each punctuation mark among the tokens takes when it touches a neighbour."""
    marks = [token for token in tokens if len(token) == 1 and not regex.match(_LETTER, token)]
    return [form for mark in marks for form in (GLUE + mark, mark + GLUE, GLUE + mark + GLUE)]


def first_words(text: str, count: int) -> str:
    """Cuts the text after its first `count` words and punctuation marks."""
    beyond = next(itertools.islice(_TOKEN.finditer(text), count, None), None)
    return text[: beyond.start()].rstrip() if beyond else text


def _saved(vocabulary: object) -> bytes:
    return json.dumps(vocabulary, ensure_ascii=False, indent=0).encode()


def _split(text: str, pattern: regex.Pattern[str] = _TOKEN_OR_SPACE) -> list[str]:
    matches, tokens = list(pattern.finditer(text)), []
    for place, match in enumerate(matches):
        if match[1]:
            tokens.append(match[1])
            continue
        left = place > 0 and matches[place - 1].end() == match.start()
        right = place + 1 < len(matches) and matches[place + 1].start() == match.end()
        tokens.append(GLUE * left + match[0] + GLUE * right)
    return tokens
