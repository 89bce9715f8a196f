"""Finds and reads the corpora of one job."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from s2sjax.data.catalog import config_folder, locate
from s2sjax.data.corpus import CorpusConfig, Pair, read_pairs
from s2sjax.data.pairs import Pairs
from s2sjax.data.prepared import NOT_PREPARED, Prepared
from s2sjax.files import STANDARD_INPUT, anchored
from s2sjax.waiting import waiting

Whole = tuple[Pairs, list[int]]  # the pairs that have both sides, and the numbers of the others


@dataclass(frozen=True)
class Locator:
    """Where a job's corpora are. `beside` is its config, or that config's folder, and is searched first."""

    beside: Path | None = None
    prepared: Prepared = NOT_PREPARED
    kept: dict[object, Whole] = field(default_factory=dict, repr=False)  # to be asked for again

    def located(self, corpus: CorpusConfig) -> CorpusConfig:
        """Resolves the corpus's file names."""
        if corpus.data_dir:
            return corpus.model_copy(update={"data_dir": self.data_dir(corpus.data_dir)})
        paths = {key: locate(name, self.beside, self.prepared) for key, name in corpus.files.items()}
        return corpus.model_copy(update=paths)

    def data_dir(self, name: str) -> str:
        """Resolves the name of a folder of TensorFlow Datasets."""
        near = anchored(name, config_folder(self.beside))
        return near if os.path.exists(near) else anchored(name)

    def read(self, corpus: CorpusConfig, *, legacy: bool = False) -> Iterator[Pair]:
        return read_pairs(self.located(corpus), self.prepared, legacy=legacy)

    def read_whole(self, corpus: CorpusConfig, *, legacy: bool = False, keep: bool = False) -> Whole:
        """Reads a located corpus. With `keep` the next call reuses it, and for a pipe all calls do."""
        piped = any(map(_is_pipe, corpus.files.values()))
        key = corpus if piped else (corpus, legacy)
        whole = self.kept.pop(key, None) or self._read_whole(corpus, legacy)
        if keep or piped:
            self.kept[key] = whole
        return whole

    def _read_whole(self, corpus: CorpusConfig, legacy: bool) -> Whole:
        empty = []

        def with_both_sides() -> Iterator[Pair]:
            for number, pair in enumerate(read_pairs(corpus, self.prepared, legacy=legacy), 1):
                if all(pair):
                    yield pair
                else:
                    empty.append(number)

        with waiting(f"Reading {corpus.path or corpus.source or corpus.tfds}"):
            return Pairs(with_both_sides(), prepared=self.prepared), empty


def _is_pipe(name: str) -> bool:
    return name == STANDARD_INPUT or (os.path.exists(name) and not os.path.isfile(name))
