"""What every tokenizer offers."""

import abc
import functools
import itertools
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from s2sjax.interface import Specials

SENTINEL = r"<extra_id_\d+>"


def sentinel_names(count: int) -> list[str]:
    """Names T5's sentinels in the order of their ids, which count down from the top of a vocabulary."""
    return [f"<extra_id_{number}>" for number in reversed(range(count))]


class Source(NamedTuple):
    """An encoded source. The id `vocab_size + i` stands for `own_words[i]`."""

    ids: list[int]
    own_words: tuple[str, ...] = ()


def tidy(text: str) -> str:
    """Normalises accents and white space, so that text that looks the same is the same."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class Tokenizer(abc.ABC):
    """One vocabulary for source and target. Every encoded target finishes with the end token."""

    specials: Specials
    vocab_size: int
    files: Mapping[str, bytes]  # what it was built from, and is saved as
    unwritten: tuple[int, ...] = ()  # ids that no output should hold
    tags: tuple[str, ...] = ()  # whole tokens that open a source and say what to do with it, such as <2de>
    remedies: Mapping[str, str] = {}  # what avoids each kind of change that `TextChanges` counts
    hidden_tokens: Sequence[str] = ()  # special tokens that text can spell, and `decode` leaves out
    closes_up = False  # whether `decode` drops the spaces before punctuation

    @functools.cached_property
    def warned(self) -> set[str]:
        """The warnings about its languages that have been given, since each is needed only once."""
        return set()

    @functools.cached_property
    def sentinels(self) -> list[int]:
        """The ids of `<extra_id_0>`, `<extra_id_1>` and so on, which stand for hidden spans of a text."""
        pieces = self.pieces(range(self.vocab_size))
        ids = {piece.removeprefix("▁"): i for i, piece in enumerate(pieces) if "<extra_id_" in piece}
        names = (f"<extra_id_{number}>" for number in itertools.count())
        return [ids[name] for name in itertools.takewhile(ids.__contains__, names)]

    @abc.abstractmethod
    def encode_sources(self, texts: Sequence[str]) -> list[Source]: ...

    @abc.abstractmethod
    def encode_targets(
        self, texts: Sequence[str], copied_from: Sequence[Source] | None = None
    ) -> list[list[int]]:
        """Encodes targets. With `copied_from`, an unknown word that its source has takes its id there."""

    @abc.abstractmethod
    def pieces(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> list[str]: ...

    @abc.abstractmethod
    def decode(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str: ...

    def spell(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        """Decodes with nothing left out but the tokens that frame a text."""
        return self.decode(ids, own_words)

    @abc.abstractmethod
    def lacking(self, text: str, *, target: bool) -> list[str]:
        """Lists the characters or words of a source or target that become the unknown token."""

    def encode_phrase(self, text: str) -> list[int]:
        """Encodes a part of a target, with no special token around it."""
        return self.encode_targets([text])[0][:-1]

    def encode_text(self, text: str) -> list[int]:
        """Encodes many lines as one phrase. Where it can, it lets other threads run meanwhile."""
        return self.encode_phrase(text)
