"""Splits a run's raw text into training, validation and test text, with no leak between them."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from s2sjax.data.config import DataConfig
from s2sjax.data.filters import gist
from s2sjax.data.formats.shards import Shard
from s2sjax.data.locator import Locator
from s2sjax.data.prepared import key_of
from s2sjax.data.text_config import TextConfig
from s2sjax.data.text_corpus import TextCorpus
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


def read_texts(config: DataConfig, locator: Locator, held_pairs: Iterable[tuple[str, str]]) -> Texts:
    """Finds the training text, and reads the held-out text. Training avoids that, and the `held_pairs`."""
    if not config.texts():
        return Texts()
    with waiting("Opening the text's files"):
        train = [TextCorpus.find(text, locator) for text in config.texts("train")]
        held_out: dict[str, list[HeldText]] = {"valid": [], "test": []}
        shards, warnings = list[Shard](), []
        for split, sets in held_out.items():
            for corpus in (TextCorpus.find(text, locator) for text in config.texts(split)):
                sets.append(_first_rows(corpus))
                shards += corpus.shards
        if config.drop_overlap:
            held = itertools.chain(
                *held_pairs, *(each.documents for each in itertools.chain(*held_out.values()))
            )
            gists, before = _gists(held), sum(len(corpus.shards) for corpus in train)
            train = [corpus.without(shards, gists) for corpus in train]
            if count := before - sum(len(corpus.shards) for corpus in train):
                warnings.append(f"Training files left out, since valid or test names them too: {count:,}")
        for split in () if config.corpora("train") else ("test", "valid"):
            if wanted := getattr(config.hold_out, split):
                held_out[split] = [_held_out(corpus, math.ceil(wanted / len(train))) for corpus in train]
                gists = _gists(text for each in held_out[split] for text in each.documents)
                train = [corpus.without((), gists) for corpus in train]
        for corpus in train:
            if not corpus.has_text():
                but = " but what valid or test has" * bool(corpus.avoided)
                raise UserError(f"data.train: {corpus.config.name} holds no text{but}")
            if hosts.is_first():
                corpus.check()
    return Texts(train, {split: sets for split, sets in held_out.items() if sets}, warnings)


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
    places = sorted((row, stripe) for stripe, each in enumerate(stripes) for row in range(len(each)))
    chosen = sorted((stripe, row) for row, stripe in places[:count])
    return HeldText(corpus.config, [stripes[stripe][row] for stripe, row in chosen])
