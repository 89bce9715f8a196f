"""Reads a corpus of sentence pairs from two parallel files or from one table."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import pydantic

from s2sjax.data.columns import Column, select_columns
from s2sjax.data.files import STANDARD_INPUT, check_file, display_name, format_suffix
from s2sjax.data.formats.delimited import read_delimited
from s2sjax.data.formats.json_records import read_json
from s2sjax.data.formats.table import Table
from s2sjax.data.header import split_header
from s2sjax.data.text import read_lines
from s2sjax.errors import UserError
from s2sjax.settings import Settings

_PADDING = " \t\r\n"


class Pair(NamedTuple):
    source: str
    target: str


class CorpusConfig(Settings):
    """Where a corpus is: `source` and `target`, which match line by line, or the table at `path`."""

    source: str | None = None
    target: str | None = None
    path: str | None = None
    encoding: str = "utf-8"
    # The rest apply to a table, and are needed only where the file leaves them in doubt.
    columns: tuple[Column, Column] | None = None
    header: bool | None = None
    delimiter: str | None = None
    sheet: str | None = None

    @pydantic.field_validator("source", "target", "path", mode="before")
    @classmethod
    def _accept_path_objects(cls, path: Any) -> Any:
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @pydantic.field_validator("columns", mode="before")
    @classmethod
    def _parse_columns(cls, columns: Any) -> Any:
        if columns is None:
            return None
        parts = columns.split(",") if isinstance(columns, str) else columns
        if not isinstance(parts, list | tuple) or len(parts) != 2:
            raise ValueError(f"give two names or positions, as SOURCE,TARGET, not {columns!r}")
        if any(isinstance(part, bool) for part in parts):
            raise ValueError("YAML reads a bare no or yes as a truth value; put the name in quotes")
        texts = [str(part).strip() for part in parts]
        parsed = tuple(int(text) if text.isdecimal() else text for text in texts)
        if 0 in parsed:
            raise ValueError("positions count from 1")
        return parsed

    @pydantic.field_validator("delimiter")
    @classmethod
    def _parse_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", r"\t"):
            return "\t"
        if delimiter is not None and (len(delimiter) != 1 or delimiter in ' "\r\n'):
            raise ValueError(f"give one character, such as ';', or the word tab, not {delimiter!r}")
        return delimiter

    @pydantic.model_validator(mode="after")
    def _check_layout(self) -> Self:
        given = {key for key in ("source", "target", "path") if getattr(self, key) is not None}
        if given not in ({"source", "target"}, {"path"}):
            raise ValueError("give either source and target (parallel files) or path (one table)")
        if self.source == self.target == STANDARD_INPUT:
            raise ValueError("standard input cannot be both source and target")
        for key in ("columns", "header", "delimiter", "sheet"):
            if self.path is None and getattr(self, key) is not None:
                raise ValueError(f"{key} applies to one table, not to parallel files")
        return self


def read_pairs(corpus: CorpusConfig) -> Iterator[Pair]:
    """Every pair, in order and without surrounding spaces. A pair with an empty side is kept.

    A fault may come to light only at the last row, so read to the end before trusting any pair.
    """
    pairs: Iterable[tuple[str, str]]
    if corpus.path is not None:
        pairs = _table_pairs(corpus.path, corpus)
    else:
        assert corpus.source is not None and corpus.target is not None
        pairs = _parallel_pairs(corpus.source, corpus.target, corpus.encoding)
    return (Pair(source.strip(_PADDING), target.strip(_PADDING)) for source, target in pairs)


def _parallel_pairs(source_path: str, target_path: str, encoding: str) -> Iterator[tuple[str, str]]:
    source_count = target_count = 0
    lines = itertools.zip_longest(read_lines(source_path, encoding), read_lines(target_path, encoding))
    for source, target in lines:
        source_count += source is not None
        target_count += target is not None
        if source_count == target_count:
            yield source, target
    source_name, target_name = display_name(source_path), display_name(target_path)
    if source_count != target_count:
        raise UserError(
            f"{source_name} has {source_count} lines but {target_name} has {target_count}; "
            "parallel files must match line by line"
        )
    if source_count == 0:
        raise UserError(f"{source_name} and {target_name} are empty")


def _table_pairs(path: str, corpus: CorpusConfig) -> Iterator[tuple[str, str]]:
    check_file(path)
    table = _read_table(path, corpus)
    if table.names is None:
        wanted = [column for column in corpus.columns or () if isinstance(column, str)]
        table = split_header(table, wanted, corpus.header)
    if not table.rows:
        raise UserError(f"{table.path} holds no pairs")
    return select_columns(table, corpus.columns)


def _read_table(path: str, corpus: CorpusConfig) -> Table:
    # Readers with a library of their own are imported only when such a file comes.
    match format_suffix(path):
        case ".json" | ".jsonl" | ".ndjson":
            return read_json(path, corpus.encoding)
        case ".xlsx" | ".xlsm":
            from s2sjax.data.formats.xlsx import read_xlsx

            return read_xlsx(path, corpus.sheet)
        case ".parquet" | ".pq":
            from s2sjax.data.formats.parquet import read_parquet

            return read_parquet(path)
        case ".tmx":
            from s2sjax.data.formats.tmx import read_tmx

            return read_tmx(path)
        case ".xls" | ".ods" | ".numbers":
            raise UserError(f"{path}: this kind of spreadsheet cannot be read; save it as xlsx or CSV")
        case ".zip" | ".tar" | ".tgz":
            raise UserError(f"{path} is an archive; unpack it and name the file inside")
        case _:
            return read_delimited(path, corpus.encoding, corpus.delimiter)
