"""Reads the documents of a large file from its middle.

A file is cut into stripes of about equal size, and each document belongs to one of them. Reading a stripe
reads nothing before it, except in a compressed file, and within one row group of Parquet.
"""

import itertools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from s2sjax.data.formats import tfrecord
from s2sjax.errors import UserError
from s2sjax.files import format_suffix, is_compressed, is_remote, open_bytes

Stripes = Iterator[list[str]]

_NUMBERED = re.compile(r"-\d+-of-\d+$")  # as in c4-train.tfrecord-00000-of-01024
_FORMATS = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".array_record", ".arrayrecord"), "array_record"),
    **dict.fromkeys((".tfrecord", ".tfrecords"), "tfrecord"),
    ".parquet": "parquet",
}
_UNREAD = (".csv", ".xlsx", ".tmx", ".zip", ".zst", ".zstd", ".tar", ".tgz", ".arrow")
_LONGEST_LINE = 2**20  # bytes of plain text that always stay together
_LONGEST_RECORD = 2**28  # bytes
_LONGEST_WORD = 64  # bytes
_ROWS_AT_ONCE = 64
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class Shard(NamedTuple):
    """A file of documents."""

    path: str
    size: int  # in bytes, as stored
    format: str  # text, json, parquet, array_record or tfrecord
    records: range | None = None  # those that a slice of a TFDS split takes, if not all
    has_examples: bool = False  # whether Parquet holds tf.Examples, as that of TFDS does

    @staticmethod
    def of(path: str, size: int) -> "Shard":
        """Tells a file's format by its name. One that names none is plain text."""
        suffix = _NUMBERED.sub("", format_suffix(path))
        stored_as = _FORMATS.get(suffix, "text")
        if suffix in _UNREAD or (is_compressed(path) and stored_as not in ("text", "json")):
            raise UserError(
                f"{path} cannot be streamed; save it as text or JSON lines (plain, .gz, .bz2 or .xz), "
                "or as Parquet, ArrayRecord or TFRecord"
            )
        return Shard(path, size, stored_as)

    @property
    def text_bytes(self) -> int:
        """An estimate of the text that it holds."""
        return self.size * (3 if is_compressed(self.path) else 2 if self.is_packed else 1)

    @property
    def is_packed(self) -> bool:
        """Whether it has an index and compresses its own parts."""
        return self.format in ("parquet", "array_record")


class Reading(NamedTuple):
    """How a corpus's shards are read."""

    stripe_bytes: int
    column: str = "text"
    encoding: str = "utf-8"

    def count(self, shard: Shard) -> int:
        """Counts a shard's stripes. Of a compressed file, that is an estimate."""
        return math.ceil(shard.text_bytes / self.stripe_bytes)

    def stripes(self, shard: Shard, wanted: range) -> Stripes:
        """Yields the documents of each wanted stripe, until the file ends."""
        return _READERS[shard.format](self, shard, wanted)

    def check(self, shard: Shard) -> None:
        """Reads a shard's start and, where that is cheap, its end, which finds one that is cut off."""
        narrow = self._replace(stripe_bytes=4096)
        last = narrow.count(shard) - 1
        has_index_or_none = shard.is_packed or is_compressed(shard.path)
        for wanted in [range(1)] if has_index_or_none else [range(1), range(max(last - 16, 1), last + 1)]:
            list(narrow.stripes(shard, wanted))


def _plain_text(reading: Reading, shard: Shard, wanted: range) -> Stripes:
    for start, content in _lines(shard.path, wanted, reading.stripe_bytes, _LONGEST_LINE):
        text = _decoded(content, reading.encoding, shard, start)
        if "\0" in text:
            raise UserError(f"{shard.path}, byte {start + content.find(0):,}: a NUL, so this is not text")
        yield re.sub("\r\n?", "\n", text).removesuffix("\n").split("\n") if text else []


def _json_lines(reading: Reading, shard: Shard, wanted: range) -> Stripes:
    for start, content in _lines(shard.path, wanted, reading.stripe_bytes, _LONGEST_RECORD):
        documents = []
        for line in content.split(b"\n"):
            if (text := _decoded(line, reading.encoding, shard, start)).strip():
                documents.append(_json_field(text, reading.column, f"{shard.path}, byte {start:,}"))
            start += len(line) + 1
        yield documents


def _json_field(line: str, column: str, place: str) -> str:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UserError(f"{place}: the line is not a whole JSON object, so it is damaged or not JSON lines")
    if not isinstance(text := record.get(column, 0), str | None):
        raise _no_column(place, column, [key for key in record if isinstance(record[key], str)])
    # An escape can spell half of an emoji, which has no UTF-8.
    return _LONE_SURROGATE.sub("\ufffd", text) if text and "\\u" in line else text or ""


