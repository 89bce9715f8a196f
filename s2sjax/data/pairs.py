"""A training corpus of any size: counted, hashed and sampled without being held in memory."""

import functools
import hashlib
import random
from collections.abc import Iterable, Iterator, Sequence
from json.encoder import encode_basestring_ascii as quoted
from typing import NamedTuple

from s2sjax.data.corpus import Direction, Pair
from s2sjax.data.prepared import NOT_PREPARED, Prepared
from s2sjax.data.spool import Spool


class Part(NamedTuple):
    """Consecutive pairs that come from one direction of one corpus."""

    direction: Direction
    size: int
    weight: float | None = None


class Pairs:
    """Pairs that are read once, so they may come from a pipe, and a later change to their file is not seen.

    `prepared` is where their tokenizer and their tokens are to be found.
    """

    def __init__(
        self, pairs: Iterable[tuple[str, str]], parts: Sequence[Part] = (), prepared: Prepared = NOT_PREPARED
    ) -> None:
        self.prepared = prepared
        self.spool = Spool((source, target) for source, target in pairs)
        self.parts = parts or [Part(Direction("data.train"), len(self))]

    @staticmethod
    def of(pairs: Iterable[Pair]) -> "Pairs":
        return pairs if isinstance(pairs, Pairs) else Pairs(pairs)

    def __len__(self) -> int:
        return len(self.spool)

    def __iter__(self) -> Iterator[Pair]:
        return map(Pair._make, self.spool)

    @functools.cached_property
    def digest(self) -> str:
        """SHA-256 of each pair's JSON in turn. Run folders store it, so it must never change."""
        digest = hashlib.sha256()
        for chunk in self.spool.chunks():
            digest.update(
                "".join([f"[{quoted(source)}, {quoted(target)}]" for source, target in chunk]).encode()
            )
        return digest.hexdigest()

    def sample(self, characters: int) -> Iterator[Pair]:
        """Yields all pairs, or an even share with about that many characters. Every host gets the same."""
        total = sum(len(source) + len(target) for source, target in self.spool)
        draw = random.Random(0).random  # which Python promises to keep from version to version
        return (Pair(*pair) for pair in self.spool if draw() * total <= characters)
