"""Shows a model other ways to cut its text into subwords, as BPE-dropout does (Provilkov et al. 2020).

The samplers of SentencePiece and tokenizers take no seed for each text, and give lengths that fit no row. So
this one undoes merges in a finished batch, which also serves any vocabulary of subwords.
"""

import functools
import math

import numpy as np
from jaxtyping import Int, UInt32

from s2sjax.data.layouts import LengthGroup
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.errors import UserError
from s2sjax.interface import Tokens

Row = Int[np.ndarray, " length"]


class SubwordDropout:
    """With the chance `rate`, a token is split into two that spell the same, and so is each of those in turn.

    Args:
        limits: The most tokens that a source and a target may have.
        prefix: What opens every source. Like the tags and the special tokens, it stays whole.
    """

    def __init__(self, tokenizer: Tokenizer, rate: float, limits: tuple[int, int], prefix: str = "") -> None:
        self._tokenizer, self._rate, self._limits = tokenizer, rate, limits
        self._spared = len(tokenizer.encode_sources([prefix.strip()])[0].ids) - 1 if prefix else 0
        reserved = {*tokenizer.hidden_tokens, *tokenizer.tags}
        self._pieces = {
            i: piece
            for i, piece in enumerate(tokenizer.pieces(range(tokenizer.vocab_size)))
            if piece.removeprefix("▁") not in reserved
            and i not in (*tokenizer.specials, *tokenizer.unwritten)
        }
        self._ids = {piece: i for i, piece in self._pieces.items()}
        self._splits = functools.cache(self._find_splits)
        if not any(map(self._splits, self._pieces)):
            raise UserError(
                "data.subword_dropout needs subwords, and no token of this vocabulary can be split"
            )

    def widened(self, group: LengthGroup) -> LengthGroup:
        """With room for twice the splits that its tokens can expect, which is seldom used up."""

        def wider(length: int, limit: int) -> int:
            wanted = math.ceil(length * (1 + 2 * self._rate))
            return wanted if length > limit else min(wanted, limit)

        source, target = map(wider, group[:2], self._limits)
        return LengthGroup(source, target, group.rows)

    def __call__(
        self, tokens: Tokens, seeds: UInt32[np.ndarray, " batch"], room: int, *, target: bool
    ) -> None:
        """In place. A row's result depends on its own seed alone, and takes at most `room` tokens."""
        for ids, segments, seed in zip(
            np.asarray(tokens.ids), np.asarray(tokens.segments), seeds, strict=True
        ):
            self._split_row(ids[:room], segments[:room], np.random.default_rng([seed, target]), target)

    def _split_row(self, ids: Row, segments: Row, random: np.random.Generator, target: bool) -> None:
        lengths, used = np.bincount(segments), np.count_nonzero(segments)
        positions = np.arange(used) - segments[:used].searchsorted(segments[:used])
        chosen = (random.random(used) < self._rate) & (positions >= (0 if target else self._spared))
        spelt, free = [[token] for token in ids[:used].tolist()], len(ids) - used
        for place in random.permutation(np.flatnonzero(chosen)):  # so that a full row favours no sentence
            more = len(parts := self._split(spelt[place][0], random)) - 1
            if more <= min(free, self._limits[target] - lengths[segments[place]]):
                spelt[place], free = parts, free - more
                lengths[segments[place]] += more
        segments[: len(ids) - free] = segments[:used].repeat([len(parts) for parts in spelt])
        ids[: len(ids) - free] = [token for parts in spelt for token in parts]

    def _split(self, token: int, random: np.random.Generator) -> list[int]:
        if not (splits := self._splits(token)):
            return [token]
        return [
            part
            for half in splits[random.integers(len(splits))]
            for part in (self._split(half, random) if random.random() < self._rate else [half])
        ]

    def _find_splits(self, token: int) -> list[tuple[int, int]]:
        piece, ids, spell = self._pieces.get(token, ""), self._ids, self._tokenizer.spell
        cuts = (cut for cut in range(1, len(piece)) if piece[:cut] in ids and piece[cut:] in ids)
        splits = ((ids[piece[:cut]], ids[piece[cut:]]) for cut in cuts)
        return [split for split in splits if spell(split) == spell([token])]  # two words are not one
