"""What a model can read and copy, and how it is given the rest."""

import functools
import unicodedata
from collections.abc import Iterator, Sequence

import regex

from s2sjax.documents.alignments import JOINING, WORD, aligned_words, split_words
from s2sjax.documents.markup import Piece
from s2sjax.inference.generator import Generator
from s2sjax.inference.inspection import inspected
from s2sjax.inference.results import Input, Output, Result
from s2sjax.inference.task import Task

# Emoji, which models drop even where they can spell them, and what NFKC flattens, such as ½ and ⁶.
_FRAGILE = regex.compile(
    r"[\p{Extended_Pictographic}\p{Regional_Indicator}\N{COMBINING ENCLOSING KEYCAP}"
    r"\p{dt=super}\p{dt=sub}\p{dt=fraction}\p{dt=circle}\p{dt=font}\p{dt=square}]"
)
_SIGN = regex.compile(r"[\p{S}%#@§‰]")
# The model reads the plain mark, and the source's own replaces it in the output.
_PLAIN_MARKS = {
    **dict.fromkeys("“”„‟«»‘’‚‹›", '"'),
    **dict.fromkeys("−–—―‐‑‒", "-"),
    "…": "...",
}
# What a model that cannot copy garbles: a signed number, or three digits or more, as in 10:30 and 1990s.
_FIGURE = regex.compile(
    r"(?<![\w.,:])(?:[-+]\d|\d(?:[.,:]?\d|\s(?=\d{3}\b)\d){2})(?:[.,:]?\d|\s\d{3}\b)*+\p{Latin}*+"
)
_MINUS = regex.compile(r"(?<!\w)−\d")
_APOSTROPHES = "’‘ʼ´′"
_CAPITALS = regex.compile(r"(?<![\p{L}\p{N}])\p{Lu}[\p{Lu}\p{M}]*+(?![\p{L}\p{N}])")
_SHOUTING = regex.compile(rf"{_CAPITALS.pattern}(?:[ ,:'’-]++{_CAPITALS.pattern})*+")
_LONGEST_ACRONYM = 3
_LIKELY = 0.2  # for a copy of a letter; models that do not copy give it far less


class Spelling:
    """Tells what one model can read and copy."""

    def __init__(self, generator: Generator, task: Task) -> None:
        self._generator, self._task = generator, task
        self._tokenizer, self._pointer = task.bundle.tokenizer, task.bundle.copies
        self.can_read = functools.lru_cache(maxsize=1 << 16)(self._can_read)

    @functools.cached_property
    def copies(self) -> bool:
        """Whether the model copies a letter. A small one makes it some word, and does better with a gap."""
        if self._pointer:
            return True
        task, text = self._task, "X, Y, Z"
        [source], [ids] = task.encode([text]), self._tokenizer.encode_targets([text])
        result = Result(Input(text, align=True), source, [Output(text, ids, 0, 0, True)])
        [result] = inspected(self._generator.engine(task), [result])
        words = aligned_words(task, result, result.outputs[0], split_words(text))
        return any(word.confidence > _LIKELY for word in words if word.text.isalpha())

    def can_copy(self, text: str) -> bool:
        """Whether it is of use to show the model this text, in the hope of finding it in the output."""
        if self._pointer:
            return True
        is_spelt = self.can_read(text) and not self._tokenizer.lacking(text, target=True)
        return is_spelt and (not (text.isascii() and text.isalpha()) or self.copies)

    def respelt(self, word: str) -> str:
        """The word, or else a spelling that the model can read and that means the same."""
        others = (word.lower(), "'" if word in _APOSTROPHES else word, unicodedata.normalize("NFC", word))
        return word if self.can_read(word) else next(filter(self.can_read, others), word)

    def is_plain(self, text: str) -> bool:
        """Whether the model can be given this text as it is."""
        doubtful = _SIGN.search(text) or _FIGURE.search(text)
        is_spelt = all(map(self.can_read, text.split(" ")))  # by words, which come again
        return is_spelt and not _FRAGILE.search(text) and (not doubtful or self.copies)

    def kept(self, text: str) -> list[Piece]:
        """The stretches that must be carried past the model. Those that are neighbours make one piece."""
        words, pieces = list(WORD.finditer(text)), list[Piece]()
        figures = dict(match.span() for match in _FIGURE.finditer(text) if not self.copies)
        for place, match in enumerate(words):
            word, (start, end) = match[2], match.span(2)
            is_mark = word in _PLAIN_MARKS and not (_is_apostrophe(text, start) or _MINUS.match(text, start))
            if pieces and end <= pieces[-1].end:
                continue
            if is_mark and not self.can_read(word):
                pieces.append(Piece(start, end, "entity", _PLAIN_MARKS[word]))
            elif start in figures or self._is_kept(word):
                first, last = _whole_word(words, place)
                if pieces and pieces[-1].kind == "placeholder" and not text[pieces[-1].end : first].strip():
                    first = min(first, pieces.pop().start)
                pieces.append(Piece(first, max(last, figures.get(start, 0)), "placeholder"))
        return pieces

    def _is_kept(self, word: str) -> bool:
        if _FRAGILE.search(word) or not self.can_read(self.respelt(word)):
            return True
        return bool(_SIGN.match(word)) and not self.copies

    def _can_read(self, text: str) -> bool:
        return not self._tokenizer.lacking(text, target=False)


def shouted(text: str) -> Iterator[tuple[int, int]]:
    """The stretches that are in capitals for emphasis, as far as they can be told from acronyms."""
    if sum(map(str.isupper, text)) > 10 * sum(map(str.islower, text)):
        if max(map(len, _CAPITALS.findall(text)), default=0) > _LONGEST_ACRONYM or _is_phrase(text):
            yield 0, len(text)
        return
    yield from (match.span() for match in _SHOUTING.finditer(text) if _is_phrase(match[0]))


def _is_phrase(capitals: str) -> bool:
    """Whether words follow each other with only spaces between them, unlike a list of acronyms."""
    runs = (regex.findall(r"\p{Lu}{2,}", run) for run in regex.split(r"[,/-]", capitals))
    return any(len(words) > 2 or (len(words) == 2 and not _may_be_acronyms(words)) for words in runs)


def _may_be_acronyms(words: Sequence[str]) -> bool:
    return all(len(word) <= _LONGEST_ACRONYM + 1 and word != "NOT" for word in words)


def _is_apostrophe(text: str, place: int) -> bool:
    """Whether a mark stands in a word, or ends one with no quotation open, as after a plural."""
    if text[place] not in _APOSTROPHES or not text[place - 1 : place].isalpha():
        return False
    return text[place + 1 : place + 2].isalpha() or "‘" not in text[max(0, place - 200) : place]


def _whole_word(words: Sequence[regex.Match[str]], place: int) -> tuple[int, int]:
    """A word's span, with what belongs to it: the 50 and the m of "50 m²", or the number after a sign."""

    def belong(left: regex.Match[str], right: regex.Match[str]) -> bool:
        is_one_word = JOINING.match(left[2]) and JOINING.match(right[2])
        return not right[1] and bool(
            is_one_word
            or (_SIGN.match(left[2]) and right[2][0].isdigit())
            or (left[2][0].isdigit() and _SIGN.match(right[2]))
        )

    first = place - (place > 0 and belong(words[place - 1], words[place]))
    last = place + (place + 1 < len(words) and belong(words[place], words[place + 1]))
    if 0 < first < place and words[place][2] in "²³" and words[first - 1][2][0].isdigit():
        first -= 1
    return words[first].start(2), words[last].end()
