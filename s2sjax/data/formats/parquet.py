"""Reads Parquet. A column is converted only when one of its cells is asked for."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow
import pyarrow.parquet

from s2sjax.data.formats.grid import AsCell, Grid, Rows, explain_format_faults
from s2sjax.files import read_bytes

_ROWS_AT_ONCE = 2000
_FAULTS = (pyarrow.ArrowException, OSError)


def read_parquet(path: str, as_cell: AsCell) -> Grid:
    with explain_format_faults(path, "Parquet file", _FAULTS):
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(read_bytes(path)))
        names = _flat(file.schema_arrow.empty_table()).column_names

    def cells() -> Iterator[_LazyCells]:
        with explain_format_faults(path, "Parquet file", _FAULTS):
            for batch in file.iter_batches(_ROWS_AT_ONCE):
                table = _flat(pyarrow.Table.from_batches([batch]))
                column = functools.cache(functools.partial(_cells, table, as_cell))
                yield from (_LazyCells(column, row, len(names)) for row in range(len(table)))

    return Grid(path, "row", Rows.numbered(cells), names)


class _LazyCells(Sequence[str | None]):
    def __init__(self, column: Callable[[int], list[str | None]], row: int, width: int) -> None:
        self._column, self._row, self._indices = column, row, range(width)

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in self._indices[index]]
        return self._column(self._indices[index])[self._row]


def _flat(table: pyarrow.Table) -> pyarrow.Table:
    """Gives each field of a struct a column, such as `translation.en`."""
    while any(map(pyarrow.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _cells(table: pyarrow.Table, as_cell: AsCell, index: int) -> list[str | None]:
    column = table.column(index)
    if not (pyarrow.types.is_temporal(column.type) or pyarrow.types.is_nested(column.type)):
        try:
            return list(map(as_cell, column.to_pylist()))
        except ValueError:  # such as text that is not UTF-8
            pass
    return ["" if null else None for null in column.is_null().to_pylist()]
