"""Applies a paper's preprocessing to its corpora, such as lower-casing, joining pairs and truncating."""

import itertools
import json
import logging
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from pydantic import Field, PositiveInt

from s2sjax.data.config import SPLITS, DataConfig
from s2sjax.data.corpus import CorpusConfig, Direction, Pair
from s2sjax.data.locator import Locator
from s2sjax.data.prepared import Prepared, key_of
from s2sjax.data.splits import read_sets, read_splits
from s2sjax.data.tokenizers.words import first_words
from s2sjax.parallel import hosts
from s2sjax.settings import Settings
from s2sjax.training.needs import identity

_UNTAGGED = {"tag": None, "reverse_tag": None, "prefix": ""}

_log = logging.getLogger(__name__)


class Preparation(Settings):
    lowercase: bool = False
    join: tuple[PositiveInt, ...] = Field((1,), min_length=1)  # so many pairs make one, in turn
    source_words: PositiveInt | None = None  # the rest is cut off; a punctuation mark counts as a word
    target_words: PositiveInt | None = None  # in training only: a reference stays whole
    train_pairs: PositiveInt | None = None  # only the first so many of each training corpus

    @property
    def rewriting(self) -> dict[str, Any]:
        """The keys that decide what becomes of a pair, for a hash."""
        return self.model_dump(mode="json", exclude={"train_pairs"})

    def apply(self, pairs: Iterable[tuple[str, str]], *, training: bool) -> Iterator[Pair]:
        pairs, sizes = iter(pairs), itertools.cycle(self.join)
        while group := list(itertools.islice(pairs, next(sizes))):
            source, target = (" ".join(side) for side in zip(*group, strict=True))
            if self.lowercase:
                source, target = source.lower(), target.lower()
            yield Pair(
                first_words(source, self.source_words) if self.source_words else source,
                first_words(target, self.target_words) if self.target_words and training else target,
            )


def rewritten(
    data: DataConfig, preparation: Preparation, locator: Locator, work: Path | None = None
) -> DataConfig:
    """Writes the preprocessed corpora, in the prepared folder or else in `work`, and returns their config."""
    if preparation == Preparation():
        return data
    own = Prepared(str(work), filling=True)

    def rewrite(split: str, corpus: CorpusConfig, direction: Direction) -> CorpusConfig:
        # Pairs that are held out become references, and those stay whole.
        cut = split != "test" and not (split == "train" and data.hold_out.test)
        # Once pairs are joined, nothing shows which of them valid or test has.
        sifted = split == "train" and preparation.join != (1,) and data.drop_overlap == "texts"
        # The sets under `avoid` are not rewritten, so they too are compared with the pairs as those come.
        names = ["valid", "test"] * sifted + ["avoid"] * (split == "train")
        held = {name: tuple(data.corpora(name)) for name in names if data.corpora(name)}
        avoided = [each for corpora in held.values() for each in corpora]
        most = preparation.train_pairs if split == "train" else None
        keys = ["source", "target", *(f"target-{n + 2}" for n in range(len(corpus.references)))]

        def write(stream: IO[bytes]) -> None:
            sets: list[Iterable[tuple[str, str]]]
            if avoided:
                sets = [_without_overlap(corpus, direction, held, locator)]
            else:
                sets = [direction.turned(locator.read(each)) for each in corpus.by_reference()]
            lines = zip(*(preparation.apply(each, training=cut) for each in sets), strict=True)
            for pairs in itertools.islice(lines, most):
                record = dict(zip(keys, [pairs[0].source, *(pair.target for pair in pairs)], strict=True))
                stream.write(json.dumps(record).encode() + b"\n")

        first, *others = (identity(each, locator.beside, read_buckets=True) for each in (corpus, *avoided))
        key = key_of([first, preparation.rewriting, cut, *[most] * bool(most), *others])
        name = f"corpora/{key}{'-reversed' * direction.reverse}.jsonl"
        make = partial(hosts.on_first, partial(own.file, name, "a corpus", write))
        what = f"the text of data.{split} as this table wants it"
        path = locator.prepared.get(name, what, make=make, write=write, read=str)
        columns = {"columns": keys[:2], "references": keys[2:]}
        kept = corpus.model_dump(include={"weight", "prefix", "metrics"})
        return CorpusConfig.parse(columns | kept | {"path": path, "tag": direction.tag})

    changes = {}
    for split in SPLITS:
        corpora = [rewrite(split, each, way) for each in data.corpora(split) for way in each.directions()]
        if corpora:
            listed = (*corpora, *data.texts(split))
            changes[split] = listed if len(listed) > 1 else listed[0]
    return data.model_copy(update=changes)


def read_test(corpus: CorpusConfig, preparation: Preparation, locator: Locator) -> list[list[Pair]]:
    """Reads a test set's pairs once for each reference. Tags and prefixes go on last, unchanged."""
    plain = corpus.model_copy(update=_UNTAGGED | {"direction": "forward"})
    return [
        [
            direction.tagged(*pair)
            for direction in corpus.directions()
            for pair in preparation.apply(direction.turned(pairs), training=False)
        ]
        for pairs in read_sets([plain], locator)[0]
    ]


def _without_overlap(
    corpus: CorpusConfig, direction: Direction, held: dict[str, Any], locator: Locator
) -> Iterable[Pair]:
    """Reads a corpus without the pairs that share a text with the `held` sets, given as keys of `data`."""
    way = _UNTAGGED | {"direction": "reverse" if direction.reverse else "forward"}
    splits = read_splits(DataConfig(train=corpus.model_copy(update=way), **held), locator)
    for reason, count in splits.left_out.items():
        _log.warning(f"Training pairs left out before they are rewritten, those {reason}: {count:,}")
    return splits.train
