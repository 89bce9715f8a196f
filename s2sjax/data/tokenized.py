"""Tokenises a large corpus once, on all cores, into a file that is mapped into memory ever after.

The file holds the offsets of the sources and of the targets, the ids of both, and a CRC-32 of all that.
"""

import contextlib
import functools
import hashlib
import itertools
import json
import logging
import os
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

import numpy as np

from s2sjax.data.cache import cache_folder, explain_cache_faults, one_at_a_time
from s2sjax.data.encoded import EncodedCorpus, Ragged, encode_pairs
from s2sjax.data.pairs import Pairs
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.data.workers import map_in_workers

_log = logging.getLogger(__name__)

_FORMAT = 1  # raise it when the file's layout, or the ids that some text gets, changes
_BLOCK_BYTES = 2**22
_CRC_BYTES = 4


def tokenized(pairs: Pairs, tokenizer: Tokenizer, *, copying: bool, prefix: str = "") -> EncodedCorpus:
    """A corpus that is small enough to be in memory takes seconds, and is not cached."""
    encode = functools.partial(encode_pairs, tokenizer=tokenizer, copying=copying, prefix=prefix)
    if not pairs.spool.on_disk:
        return EncodedCorpus(*map(Ragged.concatenate, zip(*map(encode, pairs.spool.chunks()), strict=True)))
    key = _key(pairs, tokenizer, copying, prefix)
    path = cache_folder() / f"{key}.tokens"
    with explain_cache_faults(), one_at_a_time(key):
        if not _is_whole(path):
            again = " again, since its cache is damaged," if path.exists() else ""
            _log.info(f"Tokenising the corpus of {len(pairs):,} pairs{again} into {path}")
            _write(path, _contents(map_in_workers(encode, pairs.spool.chunks()), len(pairs)))
        return _mapped(path, len(pairs))


def _key(pairs: Pairs, tokenizer: Tokenizer, copying: bool, prefix: str) -> str:
    files = {name: hashlib.sha256(content).hexdigest() for name, content in tokenizer.files.items()}
    parts = [_FORMAT, metadata.version("s2sjax"), pairs.digest, files, copying, prefix]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def _contents(parts: Iterable[EncodedCorpus], count: int) -> Iterator[np.ndarray]:
    """The ids wait in scratch files until the largest is known: two bytes each halve what is resident."""
    offsets, done, largest = np.zeros((2, count + 1), np.int64), 1, 0
    with contextlib.ExitStack() as stack:
        scratch = [stack.enter_context(tempfile.TemporaryFile(dir=cache_folder())) for _ in range(2)]
        for part in parts:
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


def _write(path: Path, arrays: Iterator[np.ndarray]) -> None:
    """Whole or not at all. Hosts that share the folder without locks each write the same bytes."""
    draft, crc = path.with_suffix(f".{uuid.uuid4().hex}.part"), 0
    first = next(arrays)  # which takes nearly all the time, so a killed process seldom leaves a draft
    try:
        with draft.open("wb") as file:
            for array in itertools.chain([first], arrays):
                file.write(array.data)
                crc = zlib.crc32(array.data, crc)
            file.write(crc.to_bytes(_CRC_BYTES))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _is_whole(path: Path) -> bool:
    if not path.exists():
        return False
    with path.open("rb") as file:
        size, crc = os.fstat(file.fileno()).st_size - _CRC_BYTES, 0
        for start in range(0, size, _BLOCK_BYTES):
            crc = zlib.crc32(file.read(min(_BLOCK_BYTES, size - start)), crc)
        return size > 0 and file.read() == crc.to_bytes(_CRC_BYTES)


def _mapped(path: Path, count: int) -> EncodedCorpus:
    content = np.asarray(np.memmap(path, np.uint8, "r"))[:-_CRC_BYTES]
    offsets, ids = np.split(content, [2 * (count + 1) * 8])
    sources, targets = offsets.view(np.int64).reshape(2, -1)
    ids = ids.view(f"u{len(ids) // (sources[-1] + targets[-1])}")
    return EncodedCorpus(Ragged(ids[: sources[-1]], sources), Ragged(ids[sources[-1] :], targets))
