"""A corpus of raw text of any size. Only its list of files is ever held whole."""

import bisect
import dataclasses
import functools
import hashlib
import itertools
import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np

from s2sjax.data.catalog import locate_all
from s2sjax.data.filters import gist
from s2sjax.data.formats.shards import Reading, Shard, Stripes
from s2sjax.data.locator import Locator
from s2sjax.data.text_config import TextConfig
from s2sjax.errors import UserError
from s2sjax.files import file_identity, is_compressed

# The places at which a corpus is read at once. It is fixed, so that no batch depends on the hosts.
LANES = 64

_STRIPE_BYTES = 2**18
_STRIPE_BYTES_PER_TOKEN = 64  # of a row, at least, since a stripe's last row is not full
# The stripes that make it worth opening a file of these formats. Any other is entered for a single one.
_STRIPES_AT_ONCE = {"parquet": 1024, "array_record": 64}
_MOST_SAMPLED = 100_000  # stripes, which may be tiny files
_MOST_CHECKED = 4096  # files
_FEW_LANES, _LARGE_SHARD = 4, 2**28  # bytes


class Block(NamedTuple):
    """Stripes that one lane reads in turn. An epoch is all blocks, in a random order."""

    shard: Shard
    stripes: range


@dataclasses.dataclass(frozen=True)
class TextCorpus:
    """The shards of a corpus, which is also the sequence of its blocks."""

    config: TextConfig
    shards: tuple[Shard, ...]
    avoided: frozenset[str] = frozenset()  # the gists of documents that it leaves out

    @classmethod
    def find(cls, config: TextConfig, locator: Locator) -> Self:
        if config.tfds:
            from s2sjax.data.tfds import text_shards

            folder = config.data_dir and locator.data_dir(config.data_dir)
            shards = text_shards(config.tfds, str(config.split), config.column, folder)
        else:
            sizes = {path: n for name in config.text for path, n in locate_all(name, locator.beside).items()}
            shards = [Shard.of(path, size) for path, size in sizes.items() if size]
        if not shards:
            raise UserError(f"{config.name} holds no text")
        return cls(config, tuple(shards))

    @functools.cached_property
    def text_bytes(self) -> int:
        return sum(shard.text_bytes for shard in self.shards)

    @functools.cached_property
    def reading(self) -> Reading:
        """Narrows the stripes of a small corpus, so that each lane still gets several."""
        size = min(self.text_bytes // (4 * LANES), _STRIPE_BYTES)
        size = max(size, _STRIPE_BYTES_PER_TOKEN * self.config.length)
        return Reading(size, self.config.column, self.config.encoding)

    @functools.cached_property
    def digest(self) -> str:
        """Hashes the shards' sizes and the first text, so that a corpus may move, and is not read whole."""
        first = list(Reading(4096, *self.reading[1:]).stripes(self.shards[0], range(1)))
        shards = [(shard.size, shard.format, repr(shard.records)) for shard in self.shards]
        return hashlib.sha256(json.dumps([shards, first, sorted(self.avoided)]).encode()).hexdigest()

    def __len__(self) -> int:
        return self._first_blocks[-1]

    def __getitem__(self, index: int) -> Block:
        place = bisect.bisect_right(self._first_blocks, index) - 1
        shard, (first, end) = self.shards[place], self._first_blocks[place : place + 2]
        part, parts, stripes = index - first, end - first, self.reading.count(shard)
        if is_compressed(shard.path):  # its end is unknown, so the lanes that share it take turns
            return Block(shard, range(part, sys.maxsize, parts))
        return Block(shard, range(stripes * part // parts, stripes * (part + 1) // parts))

    @functools.cached_property
    def _first_blocks(self) -> list[int]:
        """Numbers the blocks. None is more than a lane's share of the corpus, unless one stripe is."""

        def blocks(shard: Shard) -> int:
            stripes = self.reading.count(shard)
            at_once = stripes if is_compressed(shard.path) else _STRIPES_AT_ONCE.get(shard.format, 1)
            return min(stripes, math.ceil(max(stripes / at_once, LANES * shard.text_bytes / self.text_bytes)))

        return list(itertools.accumulate(map(blocks, self.shards), initial=0))

    def read(self, block: Block) -> Stripes:
        """Yields the documents of each stripe, without those that are avoided."""
        for documents in self.reading.stripes(*block):
            yield [*itertools.filterfalse(self._is_avoided, documents)] if self.avoided else documents

    def _is_avoided(self, text: str) -> bool:
        """Whether a document is held out, or is a row of a table that has such a cell."""
        return not self.avoided.isdisjoint(map(gist, {text, *text.split("\t")}))

    def crowded(self) -> list[Shard]:
        """Lists the large compressed shards that many lanes share, each of which decompresses all of it."""
        counts = np.diff(self._first_blocks).tolist()
        shared = (shard for shard, count in zip(self.shards, counts, strict=True) if count > _FEW_LANES)
        return [shard for shard in shared if is_compressed(shard.path) and shard.size > _LARGE_SHARD]

    def sample(self, characters: int) -> Iterator[list[str]]:
        """Yields stripes from all over the corpus, with about that many characters, or else all of them.

        They depend on no seed. A compressed or packed file gives its share from its start.
        """
        if self.text_bytes <= characters:
            for documents in self.stripes():
                yield documents
                if (characters := characters - sum(map(len, documents))) <= 0:  # the estimate was low
                    return
            return
        for shard, stripes in self._drawn(characters).items():
            from_start = is_compressed(shard.path) or shard.is_packed
            for wanted in [range(len(stripes))] if from_start else (range(n, n + 1) for n in stripes):
                yield from self.read(Block(shard, wanted))

    def _drawn(self, size: int) -> dict[Shard, list[int]]:
        """Draws stripes with about that many bytes in all."""
        firsts = list(itertools.accumulate(map(self.reading.count, self.shards), initial=0))
        order = np.random.default_rng(0).choice(firsts[-1], min(firsts[-1], _MOST_SAMPLED), replace=False)
        drawn, width = defaultdict(list), self.reading.stripe_bytes
        for index in order.tolist():
            shard = self.shards[place := bisect.bisect_right(firsts, index) - 1]
            drawn[shard].append(stripe := index - firsts[place])
            if (size := size - min(width, shard.text_bytes - stripe * width)) <= 0:
                break
        return drawn

    def stripes(self) -> Stripes:
        """Reads the whole corpus, in order."""
        for shard in self.shards:
            count = sys.maxsize if is_compressed(shard.path) else self.reading.count(shard)
            yield from self.read(Block(shard, range(count)))

    def check(self) -> None:
        """Opens the shards, so that a damaged one is named before the first step where that is possible."""
        with ThreadPoolExecutor(16) as threads:
            list(threads.map(self.reading.check, self.shards[:: math.ceil(len(self.shards) / _MOST_CHECKED)]))

    def without(self, shards: Sequence[Shard], gists: frozenset[str]) -> Self:
        """Leaves out whole shards, and documents by their gists."""

        def identity(shard: Shard) -> object:
            return file_identity(shard.path, 0) or shard.path, shard.records

        held = set(map(identity, shards))
        kept = tuple(shard for shard in self.shards if not held or identity(shard) not in held)
        return dataclasses.replace(self, shards=kept, avoided=self.avoided | gists)