def _lines(path: str, wanted: range, size: int, longest: int) -> Iterator[tuple[int, bytes]]:
    """Yields each stripe's place and bytes. It ends with the line that its last byte is followed by.

    A line that goes on for `longest` bytes more is cut after a word. This only ever reads forward.
    """
    with open_bytes(path, read_ahead=size + size // 8) as stream:
        at_line_start = True

        def finish_line(edge: int) -> bytes:
            nonlocal at_line_start
            if (place := stream.tell()) > edge and (at_line_start or place >= edge + longest):
                return b""
            rest = stream.readline(edge + longest - place)
            at_line_start = rest.endswith(b"\n")
            return rest if at_line_start else rest + _rest_of_word(stream)

        for stripe in wanted:
            start, end = stripe * size, (stripe + 1) * size
            if start:
                stream.seek(max(start, stream.tell()))
                finish_line(start)
            if not stream.peek(1):  # type: ignore[attr-defined]
                return
            place = stream.tell()
            yield place, stream.read(max(end - place, 0)) + finish_line(end)


def _rest_of_word(stream: Any) -> bytes:
    """Reads up to a space, or in a script that has none, up to the start of a character."""
    word = b""
    while (byte := stream.peek(1)[:1]) and not byte.isspace():
        if len(word) >= _LONGEST_WORD + 3 * (byte[0] >> 6 == 0b10):
            break
        word += stream.read(1)
    return word


def _decoded(content: bytes, encoding: str, shard: Shard, start: int) -> str:
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise UserError(
            f"{shard.path}, byte {start + error.start:,}: not {encoding} text; save it as UTF-8, or name its "
            "encoding, as in encoding: cp1252"
        ) from None


def _parquet(reading: Reading, shard: Shard, wanted: range) -> Stripes:
    import pyarrow.parquet

    column = "data" if shard.has_examples else reading.column
    with open_bytes(shard.path, read_ahead=2**16) as stream:
        try:
            file = pyarrow.parquet.ParquetFile(
                stream, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True
            )
            texts = [each.name for each in file.schema_arrow if "string" in str(each.type).split("<")[0]]
            if not shard.has_examples and column not in texts:
                raise _no_column(shard.path, column, texts)
            sizes = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            cells, place = None, 0
            for rows in _record_ranges(reading, shard, wanted, sum(sizes)):
                if cells is None or rows.start != place:
                    cells = _cells(file, column, sizes, rows.start)
                found, place = list(itertools.islice(cells, len(rows))), rows.stop
                yield _examples(found, reading, shard) if shard.has_examples else [c or "" for c in found]
        except (pyarrow.ArrowException, UnicodeDecodeError) as error:
            raise _damaged(shard, "Parquet", error) from None


def _cells(file: Any, column: str, sizes: list[int], start: int) -> Iterator[Any]:
    """Yields a column from the row `start` on. Only a row group can be entered, so it begins with one."""
    for group, size in enumerate(sizes):
        if start >= size:
            start -= size
            continue
        for batch in file.iter_batches(_ROWS_AT_ONCE, [group], [column], use_threads=False):
            yield from batch.column(0)[start:].to_pylist()
            start = max(start - len(batch), 0)


def _array_record(reading: Reading, shard: Shard, wanted: range) -> Stripes:
    from array_record.python.array_record_module import ArrayRecordReader

    try:
        reader = ArrayRecordReader(shard.path, "readahead_buffer_size:0,max_parallelism:0")
        for rows in _record_ranges(reading, shard, wanted, reader.num_records()):
            yield _examples(reader.read(rows.start, rows.stop) if rows else [], reading, shard)
        reader.close()
    except RuntimeError as error:
        if is_remote(shard.path):  # its own client tells an outage or a refusal from damage only in words
            raise UserError(f"{shard.path} cannot be read: {' '.join(str(error).split())}") from error
        raise _damaged(shard, "ArrayRecord", error) from None


def _record_ranges(reading: Reading, shard: Shard, wanted: range, stored: int) -> Iterator[range]:
    """Deals a shard's records evenly among its stripes."""
    records, count = shard.records or range(stored), reading.count(shard)
    for stripe in range(wanted.start, min(wanted.stop, count), wanted.step):
        yield records[len(records) * stripe // count : len(records) * (stripe + 1) // count]


def _tfrecord(reading: Reading, shard: Shard, wanted: range) -> Stripes:
    size = reading.stripe_bytes
    with open_bytes(shard.path, read_ahead=size + size // 8) as stream:
        first, last = tfrecord.extent(shard.path, shard.records) if shard.records else (0, shard.size)
        for stripe in range(wanted.start, min(wanted.stop, reading.count(shard)), wanted.step):
            start, end = max(stripe * size, first), min((stripe + 1) * size, last)
            yield _examples(tfrecord.between(stream, shard.path, start, end), reading, shard)


def _examples(records: Iterable[bytes], reading: Reading, shard: Shard) -> list[str]:
    """Takes the text out of each tf.Example."""
    from google.protobuf.message import DecodeError
    from tensorflow_datasets.proto import tf_example_pb2

    documents = []
    for record in records:
        try:
            features = tf_example_pb2.Example.FromString(record).features.feature
            texts = [key for key in features if features[key].HasField("bytes_list")]
            if reading.column not in texts:
                raise _no_column(shard.path, reading.column, sorted(texts))
            documents.append(b"\n".join(features[reading.column].bytes_list.value).decode())
        except (DecodeError, UnicodeDecodeError):
            raise UserError(f"{shard.path} has a record that is not a tf.Example with UTF-8 text") from None
    return documents


def _no_column(place: str, column: str, texts: list[str]) -> UserError:
    choice = f"choose with column from {', '.join(texts)}" if texts else "nor has it any other"
    return UserError(f"{place}: no text field {column!r}; {choice}")


def _damaged(shard: Shard, stored_as: str, error: Exception) -> UserError:
    return UserError(f"{shard.path} is damaged or not {stored_as}: {' '.join(str(error).split())[:200]}")


_READERS: dict[str, Callable[[Reading, Shard, range], Stripes]] = {
    "text": _plain_text,
    "json": _json_lines,
    "parquet": _parquet,
    "array_record": _array_record,
    "tfrecord": _tfrecord,
}
