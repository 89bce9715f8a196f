"""What every tokenizer offers, and the extended vocabulary that lets a model copy unknown words."""

import abc
import unicodedata
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from s2sjax.interface import Specials

SPECIALS = Specials(pad=0, unknown=1, start=2, end=3)
SPECIAL_PIECES = ("<pad>", "<unk>", "<s>", "</s>")


class Source(NamedTuple):
    """An encoded source. The id `vocab_size + i` stands for `own_words[i]`."""

    ids: list[int]
    own_words: tuple[str, ...] = ()


def tidy(text: str) -> str:
    """One spelling for accents and for white space, so that text that looks the same is the same."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class Tokenizer(abc.ABC):
    """One vocabulary for source and target. It is built from, and saved as, the bytes of one file."""

    file_name: ClassVar[str]
    specials = SPECIALS

    def __init__(self, saved: bytes, pieces: Sequence[str]) -> None:
        self.saved, self.vocab_size, self._pieces = saved, len(pieces), pieces
        # Special tokens are left out, so that text which spells one is only text.
        self._ids = {piece: i for i, piece in enumerate(pieces) if i not in self.specials}

    @abc.abstractmethod
    def split(self, texts: Sequence[str]) -> list[list[str]]:
        """The pieces of each text, those outside the vocabulary included."""

    @abc.abstractmethod
    def join(self, pieces: Sequence[str]) -> str: ...

    @property
    def unwritten(self) -> tuple[int, ...]:
        """Ids that no output should hold."""
        return (self.specials.pad, self.specials.start)

    def encode_sources(self, texts: Sequence[str]) -> list[Source]:
        sources = []
        for pieces in self.split(texts):
            own_words = tuple(dict.fromkeys(piece for piece in pieces if piece not in self._ids))
            sources.append(Source(self._encode(pieces, own_words), own_words))
        return sources

    def encode_targets(
        self, texts: Sequence[str], copied_from: Sequence[Source] | None = None
    ) -> list[list[int]]:
        """With `copied_from`, an unknown word that its source also has takes the id that it has there."""
        return [
            self._encode(pieces, copied_from[i].own_words if copied_from else ())
            for i, pieces in enumerate(self.split(texts))
        ]

    def pieces(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> list[str]:
        return [self._pieces[i] if i < self.vocab_size else own_words[i - self.vocab_size] for i in ids]

    def decode(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        return self.join(self.pieces([i for i in ids if i != self.specials.end], own_words))

    def _encode(self, pieces: Sequence[str], own_words: Sequence[str]) -> list[int]:
        own_ids = {word: self.vocab_size + i for i, word in enumerate(own_words)}
        ids = [self._ids.get(piece) or own_ids.get(piece, self.specials.unknown) for piece in pieces]
        return [*ids, self.specials.end]
