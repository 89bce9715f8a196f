"""Splits a run's corpora into training, validation and test pairs, with no leak between them."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from s2sjax.data import filters
from s2sjax.data.config import DataConfig, HoldOut
from s2sjax.data.corpus import CorpusConfig, Pair
from s2sjax.data.filters import NO_HASHES, Hashed, Hashes, Marks, Seen, among, gist, legacy_gist, same_pairs
from s2sjax.data.locator import Locator
from s2sjax.data.pairs import Pairs, Part
from s2sjax.data.prepared import key_of
from s2sjax.data.text_splits import Texts, held_documents, read_texts
from s2sjax.errors import UserError
from s2sjax.waiting import waiting

_SAME = "that valid or test also has (data.drop_overlap)"
_TURNED = "that valid or test has the other way round"
_SHARING = "that share a source or a reference with valid or test (data.drop_overlap)"
_IN_TEXT = "with a side that is a document of the held-out text"
_AVOIDED = "that share a source or a reference with data.avoid"


class Splits(NamedTuple):
    """A run's pairs, and its raw text. Each source opens with its tag and its prefix, if it has them."""

    train: Pairs
    valid: list[Pair]
    test: list[Pair]
    left_out: dict[str, int]  # training pairs, by reason
    further: dict[str, list[list[Pair]]]  # for valid and test, their sources with each further reference
    parts: dict[str, list[Part]]  # of valid and test
    seen: Seen
    warnings: list[str]
    texts: Texts = Texts()

    def hashes(self) -> dict[str, str]:
        """Hashes each split's pairs, so that a corpus may be moved or saved in another format."""
        held_out = {name: Pairs(itertools.chain(*self.by_reference(name))) for name in ("valid", "test")}
        hashes = {name: pairs.digest for name, pairs in {"train": self.train, **held_out}.items()}
        if len(self.train.parts) > 1:
            hashes["train"] = key_of([hashes["train"], [part.size for part in self.train.parts]])
        return hashes | self.texts.hashes()

    def by_reference(self, name: str) -> list[list[Pair]]:
        return [getattr(self, name), *self.further[name]]


class Pool:
    """The pairs of every training corpus and direction, end to end and untagged, and which are still kept."""

    def __init__(
        self, config: DataConfig, locator: Locator, *, ahead: bool = False, legacy: bool = False
    ) -> None:
        """Reads the corpora. What is read `ahead`, the locator keeps for the next pool."""
        self.left_out: dict[str, int] = {}
        self._read: list[tuple[Part, Pairs]] = []
        corpora = config.corpora("train")
        for corpus in map(locator.located, corpora):
            pairs, empty = locator.read_whole(corpus, legacy=legacy, keep=ahead)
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

    def hashed(self, key: Callable[[str], str]) -> list[Hashed]:
        """Hashes the texts of each part. Both directions of a corpus share the work."""
        forward = functools.cache(lambda pairs: Hashed.of(pairs.spool, key))
        return [
            forward(pairs).turned() if part.direction.reverse else forward(pairs)
            for part, pairs in self._read
        ]

    def tagged(self) -> Iterator[Pair]:
        for (part, _), pairs in zip(self._read, self.by_part(), strict=True):
            yield from itertools.starmap(part.direction.tagged, pairs)

    def parts(self, chosen: Marks) -> list[Part]:
        whole = [part for part, _ in self._read]
        own = np.split(chosen, np.cumsum([part.size for part in whole])[:-1])
        return [part._replace(size=int(marks.sum())) for part, marks in zip(whole, own, strict=True)]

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
        if self.kept.all() and not (others or part.direction.tagged("", "").source or part.direction.reverse):
            return pairs
        return Pairs(itertools.compress(self.tagged(), self.kept), self.parts(self.kept), pairs.prepared)


