"""The training, validation and test pairs of a run, with no leak between them."""

import functools
import hashlib
import heapq
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from s2sjax.data import filters
from s2sjax.data.config import DataConfig, HoldOut, located
from s2sjax.data.corpus import CorpusConfig, Pair, read_pairs
from s2sjax.data.files import STANDARD_INPUT
from s2sjax.data.filters import Marks, gist
from s2sjax.data.pairs import Pairs, Part
from s2sjax.data.prepared import key_of
from s2sjax.data.spool import Spool
from s2sjax.errors import UserError
from s2sjax.waiting import waiting


class Splits(NamedTuple):
    """Each source opens with its tag, if it has one."""

    train: Pairs
    valid: list[Pair]
    test: list[Pair]
    left_out: dict[str, int]  # training pairs, by reason
    further: dict[str, list[list[Pair]]]  # for valid and test, their sources with each further reference
    parts: dict[str, list[Part]]  # of valid and test

    def hashes(self) -> dict[str, str]:
        """Of the pairs themselves, so a corpus may be moved, recompressed or saved in another format."""
        held_out = {name: Pairs(itertools.chain(*self.by_reference(name))) for name in ("valid", "test")}
        hashes = {name: pairs.digest for name, pairs in {"train": self.train, **held_out}.items()}
        if len(self.train.parts) > 1:
            hashes["train"] = key_of([hashes["train"], [part.size for part in self.train.parts]])
        return hashes

    def by_reference(self, name: str) -> list[list[Pair]]:
        return [getattr(self, name), *self.further[name]]


class Pool:
    """The pairs of every training corpus and direction, end to end and untagged, and which are still kept."""

    def __init__(self, config: DataConfig, beside: Path | None, *, ahead: bool = False) -> None:
        """What is read `ahead`, the next pool takes over, so that nothing is read or announced twice."""
        self.left_out: dict[str, int] = {}
        self._read: list[tuple[Part, Pairs]] = []
        corpora, taken_over = config.corpora("train"), dict(_read_ahead)
        _read_ahead.clear()
        for corpus in (located(corpus, beside) for corpus in corpora):
            pairs, empty = (not ahead and taken_over.get(corpus)) or whole_pairs(corpus)
            if ahead:
                _read_ahead[corpus] = pairs, empty
            if not pairs:
                raise UserError(f"data.train: {corpus.name} has no pair with text on both sides")
            if empty:
                where = f" of {corpus.name}" * (len(corpora) > 1)
                self.left_out[f"with an empty side, such as pair {empty[0]:,}{where}"] = len(empty)
            self._read += [(Part(way, len(pairs), corpus.weight), pairs) for way in corpus.directions()]
        self.kept = np.ones(sum(part.size for part, _ in self._read), bool)

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return itertools.chain(*self.by_part())

    def by_part(self) -> list[Iterable[tuple[str, str]]]:
        return [part.direction.turned(pairs.spool) for part, pairs in self._read]

    def tagged(self) -> Iterator[Pair]:
        for (part, _), pairs in zip(self._read, self.by_part(), strict=True):
            yield from itertools.starmap(part.direction.tagged, pairs)

    def parts(self, chosen: Marks) -> list[Part]:
        own = np.split(chosen, np.cumsum([part.size for part, _ in self._read])[:-1])
        return [
            part._replace(size=int(marks.sum())) for (part, _), marks in zip(self._read, own, strict=True)
        ]

    def drop(self, marks: Marks, reason: str) -> None:
        if (dropped := marks & self.kept).any():
            source, _ = next(itertools.compress(self, dropped))
            self.left_out[f"{reason}, such as {source[:40]!r}"] = int(dropped.sum())
            self.keep(~dropped, reason)

    def keep(self, marks: Marks, reason: str) -> None:
        self.kept &= marks
        for part in self.parts(self.kept):
            if not part.size:
                raise UserError(
                    f"data.train: {part.direction.name} has no pair left to train on, without those {reason}"
                )

    def training_pairs(self) -> Pairs:
        (part, pairs), *others = self._read
        if self.kept.all() and not (others or part.direction.tag or part.direction.reverse):
            return pairs
        return Pairs(itertools.compress(self.tagged(), self.kept), self.parts(self.kept))


_read_ahead: dict[CorpusConfig, tuple[Pairs, list[int]]] = {}


def read_splits(config: DataConfig, beside: Path | None = None, *, keep_reversed: bool = False) -> Splits:
    """`keep_reversed` is for a run that began with the reverses of held-out pairs among its own."""
    pool = Pool(config, beside)
    sets, parts = {}, {}
    for split in ("valid", "test"):
        sets[split], parts[split] = read_sets(config.corpora(split), beside)
    seen: list[tuple[str, str]] = []
    if config.drop_overlap:
        seen += [pair for split in sets for pairs in sets[split] for pair in untagged(pairs, parts[split])]
    with waiting("Filtering the training pairs"):
        _check_tags(pool, config.tags)
        _filter(pool, config)
    with waiting("Holding out pairs"):
        for split, marks in _hold_out(pool, config.hold_out).items():
            sets[split] = [list(itertools.compress(pool.tagged(), marks))]
            parts[split] = [part for part in pool.parts(marks) if part.size]
            seen += untagged(sets[split][0], parts[split])
            pool.keep(~marks, "that are held out (data.hold_out)")
    with waiting("Looking for training pairs that valid or test also has"):
        if config.drop_overlap:
            pool.drop(filters.overlapping(pool, seen), "that valid or test also has (data.drop_overlap)")
        if seen and not keep_reversed:
            pool.drop(filters.reversing(pool, seen), "that valid or test has the other way round")
        train = pool.training_pairs()
    further = {split: sets[split][1:] for split in sets}
    return Splits(train, sets["valid"][0], sets["test"][0], pool.left_out, further, parts)


