"""Reads TFRecord, for which TFDS itself needs TensorFlow.

A record is its length in 8 bytes, a checksum of that, its content, and a checksum of that. The first checksum
also shows where a record starts, so a file can be entered anywhere.
"""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import IO

import google_crc32c

from s2sjax.errors import UserError
from s2sjax.files import open_bytes

_HEADER, _CHECKSUM = 12, 4  # bytes
_POSSIBLE_HEADER = re.compile(rb"(?s)(?=(.{4}\0{4}.{4}))")  # of a record under 4 GB


def records(stream: IO[bytes], path: str) -> Iterator[bytes]:
    """Yields the records from where the stream stands, which is at the start of one."""
    length = _next_length(stream, path)
    while length is not None:
        content = stream.read(length)
        if stream.read(_CHECKSUM) != _checksum(content):
            raise UserError(f"{path} is cut off or damaged")
        length = _next_length(stream, path)  # now, since a reader that enters later would skip a bad header
        yield content


def between(stream: IO[bytes], path: str, start: int, end: int) -> Iterator[bytes]:
    """Yields the records that start in a range of bytes."""
    if start >= end:
        return
    if start:
        stream.seek(start)
        found = _POSSIBLE_HEADER.finditer(stream.read(end - start + _HEADER - 1))
        start = next((start + match.start() for match in found if _is_header(match[1])), end)
    stream.seek(start)
    unread = records(stream, path)
    while start < end and (record := next(unread, None)) is not None:
        start += _HEADER + len(record) + _CHECKSUM
        yield record


@functools.cache
def extent(path: str, wanted: range) -> tuple[int, int]:
    """Finds the range of bytes that holds these records, by reading up to them."""
    with open_bytes(path) as stream:
        sizes = [
            _HEADER + len(each) + _CHECKSUM for each in itertools.islice(records(stream, path), wanted.stop)
        ]
    return sum(sizes[: wanted.start]), sum(sizes)


def _next_length(stream: IO[bytes], path: str) -> int | None:
    if (header := stream.read(_HEADER)) and not _is_header(header):
        raise UserError(f"{path} is cut off or damaged")
    return int.from_bytes(header[:8], "little") if header else None


def _is_header(header: bytes) -> bool:
    return header[8:] == _checksum(header[:8])


def _checksum(content: bytes) -> bytes:
    """TensorFlow's masked CRC-32C."""
    crc = google_crc32c.value(content)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(_CHECKSUM, "little")
