"""Tokenises a large corpus once, on all cores, into a file that is mapped into memory ever after.

The file holds the offsets of the sources and of the targets, the ids of both, the changes to the
text as JSON, the length of that, and a CRC-32 of it all.
"""

import functools
import hashlib
import io
import json
import logging
import os
import shutil
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8

from s2sjax.data.encoded import EncodedCorpus, Ragged, encode_pairs
from s2sjax.data.pairs import Pairs
from s2sjax.data.prepared import key_of
from s2sjax.data.spool import cache_folder, explain_cache_faults, one_at_a_time
from s2sjax.data.text_changes import TextChanges
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.data.workers import map_in_workers
from s2sjax.drafts import remove_abandoned_drafts
from s2sjax.errors import UserError
from s2sjax.files import open_bytes, replacing
from s2sjax.waiting import waiting

_log = logging.getLogger(__name__)

_FORMAT = 2  # raise it when the file's layout, or the ids that some text gets, changes
_BLOCK_BYTES = 2**22
_CRC_BYTES = 4
_LENGTH_BYTES = 8

Content = UInt8[np.ndarray, " bytes"]
Tokenized = tuple[EncodedCorpus, TextChanges]


def tokenized(pairs: Pairs, tokenizer: Tokenizer, *, copying: bool, prefix: str = "") -> EncodedCorpus:
    """Tokenises the pairs, and reports the text that this changes. A corpus in memory is not cached."""
    encode = functools.partial(encode_pairs, tokenizer=tokenizer, copying=copying, prefix=prefix)
    key = _key(pairs, tokenizer, copying, prefix)

    def make() -> Content:
        if pairs.spool.on_disk:
            return _cached(key, functools.partial(_tokenise_into, pairs, encode))
        with waiting("Tokenising the corpus"):
            arrays = _contents(map(encode, pairs.spool.chunks()), len(pairs), io.BytesIO)
            return np.frombuffer(b"".join(_with_checksum(arrays)), np.uint8)

    content = pairs.prepared.get(
        f"tokens/{key}.tokens",
        "the tokens of this corpus",
        make=make,
        write=lambda stream: stream.write(make().data),
        read=lambda prepared: _cached(key, functools.partial(_copy_into, prepared)),
    )
    corpus, changes = _parsed(content, len(pairs))
    changes.report("Training texts", tokenizer.remedies)
    return corpus


def _cached(key: str, fill: Callable[[Path], None]) -> Content:
    """Maps the cache's file into memory, after `fill` has written it if it was missing or damaged."""
    path = cache_folder() / f"{key}.tokens"
    with explain_cache_faults(), one_at_a_time(key):
        remove_abandoned_drafts(path.parent)
        with waiting(f"Checking the tokenised corpus in {path}"):
            is_whole = _is_whole(path)
        if not is_whole:
            fill(path)
        return np.asarray(np.memmap(path, np.uint8, "r"))


def _tokenise_into(pairs: Pairs, encode: Callable[[Any], Tokenized], path: Path) -> None:
    """Writes the cache's file. Hosts that share the folder without locks each write the same bytes."""
    again = " again, since its cache is damaged," if path.exists() else ""
    _log.info(f"Tokenising the corpus of {len(pairs):,} pairs{again} into {path}")
    scratch = functools.partial(tempfile.TemporaryFile, dir=path.parent)
    arrays = _contents(map_in_workers(encode, pairs.spool.chunks()), len(pairs), scratch)
    with replacing(path) as file:
        file.writelines(_with_checksum(arrays))


def _copy_into(prepared: str, path: Path) -> None:
    """Copies a prepared file into the cache, since one on a bucket cannot be mapped."""
    with waiting(f"Reading {prepared}"), replacing(path) as file, open_bytes(prepared) as stream:
        shutil.copyfileobj(stream, file, _BLOCK_BYTES)
    if not _is_whole(path):
        raise UserError(f"{prepared} is damaged; remove it, and run s2sjax prepare again")


def _key(pairs: Pairs, tokenizer: Tokenizer, copying: bool, prefix: str) -> str:
    files = {name: hashlib.sha256(content).hexdigest() for name, content in tokenizer.files.items()}
    frames = tokenizer.encode_sources([""]), tokenizer.encode_targets([""])  # which may name the languages
    parts = [_FORMAT, metadata.version("s2sjax"), pairs.digest, files, frames, copying, prefix]
    return key_of(parts)


def _contents(parts: Iterable[Tokenized], count: int, new_file: Callable[[], Any]) -> Iterator[np.ndarray]:
    """Yields the file's arrays. Ids wait in scratch files until it is known whether two bytes hold each."""
    offsets, done, largest = np.zeros((2, count + 1), np.int64), 1, 0
    changes = TextChanges()
    with new_file() as sources, new_file() as targets:
        scratch = (sources, targets)
        for part, changed in parts:
            changes.update(changed)
            end = done + len(part.sources.lengths)
            for side, file, own in zip(part, scratch, offsets, strict=True):
                file.write(side.ids.tobytes())
                own[done:end] = own[done - 1] + side.offsets[1:]
                largest = max(largest, side.ids.max())
            done = end
        yield offsets
        for file in scratch:
            file.seek(0)
            while block := file.read(_BLOCK_BYTES):
                yield np.frombuffer(block, np.int32).astype(np.uint16 if largest < 2**16 else np.uint32)
    counted = json.dumps([changes.counts, changes.examples, changes.lacking]).encode()
    yield np.frombuffer(counted + len(counted).to_bytes(_LENGTH_BYTES), np.uint8)


def _with_checksum(arrays: Iterable[np.ndarray]) -> Iterator[memoryview | bytes]:
    crc = 0
    for array in arrays:
        yield array.data
        crc = zlib.crc32(array.data, crc)
    yield crc.to_bytes(_CRC_BYTES)


def _is_whole(path: Path) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as file:
        size, crc = os.fstat(file.fileno()).st_size - _CRC_BYTES, 0
        for start in range(0, size, _BLOCK_BYTES):
            crc = zlib.crc32(file.read(min(_BLOCK_BYTES, size - start)), crc)
        return size > 0 and file.read() == crc.to_bytes(_CRC_BYTES)


def _parsed(content: Content, count: int) -> Tokenized:
    content = content[:-_CRC_BYTES]
    end = len(content) - _LENGTH_BYTES
    start = end - int.from_bytes(content[end:].tobytes())
    counts, examples, lacking = json.loads(content[start:end].tobytes())
    offsets, ids = np.split(content[:start], [2 * (count + 1) * 8])
    sources, targets = offsets.view(np.int64).reshape(2, -1)
    ids = ids.view(f"u{len(ids) // (sources[-1] + targets[-1])}")
    corpus = EncodedCorpus(Ragged(ids[: sources[-1]], sources), Ragged(ids[sources[-1] :], targets))
    return corpus, TextChanges(Counter(counts), examples, Counter(lacking))