def untagged(pairs: Iterable[Pair], parts: Sequence[Part]) -> Iterator[Pair]:
    pairs = iter(pairs)
    for direction, size, _ in parts:
        start = len(direction.tagged("", "").source)
        yield from (Pair(source[start:], target) for source, target in itertools.islice(pairs, size))


def read_sets(corpora: Sequence[CorpusConfig], beside: Path | None) -> tuple[list[list[Pair]], list[Part]]:
    """Validation or test sets end to end, once with each reference. One that a set lacks is blank."""
    by_reference: list[list[Pair]] = [
        [] for _ in range(1 + max((len(c.references) for c in corpora), default=0))
    ]
    parts = []
    for corpus in corpora:
        first, *others = (list(read_pairs(located(each, beside))) for each in corpus.by_reference())
        if not first:
            raise UserError(f"{corpus.name} holds no pairs")
        for name, pairs in zip(corpus.references, others, strict=True):
            if [pair.source for pair in pairs] != [pair.source for pair in first]:
                raise UserError(f"references: {name} does not match the first reference line by line")
        blank = [Pair(source, "") for source, _ in first]
        for direction in corpus.directions():
            parts.append(Part(direction, len(first)))
            for joined, pairs in itertools.zip_longest(by_reference, [first, *others], fillvalue=blank):
                joined.extend(itertools.starmap(direction.tagged, direction.turned(pairs)))
    return by_reference, parts


def read_by_reference(corpus: CorpusConfig, beside: Path | None) -> list[list[Pair]]:
    return read_sets([corpus], beside)[0]


def whole_pairs(corpus: CorpusConfig) -> tuple[Pairs, list[int]]:
    """The pairs that have both sides, and the others' numbers. A pipe gives the same when asked again."""
    names = [name for name in (corpus.source, corpus.target, corpus.path) if name]
    piped = any(
        name == STANDARD_INPUT or (os.path.exists(name) and not os.path.isfile(name)) for name in names
    )
    return _read_once(corpus) if piped else _read_whole(corpus)


def _read_whole(corpus: CorpusConfig) -> tuple[Pairs, list[int]]:
    empty = []

    def whole() -> Iterator[Pair]:
        for number, pair in enumerate(read_pairs(corpus), 1):
            if all(pair):
                yield pair
            else:
                empty.append(number)

    with waiting(f"Reading {corpus.path or corpus.source or corpus.tfds}"):
        return Pairs(whole()), empty


_read_once = functools.cache(_read_whole)


def distinct_sources(pairs: Iterable[tuple[str, str]], at_most: int) -> int:
    gists = set()
    for source, _ in pairs:
        gists.add(gist(source))
        if len(gists) == at_most:
            break
    return len(gists)


def _check_tags(pool: Pool, tags: Sequence[str]) -> None:
    """A model could not write such a target, and would take such a source for an order."""
    if not tags:
        return
    pattern = re.compile("|".join(map(re.escape, tags)))
    for part, pairs in zip(pool.parts(pool.kept), pool.by_part(), strict=True):
        for found in filter(None, map(pattern.search, itertools.chain.from_iterable(pairs))):
            raise UserError(
                f"data.train: {part.direction.name} has the tag {found[0]} in its own text, as in "
                f"{found.string[max(0, found.start() - 20) :][:60]!r}; remove it there, or choose another tag"
            )


def _filter(pool: Pool, config: DataConfig) -> None:
    if config.drop_duplicates:
        pool.drop(filters.duplicates(pool.tagged()), "that repeat an earlier pair (data.drop_duplicates)")
    if config.drop_copies:
        pool.drop(filters.copies(pool), "whose target is a copy of the source (data.drop_copies)")
    if times := config.max_length_ratio:
        marks = np.concatenate([filters.odd_ratios(pairs, times) for pairs in pool.by_part()])
        pool.drop(marks, f"whose length ratio is over {times:g} times off (data.max_length_ratio)")


def _hold_out(pool: Pool, counts: HoldOut) -> dict[str, Marks]:
    """Sources are chosen in order of their hashes, so the split depends on no seed and no row order."""
    if not (wanted := counts.valid + counts.test):
        return {}
    sources = (source for source, _ in itertools.compress(pool, pool.kept))
    hashes = Spool(hashlib.sha256(gist(source).encode()).digest() for source in sources)
    order: list[bytes] = []  # the lowest so far: those wanted, and the first to stay in training
    for chunk in hashes.chunks():
        if lower := [digest for digest in chunk if len(order) <= wanted or digest < order[-1]]:
            order = heapq.nsmallest(wanted + 1, {*order, *lower})
    if len(order) <= wanted:
        raise UserError(f"data.hold_out asks for {wanted} of only {len(order)} distinct sources")
    held = {}
    for split, chosen in (("test", set(order[: counts.test])), ("valid", set(order[counts.test : wanted]))):
        if chosen:
            held[split] = np.zeros_like(pool.kept)
            held[split][pool.kept] = np.fromiter(map(chosen.__contains__, hashes), bool)
    return held
