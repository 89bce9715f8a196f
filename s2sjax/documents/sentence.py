"""A sentence as the model reads it: with no tag, and a letter in place of all that it must not change."""

import html
import itertools
import string
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from s2sjax.documents.alignments import JOINING, WORD
from s2sjax.documents.markup import Piece, masked
from s2sjax.documents.spelling import Spelling, shouted
from s2sjax.documents.tags import tag_tree


class SourceWord(NamedTuple):
    before: str  # white space
    text: str  # as the source has it
    read: str  # what the model reads in its place, which may be nothing
    kind: str = "word"  # or that of its piece, or "aligned term"
    term: str = ""  # what a glossary makes of it
    is_shouted: bool = False  # whether it lost its capitals, which its translation then gets

    @property
    def written(self) -> str:
        """What an output has for it, if it is carried past the model."""
        return self.term or self.text


class Sentence:
    """A sentence's words and the tree of its tags. `read` is the text that the model gets.

    With `respell`, words in capitals and those that the vocabulary lacks are read in a plainer spelling.
    """

    def __init__(self, text: str, pieces: Sequence[Piece], spelling: Spelling, *, respell: bool) -> None:
        self.text, self.words = text, list[SourceWord]()
        prose = masked(text, pieces, "")
        taken = {word for _, word in WORD.findall(prose)}
        stand_ins = (letters for letters in _stand_ins() if letters not in taken)
        loud = {place for span in shouted(prose) for place in range(*span)} if respell else set()
        tags, before, cursor = [], "", 0
        for piece in [*pieces, None]:
            stop = piece.start if piece else len(text)
            for match in WORD.finditer(text, cursor, stop):
                word, is_shouted = match[2], match.start(2) in loud and match[2].isupper()
                read = self._in_sentence_case(word) if is_shouted else word
                read = spelling.respelt(read) if respell else read
                self.words.append(SourceWord(before or match[1], word, read, is_shouted=is_shouted))
                before, cursor = "", match.end()
            before = before or text[cursor:stop]
            if piece and piece.is_tag:
                tags.append((len(self.words), piece))
            elif piece:
                word = _carried(text[piece.start : piece.end], piece, stand_ins, spelling)
                self.words.append(word._replace(before=before, is_shouted=piece.start in loud))
                before = ""
            cursor = piece.end if piece else stop
        self.tree, self.read = tag_tree(tags, len(self.words)), _as_read(self.words)

    def _in_sentence_case(self, word: str) -> str:
        has_begun = any(earlier.read[:1].isalpha() for earlier in reversed(self.words))
        return word.lower() if has_begun and word != "I" else word.capitalize()

    @property
    def copied(self) -> str:
        """The sentence as it is, but for its terms."""
        text = self.text
        for word in self.words:
            text = text.replace(word.text, word.term, 1) if word.term else text
        return text

    @property
    def has_words(self) -> bool:
        """Whether there is any letter for the model to translate."""
        read = (word.read for word in self.words if word.kind in ("word", "term", "aligned term"))
        return any(map(str.isalpha, "".join(read)))

    @property
    def is_shouted(self) -> bool:
        """Whether all its letters are capitals."""
        lettered = [word.is_shouted for word in self.words if word.kind == "word" and word.text.isalpha()]
        return bool(lettered) and all(lettered)


def _carried(text: str, piece: Piece, stand_ins: Iterator[str], spelling: Spelling) -> SourceWord:
    """A piece that is no tag, as one word."""
    if piece.kind == "term":
        return SourceWord("", text, piece.name, "term", piece.name)
    if piece.kind == "aligned term":
        return SourceWord("", text, text.lower() if text.isupper() else text, piece.kind, piece.name)
    read = piece.name if piece.kind == "entity" else next(stand_ins)
    if piece.kind == "entity" and not spelling.can_read(read) and spelling.can_read(text):
        read = text  # the model was trained on escaped text
    legible = read.isprintable() and not read.isspace() and spelling.can_copy(read)
    return SourceWord("", text, read * legible, piece.kind, piece.name * (piece.kind == "placeholder"))


def _stand_ins() -> Iterator[str]:
    yield from "XYZ"
    for size in itertools.count(1):
        yield from ("X" + "".join(rest) for rest in itertools.product(string.ascii_uppercase, repeat=size))


def _as_read(words: Sequence[SourceWord]) -> str:
    """Joins what the model reads. A stand-in is a word of its own, and what is not read still parts words."""
    text, space, apart = "", "", False
    for before, spelt, read, kind, *_ in words:
        is_placeholder, space = kind in ("address", "placeholder"), space or before
        if not read:
            is_invisible = kind == "entity" and unicodedata.category(html.unescape(spelt)[0]) == "Cf"
            apart, space = apart or is_placeholder, space or " " * (kind == "entity" and not is_invisible)
            continue
        if (apart or is_placeholder) and JOINING.match(text[-1:]) and JOINING.match(read):
            space = space or " "
        text, space, apart = text + space + read, "", is_placeholder
    return text.strip()
