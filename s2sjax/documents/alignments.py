"""From tokens to words: which source word each word of an output stands for, and how sure the model was."""

import difflib
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import regex
from jaxtyping import Bool, Float

from s2sjax.documents.numbers import NUMBER
from s2sjax.inference.results import Output, Result
from s2sjax.inference.task import UNKNOWN, Task

# A letter of a script that has spaces, or of katakana, whose runs are words.
LETTER = r"[[\p{L}\p{M}\p{Join_Control}]--[\p{Han}\p{Hiragana}]]"
WORD = regex.compile(rf"(\s*+)({UNKNOWN}|{NUMBER}\p{{N}}*|\p{{N}}+|{LETTER}+|\X)", regex.V1)
JOINING = regex.compile(rf"{LETTER}|\p{{N}}", regex.V1)  # two of these side by side are in one word
_SPACE = regex.compile(r"\s+")
_SAME_SPELLING = 4.0  # how much likelier it makes a link


class Word(NamedTuple):
    before: str  # white space
    text: str
    confidence: float
    weights: Float[np.ndarray, " source_words"]  # they sum to 1

    @property
    def link(self) -> int:
        """The source word that it stands for."""
        return int(self.weights.argmax())


def split_words(text: str) -> list[str]:
    return [word for _, word in WORD.findall(text)]


def aligned_words(task: Task, result: Result, output: Output, source_words: Sequence[str]) -> list[Word]:
    """The words of an inspected output, each with its alignment to the source's.

    `source_words` spell the end of the input. Whatever the model read before them, such as its prefix, is
    no word. A source word that is empty was not read, and nothing is aligned to it.
    """
    source, line, seen = result.source, result.input.text, output.inspected
    assert seen is not None
    tokenizer, found = task.bundle.tokenizer, WORD.findall(output.text)
    words = [word for _, word in found]
    pad, _, start, end = tokenizer.specials
    frame = {pad, start, end, *tokenizer.encode_sources([""])[0].ids, *tokenizer.encode_targets([""])[0]}
    spell = partial(tokenizer.spell, own_words=source.own_words)
    read = _overlaps(source.ids, spell, task.prefixed(line), source_words, frame)
    spell = partial(task.text, source=source, fills=output.fills)
    written = _overlaps(output.ids, spell, output.text, words, frame | {task.bundle.first_token})

    # Where attention says nothing, words keep their order (Dyer et al. 2013).
    places = [(np.arange(len(side)) + 0.5) / len(side) for side in (words, source_words)]
    weights = 1e-4 * np.exp(-8 * abs(np.subtract.outer(*places))) * [bool(word) for word in source_words]

    def by_word(attention: np.ndarray) -> np.ndarray:
        return _normalised(written.T @ _normalised(attention @ _normalised(read)))

    if seen.attention is not None:
        weights += (last := by_word(seen.attention))
    if (first := seen.first_attention) is not None:
        # In many Transformers the first layer aligns best, but to the token that was just written (Chen et
        # al. 2020, "Accurate word alignment induction"). The last layer tells whether this is one of them.
        views = by_word(first), by_word(np.pad(first[1:], ((0, 1), (0, 0))))
        weights += max(views, key=lambda view: (view * last).sum())
    weights /= np.sqrt(weights.sum(0) + 1e-3)  # since a few words draw attention from everywhere
    spellings = [np.array([word.casefold() for word in side], object) for side in (words, source_words)]
    weights = _normalised(np.where(np.equal.outer(*spellings), _SAME_SPELLING, 1) * weights)
    confidences = np.exp(seen.log_probs @ written).tolist()
    return [Word(*each, *rest) for each, *rest in zip(found, confidences, weights, strict=True)]


def _overlaps(
    ids: Sequence[int],
    spell: Callable[[Sequence[int]], str],
    text: str,
    words: Sequence[str],
    frame: Collection[int | None],
) -> Bool[np.ndarray, "tokens words"]:
    """Which tokens spell a part of which words. It asks a tokenizer only to spell, and so suits them all.

    Places count the characters that are no white space. A token that adds none, such as a lone space or
    the first byte of a letter, belongs to the next.
    """
    spelt, text = _SPACE.sub("", spell(ids)), _SPACE.sub("", text)
    lengths = [len(_SPACE.sub("", spell(ids[:count])).rstrip("\ufffd")) for count in range(len(ids) + 1)]
    edges = np.maximum.accumulate(lengths)
    starts, ends = edges[:-1] + 0.01, np.maximum(edges[1:], edges[:-1] + 1) - 0.01
    if not text.startswith(spelt):  # the tokenizer rewrote something, or lacks it
        blocks = difflib.SequenceMatcher(None, spelt, text, autojunk=False).get_matching_blocks()
        same = np.array([(0, 0), *((i + step, j + step) for i, j, size in blocks for step in (0, size))])
        starts, ends = np.interp(starts, *same.T), np.interp(ends, *same.T)
    sizes = np.array([len(_SPACE.sub("", word)) for word in words])
    word_ends = len(text) - sizes.sum() + sizes.cumsum()
    spells = np.array([i not in frame for i in ids])[:, None] & (sizes > 0)
    return spells & (starts[:, None] < word_ends) & (ends[:, None] > word_ends - sizes)


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(rows.sum(1, keepdims=True), 1e-30)
