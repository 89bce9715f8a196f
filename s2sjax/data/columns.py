"""Takes the source and target columns out of a grid."""

import logging
import re
from collections.abc import Iterator, Sequence

from s2sjax.data.column_names import SOURCE_AND_TARGET, is_number, matches
from s2sjax.data.formats.grid import Grid, Row
from s2sjax.data.languages import language_of
from s2sjax.errors import UserError

_log = logging.getLogger(__name__)

Column = int | str
"""A position from 1, or a name."""

# JSON can spell half of a surrogate pair, which no tokenizer or terminal accepts.
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


def select_columns(grid: Grid, columns: Sequence[Column] | None) -> Iterator[tuple[str, str]]:
    """Yields each row's source and target. A row of the wrong width has shifted cells, and is refused."""
    heading = grid.first()[0].cells if grid.names is None else grid.names
    width = len(heading)
    if width < 2:
        remedy = "; give a second file for the targets, or the character between the columns with --delimiter"
        raise UserError(
            f"{grid.place(grid.first()[0])} has only one column{remedy if grid.unit == 'line' else ''}"
        )
    source, target = [_index(grid, width, column) for column in columns or _obvious_columns(grid, width)]
    if source == target:
        raise UserError(f"{grid.path}: --columns names column {source + 1} as both source and target")
    # Delimiters that trail a line make empty cells, which other lines need not have.
    needed = 1 + max(source, target, *(index for index, cell in enumerate(heading) if cell))
    for row in grid.rows:
        if len(row.cells) < needed or (len(row.cells) > width and Row(row.number, row.cells[width:]).filled):
            raise UserError(
                f"{grid.place(row)} has {len(row.cells)} cell(s) where the file has {width}; "
                "look for a stray or missing delimiter, quote or line break"
            )
        yield _text(grid, row, source), _text(grid, row, target)


def _index(grid: Grid, width: int, column: Column) -> int:
    if isinstance(column, int):
        found = [column - 1] if column <= width else []
    else:
        found = matches(column, grid.names or ())
    if len(found) != 1:
        raise UserError(
            f"{grid.path} has {'more than one' if found else 'no'} column {column!r}; "
            f"choose with --columns from {describe(grid, range(width))}"
        )
    return found[0]


def _obvious_columns(grid: Grid, width: int) -> list[int]:
    """Finds the positions of the source and target, where the file leaves no doubt about them."""
    named = named_columns(grid.names or ())
    chosen = named or text_columns(grid, width)
    if len(chosen) > 2 and not named and (names := grid.names):
        # "id" is also the code of Indonesian.
        chosen = [
            i for i in chosen if (name := names[i].rpartition(".")[2]).lower() != "id" and language_of(name)
        ]
    if len(chosen) != 2:
        raise UserError(
            f"{grid.path}: choose the source and target with --columns SOURCE,TARGET "
            f"from {describe(grid, range(width))}"
        )
    # The order of a record's keys is seldom chosen, yet here it decides the direction.
    if width > 2 or chosen != [0, 1] or (grid.names and not grid.headed and not named):
        _log.warning(f"{grid.path}: reading columns {describe(grid, chosen)} (--columns chooses others)")
    return [index + 1 for index in chosen]


def named_columns(names: Sequence[str], roles: Sequence[tuple[str, str]] = SOURCE_AND_TARGET) -> list[int]:
    """Finds the indices of the source and target, if just one pair of `roles` names them."""
    found = ([matches(name, names) for name in pair] for pair in roles)
    pairs = {(*sources, *targets) for sources, targets in found if sources and targets}
    return list(pairs.pop()) if len(pairs) == 1 else []


def text_columns(grid: Grid, width: int) -> list[int]:
    """Finds the columns of text: of more than two, those that are not blank, numbers or Tatoeba's credits."""
    if width == 2:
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


def describe(grid: Grid, indices: Sequence[int]) -> str:
    labels = grid.names or [(cell or "")[:30] for cell in grid.first()[0].cells]
    return ", ".join(f"{index + 1} {labels[index]!r}" for index in indices)


def _text(grid: Grid, row: Row, index: int) -> str:
    cell = row.cells[index]
    if cell is None or (not cell.isascii() and _HALF_CHARACTER.search(cell)):
        raise UserError(f"{grid.place(row)}: column {describe(grid, [index])} is missing or is not text")
    return cell
