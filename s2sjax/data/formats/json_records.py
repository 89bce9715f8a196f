"""Reads JSON Lines and JSON arrays."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from s2sjax.data.formats.grid import AsCell, Grid, Row, Rows, grid_of_records
from s2sjax.data.spool import Spool
from s2sjax.data.text import read_lines
from s2sjax.errors import UserError

_NOT_SPACE = re.compile(r"\S")
_LINES_AT_ONCE = 2000
_DEEPEST = 100  # levels of nesting, which keeps all that walks a record far from Python's own limit


def read_json(path: str, encoding: str, as_cell: AsCell) -> Grid:
    values = Spool(_values(path, read_lines(path, encoding)))
    records: Iterable[Any] = Spool(_unwrap(*values)) if len(values) == 1 else values
    if all(isinstance(record, list) for record in records):
        rows = Rows(lambda: (Row(n, list(map(as_cell, record))) for n, record in enumerate(records, start=1)))
        return Grid(path, "record", rows)
    for number, record in enumerate(records, start=1):
        if not isinstance(record, dict):
            raise UserError(f"{path}, record {number}: expected an object with a source and a target")
    return grid_of_records(path, "record", records, as_cell)


def _values(path: str, lines: Iterator[str]) -> Iterator[Any]:
    """Yields one JSON value after another, however they are spread over lines. Each is in memory whole."""

    def with_unique_keys(items: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(items)) < len(items):
            raise UserError(f"{path}: an object repeats a key: {', '.join(key for key, _ in items)}")
        return record

    # Numbers stay as they were spelled: 1.50 is not 1.5 to a translator.
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, object_pairs_hook=with_unique_keys)
    text, end, lines_before = "", 0, 0
    cut_off: json.JSONDecodeError | None = None
    # Reading as much again as is waiting keeps the work on a long value linear.
    while more := list(itertools.islice(lines, max(_LINES_AT_ONCE, text.count("\n", end)))):
        lines_before += text.count("\n", 0, end)
        text, end, cut_off = text[end:] + "\n".join(more) + "\n", 0, None
        while not cut_off and (start := _NOT_SPACE.search(text, end)):
            try:
                value, end = decoder.raw_decode(text, start.start())
            except json.JSONDecodeError as error:
                if _NOT_SPACE.search(text, error.pos):
                    raise _invalid(path, lines_before + error.lineno, error) from None
                cut_off = error
            except RecursionError:
                raise _too_deep(path, lines_before + text.count("\n", 0, start.start()) + 1) from None
            else:
                brackets = text.count("{", start.start(), end) + text.count("[", start.start(), end)
                if brackets > _DEEPEST and _is_too_deep(value):
                    raise _too_deep(path, lines_before + text.count("\n", 0, start.start()) + 1)
                yield value
    if cut_off:
        raise _invalid(path, lines_before + min(cut_off.lineno, text.count("\n")), cut_off)


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(_DEEPEST):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
    return bool(level)


def _too_deep(path: str, line: int) -> UserError:
    return UserError(f"{path}, line {line}: a record is nested more than {_DEEPEST} levels deep")


def _invalid(path: str, line: int, error: json.JSONDecodeError) -> UserError:
    reason = (
        "a string does not end on its line" if error.doc[error.pos : error.pos + 1] == "\n" else error.msg
    )
    return UserError(f"{path}, line {line}: not valid JSON ({reason})")


def _unwrap(value: Any) -> list[Any]:
    """Finds the records in a file's only value: `[...]`, `{"data": [...]}`, or the value itself."""
    candidates = value.values() if isinstance(value, dict) else [value]
    lists = [
        items
        for items in candidates
        if isinstance(items, list) and any(isinstance(item, dict | list) for item in items)
    ]
    return lists[0] if len(lists) == 1 else [value]
