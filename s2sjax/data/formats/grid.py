"""What every format is read into."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from s2sjax.data.spool import Spool
from s2sjax.errors import UserError


class Ambiguous(UserError):
    """A file that can be read in several ways. Only a corpus has the `option` that chooses one."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


class Row(NamedTuple):
    number: int
    """Where the row starts in its file, from 1."""
    cells: Sequence[str | None]
    """`None` stands for a value that is missing or is not text, such as a list or a date."""

    @property
    def filled(self) -> int:
        """How many cells hold something."""
        return sum(cell is None or bool(cell.strip()) for cell in self.cells)

    @property
    def is_blank(self) -> bool:
        return None not in self.cells and not "".join(self.cells).strip()  # type: ignore[arg-type]


@dataclass(frozen=True)
class Rows:
    """Rows that are made anew for each pass, so that a large grid is never in memory."""

    make: Callable[[], Iterator[Row]]

    def __iter__(self) -> Iterator[Row]:
        return self.make()


class Grid(NamedTuple):
    path: str
    unit: str
    """What `Row.number` counts, for messages: "line", "row" or "record"."""
    rows: Iterable[Row]
    """They can be gone through many times."""
    names: Sequence[str] | None = None
    """The columns' names. `None` where a header is just another row."""
    headed: bool = False
    """Whether the names came from such a row, where the user can see their order."""

    def first(self, count: int = 1) -> list[Row]:
        return list(itertools.islice(self.rows, count))

    def place(self, row: Row) -> str:
        return f"{self.path}, {self.unit} {row.number}"


AsCell = Callable[[Any], str | None]


def grid_of_records(path: str, unit: str, records: Iterable[Mapping[str, Any]], as_cell: AsCell) -> Grid:
    """A column for each key, in order of appearance. Nested keys are joined: `translation.en`."""
    flat = Spool(_flatten(record, as_cell) for record in records)
    names = list(dict.fromkeys(itertools.chain.from_iterable(flat)))
    rows = Rows(
        lambda: (Row(number, [*map(record.get, names)]) for number, record in enumerate(flat, start=1))
    )
    return Grid(path, unit, rows, names)


def as_cell(value: Any) -> str | None:
    """The value's text. NaN and infinity are empty, as null is: pandas writes NaN for whatever is missing."""
    return "" if isinstance(value, float) and not math.isfinite(value) else as_written(value)


def as_written(value: Any) -> str | None:
    if value is None:
        return ""
    return str(value) if isinstance(value, str | int | float) else None


def _flatten(record: Mapping[str, Any], as_cell: AsCell, prefix: str = "") -> dict[str, str | None]:
    cells: dict[str, str | None] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            cells |= _flatten(value, as_cell, f"{prefix}{key}.")
        else:
            cells[f"{prefix}{key}"] = as_cell(value)
    return cells
