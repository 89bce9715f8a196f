"""The training, validation and test pairs of a run, with no leak between them."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import regex

from s2sjax.data.config import DataConfig, HoldOut, located
from s2sjax.data.corpus import Pair, read_pairs
from s2sjax.errors import UserError


class Splits(NamedTuple):
    train: list[Pair]
    valid: list[Pair]
    test: list[Pair]
    left_out: dict[str, int]  # training pairs, by reason

    def hashes(self) -> dict[str, str]:
        """Of the pairs themselves, so a corpus may be moved, recompressed or saved in another format."""
        return {name: _digest(getattr(self, name)) for name in ("train", "valid", "test")}


def read_splits(config: DataConfig, beside: Path | None = None) -> Splits:
    train, valid, test = (
        list(read_pairs(located(corpus, beside))) if corpus else []
        for corpus in (config.train, config.valid, config.test)
    )
    whole = [pair for pair in train if pair.source and pair.target]
    left_out = {"with an empty side": len(train) - len(whole)}
    train, held_valid, held_test = _hold_out(whole, config.hold_out)
    valid, test = valid or held_valid, test or held_test
    if config.drop_overlap:
        seen = {tuple(map(_gist, pair)) for pair in valid + test}
        fresh = [pair for pair in train if tuple(map(_gist, pair)) not in seen]
        left_out["that are also in valid or test"] = len(train) - len(fresh)
        train = fresh
    if not train:
        raise UserError("data.train has no pair left to train on")
    return Splits(train, valid, test, left_out)


def distinct_sources(pairs: Sequence[Pair]) -> int:
    return len({_gist(pair.source) for pair in pairs})


def _hold_out(pairs: list[Pair], counts: HoldOut) -> tuple[list[Pair], list[Pair], list[Pair]]:
    """Sources are chosen in order of their hashes, so the split depends on no seed and no row order."""
    if not counts.valid + counts.test:
        return pairs, [], []
    gists = [_gist(pair.source) for pair in pairs]
    order = sorted(set(gists), key=lambda gist: hashlib.sha256(gist.encode()).digest())
    if counts.valid + counts.test >= len(order):
        raise UserError(
            f"data.hold_out asks for {counts.valid + counts.test} of only {len(order)} distinct sources"
        )
    test, valid = set(order[: counts.test]), set(order[counts.test : counts.test + counts.valid])
    splits: tuple[list[Pair], list[Pair], list[Pair]] = ([], [], [])
    for pair, gist in zip(pairs, gists, strict=True):
        splits[2 if gist in test else 1 if gist in valid else 0].append(pair)
    return splits


def _gist(text: str) -> str:
    """Texts that differ only in case, spaces and punctuation count as the same."""
    return regex.sub(r"[\p{P}\s]+", "", text).casefold() or text


def _digest(pairs: Sequence[Pair]) -> str:
    digest = hashlib.sha256()
    for pair in pairs:
        digest.update(json.dumps(pair).encode())
    return digest.hexdigest()
