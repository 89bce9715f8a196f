"""Reads JSON Lines and JSON arrays."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from s2sjax.data.formats.grid import AsCell, Grid, Rows
from s2sjax.data.spool import Spool
from s2sjax.data.text import read_lines
from s2sjax.errors import UserError

_NOT_SPACE = re.compile(r"\S")
_LINES_AT_ONCE = 2000
_DEEPEST = 100  # levels of nesting, which keeps all that walks a record far from Python's own limit


def read_json(path: str, encoding: str, as_cell: AsCell) -> Grid:
    """Makes a column for each key, in order of appearance. Nested keys are joined: `translation.en`."""
    values = Spool(_values(path, read_lines(path, encoding)))
    records: Iterable[Any] = Spool(_unwrap(*values)) if len(values) == 1 else values
    if all(isinstance(record, list) for record in records):
        return Grid(path, "record", Rows.numbered(lambda: ([*map(as_cell, each)] for each in records)))
    for number, record in enumerate(records, start=1):
        if not isinstance(record, dict):
            raise UserError(f"{path}, record {number}: expected an object with a source and a target")
    flat = Spool(_flatten(record, as_cell) for record in records)
    names = list(dict.fromkeys(itertools.chain.from_iterable(flat)))
    return Grid(path, "record", Rows.numbered(lambda: ([*map(each.get, names)] for each in flat)), names)


def _flatten(record: dict[str, Any], as_cell: AsCell, prefix: str = "") -> dict[str, str | None]:
    cells: dict[str, str | None] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells |= _flatten(value, as_cell, f"{prefix}{key}.")
        else:
            cells[f"{prefix}{key}"] = as_cell(value)
    return cells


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
                _check_depth(value, spelling=text[start.start() : end])
            except json.JSONDecodeError as error:
                if _NOT_SPACE.search(text, error.pos):
                    raise _invalid(path, lines_before + error.lineno, error) from None
                cut_off = error
            except RecursionError:
                line = lines_before + text.count("\n", 0, start.start()) + 1
                fault = f"a record is nested more than {_DEEPEST} levels deep"
                raise UserError(f"{path}, line {line}: {fault}") from None
            else:
                yield value
    if cut_off:
        raise _invalid(path, lines_before + min(cut_off.lineno, text.count("\n")), cut_off)


def _check_depth(value: Any, spelling: str) -> None:
    """Raises a `RecursionError` for a value that is nested too deeply, as the decoder does much later."""
    if spelling.count("{") + spelling.count("[") <= _DEEPEST:
        return
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(_DEEPEST):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
    if level:
        raise RecursionError


def _invalid(path: str, line: int, error: json.JSONDecodeError) -> UserError:
    reason = "a string does not end on its line" if error.doc.startswith("\n", error.pos) else error.msg
    return UserError(f"{path}, line {line}: not valid JSON ({reason})")


def _unwrap(value: Any) -> list[Any]:
    """Finds the records in a file's only value: `[...]`, `{"data": [...]}`, or the value itself."""
    candidates = value.values() if isinstance(value, dict) else [value]
    lists = [items for items in candidates if isinstance(items, list)]
    lists = [items for items in lists if any(isinstance(item, dict | list) for item in items)]
    return lists[0] if len(lists) == 1 else [value]
