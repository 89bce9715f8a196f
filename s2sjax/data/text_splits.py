"""Splits a run's raw text into training, validation and test text, with no leak between them."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from s2sjax.data.config import SPLITS, DataConfig
from s2sjax.data.corpus import Pair
from s2sjax.data.filters import gist
from s2sjax.data.formats.shards import Shard
from s2sjax.data.locator import Locator
from s2sjax.data.prepared import key_of
from s2sjax.data.text_config import TextConfig
from s2sjax.data.text_corpus import LANES, TextCorpus
from s2sjax.errors import UserError
from s2sjax.parallel import hosts
from s2sjax.waiting import waiting

_CHARACTERS_PER_TOKEN = 8  # at most, in the text that fills a row
_HOLD_OUT_CHARACTERS = 2**22  # of the sample that documents are held out from, at first


class HeldText(NamedTuple):
    """The documents of a validation or test set."""

    config: TextConfig
    documents: list[str]


class Texts(NamedTuple):
    """A run's raw text."""

    train: Sequence[TextCorpus] = ()
    held_out: Mapping[str, Sequence[HeldText]] = {}  # valid and test, where they have any
    warnings: Sequence[str] = ()

    def hashes(self) -> dict[str, str]:
        known = {split: [each.documents for each in sets] for split, sets in self.held_out.items()}
        digests = {"train": [corpus.digest for corpus in self.train], **known}
        return {f"{split} text": key_of(each) for split, each in digests.items() if each}


def read_texts(
    config: DataConfig, locator: Locator, scored: Sequence[Pair] = (), avoided: Sequence[Pair] = ()
) -> Texts:
    """Finds the training text, and reads the held-out text.

    Training leaves out that text, and the texts of the pairs that the run has `scored` or `avoided`.
    """
    if not config.texts():
        return Texts()
    with waiting("Opening the text's files"):
        found = {
            split: [TextCorpus.find(text, locator) for text in config.texts(split)]
            for split in (*SPLITS, "avoid")
        }
        held_out = {split: [*map(_first_rows, found[split])] for split in ("valid", "test")}
        kept_out = found["avoid"] + (found["valid"] + found["test"]) * bool(config.drop_overlap)
        gists = _gists(itertools.chain(*avoided, *map(_whole, found["avoid"])))
        if config.drop_overlap:
            documents = (each.documents for sets in held_out.values() for each in sets)
            gists |= _gists(itertools.chain(*scored, *documents))
        shards = [shard for corpus in kept_out for shard in corpus.shards]
        for pairs in config.corpora("avoid", *("valid", "test") * bool(config.drop_overlap)):
            for each in () if pairs.tfds else pairs.by_reference():
                shards += [Shard(path, 0, "text") for path in locator.located(each).files.values()]
        train = [corpus.without(shards, gists) for corpus in found["train"]]
        count = sum(len(old.shards) - len(new.shards) for old, new in zip(found["train"], train, strict=True))
        warnings = [f"Training files left out, since a held-out set names them too: {count:,}"] * bool(count)
        for split in () if config.corpora("train") else ("test", "valid"):
            if wanted := getattr(config.hold_out, split):
                held_out[split] = [_held_out(corpus, math.ceil(wanted / len(train))) for corpus in train]
                gists = _gists(text for each in held_out[split] for text in each.documents)
                train = [corpus.without((), gists) for corpus in train]
        for corpus in train:
            if not any(text.strip() for stripe in corpus.stripes() for text in stripe):
                but = " but what is held out" * bool(corpus.avoided)
                raise UserError(f"data.train: {corpus.config.name} holds no text{but}")
            for shard in corpus.crowded()[:1]:
                warnings.append(
                    f"{shard.path} is compressed, so each of up to {LANES} lanes that share it reads it from "
                    "its start, also to resume; it streams far faster if it is split or decompressed"
                )
            if hosts.is_first():
                corpus.check()
    return Texts(train, {split: sets for split, sets in held_out.items() if sets}, warnings)


def held_documents(config: DataConfig, locator: Locator) -> list[str]:
    """Lists the held-out raw text, which a training pair may not have on either side."""
    scored = config.texts("valid", "test") if config.drop_overlap == "texts" else ()
    sets = [_first_rows(TextCorpus.find(text, locator)).documents for text in scored]
    sets += [_whole(TextCorpus.find(text, locator)) for text in config.texts("avoid")]
    return [text for documents in sets for text in documents if text.strip()]


def _whole(corpus: TextCorpus) -> list[str]:
    return [text for stripe in corpus.stripes() for text in stripe]


def _gists(texts: Iterable[str]) -> frozenset[str]:
    return frozenset(gist(text) for text in texts if text.strip())


def _first_rows(corpus: TextCorpus) -> HeldText:
    """Reads enough of a validation or test set to fill its rows."""
    config = corpus.config
    documents = list(itertools.chain(*corpus.sample(config.rows * config.length * _CHARACTERS_PER_TOKEN)))
    if not any(map(str.strip, documents)):
        raise UserError(f"{config.name} holds no text")
    return HeldText(config, documents)


def _held_out(corpus: TextCorpus, count: int) -> HeldText:
    """Takes documents from the start of each stripe of a sample, so that neighbours stay together."""
    characters = _HOLD_OUT_CHARACTERS
    while True:
        stripes = [list(filter(str.strip, documents)) for documents in corpus.sample(characters)]
        if (found := sum(map(len, stripes))) > count:
            break
        if characters > corpus.text_bytes:
            raise UserError(
                f"data.hold_out asks for {count:,} of only {found:,} documents of {corpus.config.name}"
            )
        characters *= 4
    turns = np.random.default_rng(0).permutation(len(stripes)).tolist()
    places = sorted((row, turns[n], n) for n, stripe in enumerate(stripes) for row in range(len(stripe)))
    chosen = sorted((n, row) for row, _, n in places[:count])
    return HeldText(corpus.config, [stripes[n][row] for n, row in chosen])
