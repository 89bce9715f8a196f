"""Shows a model other ways to cut its text into subwords, as BPE-dropout does (Provilkov et al. 2020).

The samplers of SentencePiece and tokenizers take no seed for each text, and give lengths that fit no row. So
this one undoes merges in a finished batch, which also serves any vocabulary of subwords.
"""

import functools
import itertools
import math

import numpy as np
from jaxtyping import Float, Int, UInt32

from s2sjax.data.layouts import LengthGroup
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.errors import UserError
from s2sjax.interface import Tokens

Flat = Int[np.ndarray, " tokens"]


class SubwordDropout:
    """Splits each token with the chance `rate` into two that spell the same, and each of those in turn.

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
        """Lengthens a group's rows by twice the splits that they can expect, which is seldom used up."""

        def wider(length: int, limit: int) -> int:
            wanted = math.ceil(length * (1 + 2 * self._rate))
            return wanted if length > limit else min(wanted, limit)

        source, target = map(wider, group[:2], self._limits)
        return LengthGroup(source, target, group.rows)

    def __call__(self, tokens: Tokens, seeds: UInt32[np.ndarray, " batch"], room: int, side: int) -> None:
        """Splits tokens in place. A row depends on its own seed alone, and grows to at most `room` tokens.

        `side` is 0 for sources and 1 for targets. Each round splits the tokens that the one before has made.
        """
        all_ids, all_segments = map(np.asarray, tokens[:2])
        row, place = np.nonzero(all_segments)
        ids, sentence = all_ids[row, place], row * room + all_segments[row, place] - 1
        fresh = _ranks(sentence) >= (self._spared, 0)[side]
        for draw in itertools.count(side, 2):
            luck = _uniform(seeds[row], draw, _ranks(row)) / self._rate
            chosen = np.flatnonzero(fresh & (luck < 1))
            chosen = chosen[[bool(self._splits(token)) for token in ids[chosen].tolist()]]
            for group, limit in ((sentence, self._limits[side]), (row, room)):
                chosen = chosen[np.lexsort((luck[chosen], group[chosen]))]  # a full row favours no sentence
                chosen = chosen[_ranks(group[chosen]) + np.bincount(group)[group[chosen]] < limit]
            if not len(chosen := np.sort(chosen)):
                break
            ways = zip(map(self._splits, ids[chosen].tolist()), luck[chosen], strict=True)
            halves = [half for splits, own in ways for half in splits[int(own * 2**20) % len(splits)]]
            counts = 1 + np.bincount(chosen, minlength=len(ids))
            row, sentence, ids = row.repeat(counts), sentence.repeat(counts), ids.repeat(counts)
            fresh = (counts > 1).repeat(counts)
            ids[fresh] = halves
        all_ids[row, _ranks(row)], all_segments[row, _ranks(row)] = ids, sentence % room + 1

    def _find_splits(self, token: int) -> list[tuple[int, int]]:
        piece, ids, spell = self._pieces.get(token, ""), self._ids, self._tokenizer.spell
        cuts = (cut for cut in range(1, len(piece)) if piece[:cut] in ids and piece[cut:] in ids)
        splits = ((ids[piece[:cut]], ids[piece[cut:]]) for cut in cuts)
        return [split for split in splits if spell(split) == spell([token])]  # two words are not one


def _ranks(groups: Flat) -> Flat:
    """Numbers each item among its equals, which lie together."""
    places = np.arange(len(groups))
    return places - np.maximum.accumulate(places * (np.diff(groups, prepend=-1) != 0))


def _uniform(seeds: Flat, draw: int, places: Flat) -> Float[np.ndarray, " tokens"]:
    """Draws by SplitMix64 (Steele et al. 2014), since a generator for each row would keep a GPU waiting."""
    bits = (seeds.astype(np.uint64) << 32 | draw << 24 | places.astype(np.uint64)) * 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ bits >> shift) * factor
    return (bits ^ bits >> 31) / 2.0**64
