"""Tokenises a large corpus once, on all cores, into a file that is mapped into memory ever after.

The file holds the offsets of the sources and of the targets, the ids of both, what was lost of the
text as JSON, the length of that, and a CRC-32 of it all.
"""

import contextlib
import functools
import hashlib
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
from typing import IO, Any

import numpy as np

from s2sjax.data.encoded import EncodedCorpus, Ragged, encode_pairs
from s2sjax.data.pairs import Pairs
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

Tokenized = tuple[EncodedCorpus, TextChanges]


def tokenized(pairs: Pairs, tokenizer: Tokenizer, *, copying: bool, prefix: str = "") -> EncodedCorpus:
    """Reports what is lost of the text. A corpus that is small enough to be in memory is not cached."""
    encode = functools.partial(encode_pairs, tokenizer=tokenizer, copying=copying, prefix=prefix)
    key = _key(pairs, tokenizer, copying, prefix)
    corpus, changes = pairs.prepared.get(
        f"tokens/{key}.tokens",
        "the tokens of this corpus",
        make=lambda: _cached(pairs, encode, key) if pairs.spool.on_disk else _in_memory(pairs, encode),
        write=functools.partial(_copy_out, pairs, encode, key),
        read=functools.partial(_copy_in, len(pairs), key),
    )
    changes.report("Training texts", tokenizer.remedies)
    return corpus


def _in_memory(pairs: Pairs, encode: Callable[[Any], Tokenized]) -> Tokenized:
    with waiting("Tokenising the corpus"):
        parts = _tallied(map(encode, pairs.spool.chunks()), changes := TextChanges())
        return EncodedCorpus(*map(Ragged.concatenate, zip(*parts, strict=True))), changes


def _cached(pairs: Pairs, encode: Callable[[Any], Tokenized], key: str) -> Tokenized:
    path = cache_folder() / f"{key}.tokens"
    with explain_cache_faults(), one_at_a_time(key):
        remove_abandoned_drafts(path.parent)
        with waiting(f"Checking the tokenised corpus in {path}"):
            is_whole = _is_whole(path)
        if not is_whole:
            again = " again, since its cache is damaged," if path.exists() else ""
            _log.info(f"Tokenising the corpus of {len(pairs):,} pairs{again} into {path}")
            chunks = pairs.spool.chunks()
            parts = map_in_workers(encode, chunks) if pairs.spool.on_disk else map(encode, chunks)
            _write(path, _contents(parts, len(pairs)))
        return _mapped(path, len(pairs))


def _copy_out(pairs: Pairs, encode: Callable[[Any], Tokenized], key: str, stream: IO[bytes]) -> None:
    _cached(pairs, encode, key)
    with (cache_folder() / f"{key}.tokens").open("rb") as file:
        shutil.copyfileobj(file, stream, _BLOCK_BYTES)


def _copy_in(count: int, key: str, kept: str) -> Tokenized:
    """Into the cache, since a file on a bucket cannot be mapped."""
    path = cache_folder() / f"{key}.tokens"
    with explain_cache_faults(), one_at_a_time(key), waiting(f"Reading {kept}"):
        if not _is_whole(path):
            with replacing(path) as file, open_bytes(kept) as stream:
                shutil.copyfileobj(stream, file, _BLOCK_BYTES)
            if not _is_whole(path):
                raise UserError(f"{kept} is damaged; remove it, and run s2sjax prepare again")
        return _mapped(path, count)


def _tallied(parts: Iterable[Tokenized], changes: TextChanges) -> Iterator[EncodedCorpus]:
    for corpus, lost in parts:
        changes.update(lost)
        yield corpus


def _key(pairs: Pairs, tokenizer: Tokenizer, copying: bool, prefix: str) -> str:
    files = {name: hashlib.sha256(content).hexdigest() for name, content in tokenizer.files.items()}
    frames = tokenizer.encode_sources([""]), tokenizer.encode_targets([""])  # which may name the languages
    parts = [_FORMAT, metadata.version("s2sjax"), pairs.digest, files, frames, copying, prefix]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def _contents(parts: Iterable[Tokenized], count: int) -> Iterator[np.ndarray]:
    """The ids wait in scratch files until the largest is known: two bytes each halve what is resident."""
    offsets, done, largest = np.zeros((2, count + 1), np.int64), 1, 0
    changes = TextChanges()
    with contextlib.ExitStack() as stack:
        scratch = [stack.enter_context(tempfile.TemporaryFile(dir=cache_folder())) for _ in range(2)]
        for part in _tallied(parts, changes):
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
    lost = json.dumps([changes.counts, changes.examples, changes.lacking]).encode()
    yield np.frombuffer(lost + len(lost).to_bytes(_LENGTH_BYTES), np.uint8)


def _write(path: Path, arrays: Iterator[np.ndarray]) -> None:
    """Whole or not at all. Hosts that share the folder without locks each write the same bytes."""
    crc = 0
    with replacing(path) as file:
        for array in arrays:
            file.write(array.data)
            crc = zlib.crc32(array.data, crc)
        file.write(crc.to_bytes(_CRC_BYTES))


def _is_whole(path: Path) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as file:
        size, crc = os.fstat(file.fileno()).st_size - _CRC_BYTES, 0
        for start in range(0, size, _BLOCK_BYTES):
            crc = zlib.crc32(file.read(min(_BLOCK_BYTES, size - start)), crc)
        return size > 0 and file.read() == crc.to_bytes(_CRC_BYTES)


def _mapped(path: Path, count: int) -> Tokenized:
    content = np.asarray(np.memmap(path, np.uint8, "r"))[:-_CRC_BYTES]
    end = len(content) - _LENGTH_BYTES
    start = end - int.from_bytes(content[end:].tobytes())
    counts, examples, lacking = json.loads(content[start:end].tobytes())
    offsets, ids = np.split(content[:start], [2 * (count + 1) * 8])
    sources, targets = offsets.view(np.int64).reshape(2, -1)
    ids = ids.view(f"u{len(ids) // (sources[-1] + targets[-1])}")
    corpus = EncodedCorpus(Ragged(ids[: sources[-1]], sources), Ragged(ids[sources[-1] :], targets))
    return corpus, TextChanges(Counter(counts), examples, Counter(lacking))
