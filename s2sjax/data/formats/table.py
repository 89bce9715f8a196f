"""What every format is read into."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple


class Row(NamedTuple):
    number: int
    """Where the row starts in its file, from 1."""
    cells: Sequence[str | None]
    """`None` stands for a value that is missing or is not text, such as a list or a date."""

    @property
    def filled(self) -> int:
        """How many cells hold something."""
        return sum(cell is None or bool(cell.strip()) for cell in self.cells)


class Table(NamedTuple):
    path: str
    unit: str
    """What `Row.number` counts, for messages: "line", "row" or "record"."""
    rows: Sequence[Row]
    names: Sequence[str] | None = None
    """The columns' names. `None` in a grid of cells, where a header is just another row."""

    def place(self, row: Row) -> str:
        return f"{self.path}, {self.unit} {row.number}"


def table_of_records(path: str, unit: str, records: Iterable[Mapping[str, Any]]) -> Table:
    """A column for each key, in order of appearance. Nested keys are joined: `translation.en`."""
    flat = [_flatten(record) for record in records]
    names = list(dict.fromkeys(name for record in flat for name in record))
    rows = [Row(number, [record.get(name) for name in names]) for number, record in enumerate(flat, start=1)]
    return Table(path, unit, rows, names)


def as_cell(value: Any) -> str | None:
    if value is None:
        return ""
    return str(value) if isinstance(value, str | int | float) else None


def _flatten(record: Mapping[str, Any], prefix: str = "") -> dict[str, str | None]:
    cells: dict[str, str | None] = {}
    for key, value in record.items():
        if isinstance(value, Mapping):
            cells |= _flatten(value, f"{prefix}{key}.")
        else:
            cells[f"{prefix}{key}"] = as_cell(value)
    return cells
