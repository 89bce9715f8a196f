"""The grid of cells into which every format is read."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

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
    def texts(self) -> list[str]:
        return [(cell or "").strip() for cell in self.cells]

    @property
    def is_blank(self) -> bool:
        return None not in self.cells and not "".join(self.cells).strip()  # type: ignore[arg-type]


@dataclass(frozen=True)
class Rows:
    """Rows that are made anew for each pass, so that a large grid is never in memory."""

    make: Callable[[], Iterator[Row]]

    def __iter__(self) -> Iterator[Row]:
        return self.make()

    @staticmethod
    def numbered(cells: Callable[[], Iterable[Sequence[str | None]]]) -> "Rows":
        """Makes rows that are numbered from 1."""
        return Rows(lambda: map(Row, itertools.count(1), cells()))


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

    def without_first(self, count: int) -> "Grid":
        return self._replace(rows=Rows(lambda: itertools.islice(self.rows, count, None)))

    @property
    def labels(self) -> Sequence[str]:
        """What a user knows each column by: its name, or the start of its first cell."""
        return self.names or [(cell or "")[:30] for cell in self.first()[0].cells]

    @property
    def width(self) -> int:
        return len(self.labels)

    def describe(self, *indices: int) -> str:
        """Lists these columns, or else all, for a message."""
        labels = self.labels
        return ", ".join(f"{index + 1} {labels[index]!r}" for index in indices or range(len(labels)))

    def place(self, row: Row) -> str:
        return f"{self.path}, {self.unit} {row.number}"


@contextlib.contextmanager
def explain_format_faults(path: str, kind: str, faults: tuple[type[Exception], ...]) -> Iterator[None]:
    """Turns the errors of a format's library into a one-line `UserError`."""
    try:
        yield
    except faults as error:
        raise UserError(f"{path} is not a readable {kind}: {error}") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be read") from None


AsCell = Callable[[Any], str | None]


def as_cell(value: Any) -> str | None:
    """Converts a value to text. NaN and infinity are empty, since pandas writes NaN for what is missing."""
    return "" if isinstance(value, float) and not math.isfinite(value) else as_written(value)


def as_written(value: Any) -> str | None:
    if value is None:
        return ""
    return str(value) if isinstance(value, str | int | float) else None
