"""JSON Lines and JSON arrays."""

import json
import re
from collections.abc import Iterator
from typing import Any

from s2sjax.data.formats.table import Row, Table, as_cell, table_of_records
from s2sjax.data.text import read_lines
from s2sjax.errors import UserError

_NOT_SPACE = re.compile(r"\S")


def read_json(path: str, encoding: str) -> Table:
    values = list(_values(path, "\n".join(read_lines(path, encoding))))
    records = _unwrap(values[0]) if len(values) == 1 else values
    if all(isinstance(record, list) for record in records):
        rows = [Row(number, list(map(as_cell, record))) for number, record in enumerate(records, start=1)]
        return Table(path, "record", rows)
    for number, record in enumerate(records, start=1):
        if not isinstance(record, dict):
            raise UserError(f"{path}, record {number}: expected an object with a source and a target")
    return table_of_records(path, "record", records)


def _values(path: str, text: str) -> Iterator[Any]:
    """One JSON value after another, however they are spread over lines."""

    def with_unique_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(items)) < len(items):
            raise UserError(f"{path}: an object repeats a key: {', '.join(key for key, _ in items)}")
        return record

    # Numbers stay as they were spelled: 1.50 is not 1.5 to a translator.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=with_unique_keys)
    end = 0
    while start := _NOT_SPACE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg})") from None
        yield value


def _unwrap(value: Any) -> list[Any]:
    """The records in a file's only value: `[...]`, `{"data": [...]}`, or the value itself."""
    candidates = value.values() if isinstance(value, dict) else [value]
    lists = [
        items
        for items in candidates
        if isinstance(items, list) and any(isinstance(item, dict | list) for item in items)
    ]
    return lists[0] if len(lists) == 1 else [value]
