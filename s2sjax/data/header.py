"""Finds the header in a grid of cells, where nothing marks it."""

import itertools
import logging
from collections.abc import Sequence

from s2sjax.data.column_names import could_be_name, is_number, is_usual_name, matches
from s2sjax.data.formats.grid import Grid, Row, Rows
from s2sjax.errors import UserError

_log = logging.getLogger(__name__)

MOST_TITLE_ROWS = 10
_SAMPLE_ROWS = 100
_TOP_ROWS = MOST_TITLE_ROWS + 1 + _SAMPLE_ROWS  # titles, a header, and a sample of what is under it


def split_header(grid: Grid, wanted: Sequence[str], header: bool | None) -> Grid:
    """Moves the header, if there is one, from the rows to the names, and drops blank rows and titles.

    `wanted` holds the column names that the user asked for, and `header` whether they said there is one.
    """
    every = grid.rows
    grid = grid._replace(rows=Rows(lambda: (row for row in every if not row.is_blank)))
    rows = grid.first(_TOP_ROWS)
    if not rows or header is False:
        return grid
    index = _find_by_names(rows, wanted) if wanted else _find_by_looks(rows)
    if index is None and (header or wanted):
        index = next((index for index, row in enumerate(grid.rows) if row.filled > 1), 0)
    if index is None:
        grid = without_titles(grid)
        _warn_of_possible_title(grid)
        _refuse_doubtful_header(grid)
        return grid

    heading = next(itertools.islice(grid.rows, index, None))
    names = heading.texts
    if index:
        _log.warning(f"{grid.place(heading)}: skipping the {index} title row(s) above this header")
    if not header and not wanted:
        _log.warning(
            f"{grid.place(heading)}: taking {', '.join(map(repr, names))} as the header "
            "(--no-header reads it as a pair)"
        )
    return grid._replace(
        rows=Rows(lambda: itertools.islice(grid.rows, index + 1, None)), names=names, headed=True
    )


def _find_by_names(rows: Sequence[Row], wanted: Sequence[str]) -> int | None:
    for index, row in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        if all(matches(name, row.texts) for name in wanted):
            return index
    return None


def _find_by_looks(rows: Sequence[Row]) -> int | None:
    for index, row in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        below = rows[index + 1 : index + 1 + _SAMPLE_ROWS]
        if could_be_titles(rows[:index], row) and _looks_like_header(row, below):
            return index
    return None


def could_be_titles(above: Sequence[Row], header: Row) -> bool:
    """Whether the rows above are narrower than the header, or a blank row separates them from it."""
    return all(row.filled < header.filled for row in above) or above[-1].number < header.number - 1


def _looks_like_header(row: Row, below: Sequence[Row]) -> bool:
    cells = row.texts
    if row.filled < 2 or not all(map(could_be_name, cells)) or any(map(is_number, cells)):
        return False
    columns = [[text for other in below for text in other.texts[i : i + 1]] for i in range(len(cells))]
    # A name that recurs below is a value, as in a column of language codes.
    usual = {
        cell
        for cell, column in zip(cells, columns, strict=True)
        if is_usual_name(cell) and column.count(cell) <= len(column) // 2
    }
    heads_numbers = any(len(column) > 1 and all(map(is_number, column)) for column in columns)
    return len(usual) >= 2 or heads_numbers


def without_titles(grid: Grid) -> Grid:
    """Drops the rows above a grid that has no header: `#` comments, or titles with a blank row under them."""
    rows = grid.first(_TOP_ROWS)
    count = _rows_apart(rows) or len(list(itertools.takewhile(_is_comment, rows[:-1])))
    if not count or any(row.filled > 1 for row in rows[:count]) or rows[count].filled == 1:
        return grid
    _log.warning(f"{grid.place(rows[count])}: skipping the {count} title row(s) above")
    return grid._replace(rows=Rows(lambda: itertools.islice(grid.rows, count, None)))


def _is_comment(row: Row) -> bool:
    return len(row.cells) == 1 and row.texts[0].startswith("#")


def _rows_apart(rows: Sequence[Row]) -> int:
    """Counts the first rows, if a blank row separates them from all the rest."""
    ends = [row.number + "".join(row.texts).count("\n") for row in rows]
    gaps = [index for index in range(1, len(rows)) if rows[index].number > ends[index - 1] + 1]
    return gaps[0] if len(gaps) == 1 and gaps[0] <= MOST_TITLE_ROWS else 0


def _warn_of_possible_title(grid: Grid) -> None:
    rows = grid.first(_TOP_ROWS)
    if _rows_apart(rows) == 1:
        _log.warning(
            f"{grid.place(rows[0])} stands apart like a title, but is read as a pair (--header skips it)"
        )


def _refuse_doubtful_header(grid: Grid) -> None:
    """Refuses bare words above rows of sentences, which may be unusual names or a very short pair."""

    def is_bare(row: Row) -> bool:
        return all(could_be_name(cell) and len(cell.split()) <= 2 for cell in row.texts)

    first, *below = grid.first(_SAMPLE_ROWS)
    if first.filled > 1 and is_bare(first) and len(below) >= 5 and not any(map(is_bare, below)):
        raise UserError(
            f"{grid.place(first)}: {', '.join(map(repr, first.texts))} could be a header or a pair; "
            "say which with --header or --no-header"
        )
