"""Takes the pairs out of a grid: finds its header, which nothing marks, and its source and target columns."""

import itertools
import logging
import re
from collections.abc import Iterator, Sequence

from s2sjax.data.column_names import SOURCE_AND_TARGET, could_be_name, is_number, is_usual_name, matches
from s2sjax.data.formats.grid import Grid, Row, Rows
from s2sjax.data.languages import language_of
from s2sjax.errors import UserError

_log = logging.getLogger(__name__)

Column = int | str
"""A position from 1, or a name."""

MOST_TITLE_ROWS = 10
_SAMPLE_ROWS = 100
_TOP_ROWS = MOST_TITLE_ROWS + 1 + _SAMPLE_ROWS  # titles, a header, and a sample of what is under it
# JSON can spell half of a surrogate pair, which no tokenizer or terminal accepts.
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def select_columns(grid: Grid, columns: Sequence[Column] | None) -> Iterator[tuple[str, str]]:
    """Yields each row's source and target. A row of the wrong width has shifted cells, and is refused."""
    if (width := grid.width) < 2:
        remedy = "; give a second file for the targets, or the character between the columns with --delimiter"
        raise UserError(
            f"{grid.place(grid.first()[0])} has only one column{remedy if grid.unit == 'line' else ''}"
        )
    source, target = [_index(grid, column) for column in columns or _obvious_columns(grid)]
    if source == target:
        raise UserError(f"{grid.path}: --columns names column {source + 1} as both source and target")
    # Delimiters that trail a line make empty cells, which other lines need not have.
    needed = 1 + max(source, target, *(index for index, label in enumerate(grid.labels) if label))
    for row in grid.rows:
        if len(row.cells) < needed or (len(row.cells) > width and Row(row.number, row.cells[width:]).filled):
            raise UserError(
                f"{grid.place(row)} has {len(row.cells)} cell(s) where the file has {width}; "
                "look for a stray or missing delimiter, quote or line break"
            )
        yield _text(grid, row, source), _text(grid, row, target)


def _index(grid: Grid, column: Column) -> int:
    if isinstance(column, int):
        found = [column - 1] if column <= grid.width else []
    else:
        found = matches(column, grid.names or ())
    if len(found) != 1:
        raise UserError(
            f"{grid.path} has {'more than one' if found else 'no'} column {column!r}; "
            f"choose with --columns from {grid.describe()}"
        )
    return found[0]


def _obvious_columns(grid: Grid) -> list[int]:
    """Finds the positions of the source and target, where the file leaves no doubt about them."""
    named = named_columns(grid.names or ())
    chosen = named or text_columns(grid)
    if len(chosen) > 2 and not named and (names := grid.names):
        # "id" is also the code of Indonesian.
        chosen = [
            i for i in chosen if (name := names[i].rpartition(".")[2]).lower() != "id" and language_of(name)
        ]
    if len(chosen) != 2:
        raise UserError(
            f"{grid.path}: choose the source and target with --columns SOURCE,TARGET from {grid.describe()}"
        )
    # The order of a record's keys is seldom chosen, yet here it decides the direction.
    if grid.width > 2 or chosen != [0, 1] or (grid.names and not grid.headed and not named):
        _log.warning(f"{grid.path}: reading columns {grid.describe(*chosen)} (--columns chooses others)")
    return [index + 1 for index in chosen]


def named_columns(names: Sequence[str], roles: Sequence[tuple[str, str]] = SOURCE_AND_TARGET) -> list[int]:
    """Finds the indices of the source and target, if just one pair of `roles` names them."""
    found = ([matches(name, names) for name in pair] for pair in roles)
    pairs = {(*sources, *targets) for sources, targets in found if sources and targets}
    return list(pairs.pop()) if len(pairs) == 1 else []


def text_columns(grid: Grid) -> list[int]:
    """Finds the columns of text: of more than two, those that are not blank, numbers or Tatoeba's credits."""
    if (width := grid.width) == 2:
        return [0, 1]
    filled: set[int] = set()
    texts: set[int] = set()
    for row in grid.rows:
        for index, cell in enumerate(row.cells[:width]):
            if cell and index not in texts:
                filled.add(index)
                if not (is_number(cell) or cell.startswith("CC-BY")):
                    texts.add(index)
    return sorted(filled if len(filled) == 2 else texts)


def _text(grid: Grid, row: Row, index: int) -> str:
    cell = row.cells[index]
    if cell is None or (not cell.isascii() and _HALF_CHARACTER.search(cell)):
        raise UserError(f"{grid.place(row)}: column {grid.describe(index)} is missing or is not text")
    return cell


def split_header(grid: Grid, wanted: Sequence[str], header: bool | None) -> Grid:
    """Moves the header, if there is one, from the rows to the names, and drops blank rows and titles.

    `wanted` holds the column names that the user asked for, and `header` whether they said there is one.
    """
    every = grid.rows
    grid = grid._replace(rows=Rows(lambda: (row for row in every if not row.is_blank)))
    rows = grid.first(_TOP_ROWS)
    if not rows or header is False:
        return grid
    index = _find_header(rows, wanted)
    if index is None and (header or wanted):
        index = next((index for index, row in enumerate(grid.rows) if row.filled > 1), 0)
    if index is None:
        grid = without_titles(grid)
        _check_first_pair(grid)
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
    return grid.without_first(index + 1)._replace(names=names, headed=True)


def _find_header(rows: Sequence[Row], wanted: Sequence[str]) -> int | None:
    """Finds the row with the `wanted` names, or if there are none, the row that looks like a header."""
    for index, row in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        above, below = rows[:index], rows[index + 1 : index + 1 + _SAMPLE_ROWS]
        if wanted and all(matches(name, row.texts) for name in wanted):
            return index
        if not wanted and could_be_titles(above, row) and _looks_like_header(row, below):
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
    return grid.without_first(count)


def _is_comment(row: Row) -> bool:
    return len(row.cells) == 1 and row.texts[0].startswith("#")


def _rows_apart(rows: Sequence[Row]) -> int:
    """Counts the first rows, if a blank row separates them from all the rest."""
    ends = [row.number + "".join(row.texts).count("\n") for row in rows]
    gaps = [index for index in range(1, len(rows)) if rows[index].number > ends[index - 1] + 1]
    return gaps[0] if len(gaps) == 1 and gaps[0] <= MOST_TITLE_ROWS else 0


def _check_first_pair(grid: Grid) -> None:
    """Warns if it may be a title. Refuses bare words above rows of sentences, which may be unusual names."""

    def is_bare(row: Row) -> bool:
        return all(could_be_name(cell) and len(cell.split()) <= 2 for cell in row.texts)

    first, *below = grid.first(_SAMPLE_ROWS)
    if _rows_apart(grid.first(_TOP_ROWS)) == 1:
        _log.warning(
            f"{grid.place(first)} stands apart like a title, but is read as a pair (--header skips it)"
        )
    if first.filled > 1 and is_bare(first) and len(below) >= 5 and not any(map(is_bare, below)):
        raise UserError(
            f"{grid.place(first)}: {', '.join(map(repr, first.texts))} could be a header or a pair; "
            "say which with --header or --no-header"
        )