def read_splits(
    config: DataConfig, locator: Locator | None = None, *, before: Hashes = NO_HASHES, legacy: bool = False
) -> Splits:
    """Reads, filters and splits the corpora.

    Args:
        config: The run's `data` section.
        locator: Where its corpora are. By default, the working folder and the data folder are searched.
        before: The texts that the model has been trained on already, which a hold-out avoids.
        legacy: Gives the pairs of a run that has no record of its texts, by the rules that it began with.
    """
    locator = locator or Locator()
    pool, warnings = Pool(config, locator, legacy=legacy), list[str]()
    sets, parts = {}, {}
    for split in ("valid", "test"):
        sets[split], parts[split] = read_sets(config.corpora(split), locator, legacy=legacy)
    others, their_parts = read_sets(config.corpora("avoid"), locator)
    shunned = [pair for pairs in others for pair in untagged(pairs, their_parts)]
    if not config.corpora("train"):
        none, further = Pairs((), prepared=locator.prepared), {split: sets[split][1:] for split in sets}
        texts = read_texts(config, locator, _set_pairs(sets, parts), shunned)
        valid, test = sets["valid"][0], sets["test"][0]
        return Splits(none, valid, test, {}, further, parts, Seen(before), [*texts.warnings], texts)
    with waiting("Filtering the training pairs"):
        _check_tags(pool, config.tags)
        _filter(pool, config, legacy_gist if legacy else gist)
    with waiting("Looking for training pairs that give valid or test away"):
        by_part = pool.hashed(filters.identity)
        hashed, named = Hashed.joined(by_part), _set_pairs(sets, parts)
        stock = filters.stock_answers(by_part, one_language=len(by_part) == 1 and not len(before))
        del by_part
        if shunned:
            pool.drop(filters.sharing_a_text(hashed, Hashed.of(shunned), stock), _AVOIDED)
        if documents := held_documents(config, locator):
            pool.drop(
                filters.sharing_a_text(hashed, Hashed.of(zip(documents, documents, strict=True)), stock),
                _IN_TEXT,
            )
        sources = Hashed.joined(pool.hashed(legacy_gist)).sources if legacy else hashed.sources
        used = filters.already_seen(hashed, before if config.drop_overlap else NO_HASHES, stock)
        for split, marks in _hold_out(sources, pool.kept, used, config.hold_out, warnings).items():
            sets[split] = [list(itertools.compress(pool.tagged(), marks))]
            parts[split] = [part for part in pool.parts(marks) if part.size]
            pool.keep(~marks, "that are held out (data.hold_out)")
        held = _set_pairs(sets, parts)
        avoided = held if config.drop_overlap else _set_pairs(sets, parts, config.hold_out)
        if legacy:
            _drop_legacy_overlap(pool, avoided, config)
        else:
            _drop_overlap(pool, hashed, Hashed.of(avoided), stock, config)
        trained = hashed.chosen(pool.kept)
        warnings += _remaining_overlap(trained, held, named, before, stock)
        train, seen = pool.training_pairs(), Seen(before, trained.texts())
    further = {split: sets[split][1:] for split in sets}
    texts, valid, test = read_texts(config, locator, held, shunned), sets["valid"][0], sets["test"][0]
    return Splits(
        train, valid, test, pool.left_out, further, parts, seen, [*warnings, *texts.warnings], texts
    )


def _set_pairs(
    sets: dict[str, list[list[Pair]]], parts: dict[str, list[Part]], only: HoldOut | None = None
) -> list[Pair]:
    """Lists the untagged pairs of valid and test with each reference, or `only` those held out."""
    splits = [split for split in sets if only is None or getattr(only, split)]
    return [pair for split in splits for pairs in sets[split] for pair in untagged(pairs, parts[split])]


def _drop_overlap(pool: Pool, hashed: Hashed, held: Hashed, stock: Hashes, config: DataConfig) -> None:
    pool.drop(same_pairs(hashed, held), _SAME)
    pool.drop(same_pairs(hashed, held.turned()), _TURNED)
    if config.drop_overlap == "texts":
        pool.drop(filters.sharing_a_text(hashed, held, stock), _SHARING)


def _drop_legacy_overlap(pool: Pool, held: Sequence[Pair], config: DataConfig) -> None:
    def bare(text: str) -> str:
        return legacy_gist(filters.without_tag(text))

    if config.drop_overlap:
        pool.drop(same_pairs(Hashed.of(pool, legacy_gist), Hashed.of(held, legacy_gist)), _SAME)
    if held:
        pool.drop(same_pairs(Hashed.of(pool, bare), Hashed.of(held, bare).turned()), _TURNED)


