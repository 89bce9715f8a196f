"""A vocabulary of whole words."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Sequence

import regex

from s2sjax.data.tokenizers.base import tidy
from s2sjax.data.tokenizers.trained import SPECIAL_PIECES, TrainedTokenizer

# Punctuation carries this mark on each side where it touches its neighbour. Words never do, so a
# word is the same token wherever it stands, and the text can be put back together exactly.
_GLUE = "￭"
_TOKEN = regex.compile(r"([\p{L}\p{M}\p{N}]+)|\S")


class WordTokenizer(TrainedTokenizer):
    file_name = "vocabulary.json"

    def __init__(self, saved: bytes) -> None:
        super().__init__(saved, json.loads(saved))

    @classmethod
    def train(cls, texts: Iterable[str], vocab_size: int) -> "WordTokenizer":
        counts = Counter(word for text in texts for word in _split(text))
        words = sorted(counts, key=lambda word: (-counts[word], word))
        return cls(json.dumps([*SPECIAL_PIECES, *words][:vocab_size], ensure_ascii=False, indent=0).encode())

    def split(self, texts: Sequence[str]) -> list[list[str]]:
        return [_split(text) for text in texts]

    def join(self, pieces: Sequence[str]) -> str:
        return regex.sub(f" ?{_GLUE} ?", "", " ".join(pieces))


def first_words(text: str, count: int) -> str:
    """The text as far as its first `count` words and punctuation marks."""
    beyond = next(itertools.islice(_TOKEN.finditer(text), count, None), None)
    return text[: beyond.start()].rstrip() if beyond else text


def _split(text: str) -> list[str]:
    tokens = []
    for chunk in tidy(text).split():
        for match in _TOKEN.finditer(chunk):
            left, right = _GLUE * (match.start() > 0), _GLUE * (match.end() < len(chunk))
            tokens.append(match[1] or left + match[0] + right)
    return tokens
