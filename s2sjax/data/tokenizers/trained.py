"""What the tokenizers that a run trains share: the extended vocabulary, for copying unknown words."""

import abc
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Self

from s2sjax.data.tokenizers.base import Source, Tokenizer, tidy
from s2sjax.interface import Specials

SPECIALS = Specials(pad=0, unknown=1, start=2, end=3)
SPECIAL_PIECES = ("<pad>", "<unk>", "<s>", "</s>")
NORMALIZING = dict.fromkeys(("spaces", "accents"), "a run with tokenizer.normalize: false keeps them")
ADDING = "one that continues this model adds them with model.add_characters: true"


def longest_first(tokens: Iterable[str]) -> str:
    """Makes a regular expression that matches the longest of the tokens."""
    return "|".join(map(re.escape, sorted(tokens, key=len, reverse=True)))


class TrainedTokenizer(Tokenizer):
    file_name: ClassVar[str]
    tab: ClassVar[str]  # the piece that shows a vocabulary to be one for text that is not normalised
    specials = SPECIALS

    def __init__(self, saved: bytes, pieces: Sequence[str], tags: Mapping[str, int]) -> None:
        self.files, self.vocab_size, self._pieces = {self.file_name: saved}, len(pieces), pieces
        # Special tokens are left out, so that text which spells one is only text.
        self._ids = {piece: i for i, piece in enumerate(pieces) if i not in self.specials}
        self.normalizes, (pad, _, start, _) = self.tab not in self._ids, self.specials
        self.tags, self.unwritten = tuple(tags), (*dict.fromkeys([pad, start]), *tags.values())
        self._touching_tag = re.compile(rf"^(?>{longest_first(tags)})(?=\S)")

    def with_tokens(self, tokens: Sequence[str], tags: Sequence[str] = ()) -> Self:
        """Returns a copy with these at the end of its vocabulary, each as one token. The old ids stay.

        A token that is whole already is skipped. Unlike the `tokens`, `tags` are never written.
        """
        tags = [tag for tag in dict.fromkeys(tags) if tag not in self.tags]
        wanted = dict.fromkeys(self.prepared(token.strip(" ")) for token in tokens)
        taken = (*SPECIAL_PIECES, *tags, "")
        new = [token for token in wanted if token not in taken and not self._is_whole(token)]
        return self._extended(new, tags) if new or tags else self

    @abc.abstractmethod
    def keeping_white_space(self) -> Self:
        """Returns one that does not normalise, with the pieces for that at the end of its vocabulary."""

    def _is_whole(self, token: str) -> bool:
        first, *others = self.split(token)
        return token in self._ids or (first in self._ids and not others)

    @abc.abstractmethod
    def _extended(self, tokens: Sequence[str], tags: Sequence[str]) -> Self: ...

    def prepared(self, text: str) -> str:
        if self.tags:  # as from a prefix that was typed without its space
            text = self._touching_tag.sub(r"\g<0> ", text)
        return tidy(text) if self.normalizes else text

    @abc.abstractmethod
    def split(self, text: str) -> list[str]:
        """Splits a text into pieces, those outside the vocabulary included."""

    @abc.abstractmethod
    def join(self, pieces: Sequence[str]) -> str: ...

    def known_ids(self, texts: Sequence[str]) -> list[list[int] | None]:
        """Encodes quickly each text that has no unknown piece. None sends a text through `split`."""
        return [None] * len(texts)

    def encode_sources(self, texts: Sequence[str]) -> list[Source]:
        return [Source(ids) if ids else self._encode(texts[i]) for i, ids in enumerate(self.known_ids(texts))]

    def encode_targets(
        self, texts: Sequence[str], copied_from: Sequence[Source] | None = None
    ) -> list[list[int]]:
        return [
            ids or self._encode(texts[i], copied_from[i].own_words if copied_from else ()).ids
            for i, ids in enumerate(self.known_ids(texts))
        ]

    def encode_phrase(self, text: str) -> list[int]:
        return self._encode(text, ()).ids[:-1]  # for a list SentencePiece starts threads, which is slow

    def pieces(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> list[str]:
        return [self._pieces[i] if i < self.vocab_size else own_words[i - self.vocab_size] for i in ids]

    def decode(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        return self.join(self.pieces([i for i in ids if i != self.specials.end], own_words))

    def lacking(self, text: str, *, target: bool) -> list[str]:
        return [piece for piece in self.split(text) if piece not in self._ids]

    def _encode(self, text: str, own_words: tuple[str, ...] | None = None) -> Source:
        """Numbers `own_words` after the vocabulary. By default they are the text's unknown pieces."""
        pieces = self.split(text)
        if own_words is None:
            own_words = tuple(dict.fromkeys(piece for piece in pieces if piece not in self._ids))
        own_ids = {word: self.vocab_size + i for i, word in enumerate(own_words)}
        ids = [self._ids.get(piece, own_ids.get(piece, self.specials.unknown)) for piece in pieces]
        return Source([*ids, self.specials.end], own_words)