def _remaining_overlap(
    trained: Hashed, held: Sequence[Pair], named: Sequence[Pair], before: Hashes, stock: Hashes
) -> Iterator[str]:
    """Words a warning for the overlap that the config asks for, and for any that no split can undo."""
    hashed = Hashed.of(held)
    if count := (same_pairs(trained, hashed) | same_pairs(trained, hashed.turned())).sum():
        yield f"Training pairs kept, though valid or test also has them (data.drop_overlap): {count:,}"
    hashed = Hashed.of(named)
    used = filters.already_seen(hashed, before, np.concatenate([stock, hashed.targets[hashed.short_targets]]))
    if count := len(filters.distinct(hashed.sources[used])):
        yield (
            f"The model that this run continues has been trained on {count:,} sources of valid and test, or "
            "on their references, so those scores are too high; data.hold_out chooses unseen pairs"
        )


def untagged(pairs: Iterable[Pair], parts: Sequence[Part]) -> Iterator[Pair]:
    pairs = iter(pairs)
    for direction, size, _ in parts:
        start = len(direction.tagged("", "").source)
        yield from (Pair(source[start:], target) for source, target in itertools.islice(pairs, size))


def read_sets(
    corpora: Sequence[CorpusConfig], locator: Locator, *, legacy: bool = False
) -> tuple[list[list[Pair]], list[Part]]:
    """Reads validation or test sets end to end, once with each reference. One that a set lacks is blank."""
    further = max((len(corpus.references) for corpus in corpora), default=0)
    by_reference: list[list[Pair]] = [[] for _ in range(1 + further)]
    parts = []
    for corpus in corpora:
        first, *others = (list(locator.read(each, legacy=legacy)) for each in corpus.by_reference())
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


def distinct_sources(pairs: Iterable[tuple[str, str]], at_most: int, *, legacy: bool = False) -> int:
    gists, key = set(), legacy_gist if legacy else filters.identity
    for source, _ in pairs:
        gists.add(key(source))
        if len(gists) == at_most:
            break
    return len(gists)


def _check_tags(pool: Pool, tags: Sequence[str]) -> None:
    """Refuses a text that holds a tag, which a model cannot write and would read as an instruction."""
    if not tags:
        return
    pattern = re.compile("|".join(map(re.escape, tags)))
    for part, pairs in zip(pool.parts(pool.kept), pool.by_part(), strict=True):
        for found in filter(None, map(pattern.search, itertools.chain.from_iterable(pairs))):
            raise UserError(
                f"data.train: {part.direction.name} has the tag {found[0]} in its own text, as in "
                f"{found.string[max(0, found.start() - 20) :][:60]!r}; remove it there, or choose another tag"
            )


def _filter(pool: Pool, config: DataConfig, key: Callable[[str], str]) -> None:
    if config.drop_duplicates:
        pool.drop(filters.duplicates(pool.tagged()), "that repeat an earlier pair (data.drop_duplicates)")
    if config.drop_copies:
        pool.drop(filters.copies(pool, key), "whose target is a copy of the source (data.drop_copies)")
    if times := config.max_length_ratio:
        marks = np.concatenate([filters.odd_ratios(pairs, times) for pairs in pool.by_part()])
        pool.drop(marks, f"whose length ratio is over {times:g} times off (data.max_length_ratio)")


def _hold_out(
    sources: Hashes, kept: Marks, used: Marks, counts: HoldOut, warnings: list[str]
) -> dict[str, Marks]:
    """Chooses sources in order of their hashes, so that the split depends on no seed and no row order.

    A source with a `used` pair is passed over. If that leaves too few, valid and test share the rest.
    """
    if not (wanted := counts.valid + counts.test):
        return {}
    order = filters.distinct(sources[kept])
    if len(order) <= wanted:
        raise UserError(f"data.hold_out asks for {wanted} of only {len(order)} distinct sources")
    order, tests = order[~among(order, sources[used & kept])][:wanted], counts.test
    if len(order) < wanted:
        fault = (
            f"data.hold_out asks for {wanted:,} sources, but the model that this run continues has been "
            f"trained on all {f'but {len(order):,} ' if len(order) else ''}of those in data.train"
        )
        if len(order) < bool(counts.valid) + bool(counts.test):
            raise UserError(
                f"{fault}; name new pairs as data.valid or data.test, or set data.drop_overlap to false "
                "to be scored on pairs that it knows"
            )
        tests = max(len(order) * counts.test // wanted, bool(counts.test))
        warnings.append(f"{fault}, so only those are held out")
    chosen = {"test": order[:tests], "valid": order[tests:]}
    return {split: kept & among(sources, hashes) for split, hashes in chosen.items() if len(hashes)}
