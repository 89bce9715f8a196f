"""Reads a glossary: a table of source and target terms, in any format that a corpus may have."""

import logging
import reprlib
from collections.abc import Sequence

import langcodes

from s2sjax.data.column_names import could_be_name, language_in, normalized
from s2sjax.data.columns import MOST_TITLE_ROWS, could_be_titles, named_columns, text_columns, without_titles
from s2sjax.data.formats.by_suffix import read_grid
from s2sjax.data.formats.grid import Grid, Row
from s2sjax.data.languages import language_of
from s2sjax.data.tokenizers.base import tidy
from s2sjax.errors import UserError
from s2sjax.files import format_suffix

_log = logging.getLogger(__name__)

_TERM_AND_TRANSLATION = (
    ("term", "translation"),
    ("word", "translation"),
    ("begriff", "übersetzung"),
    ("quelle", "ziel"),
    ("source", "cible"),
    ("terme", "traduction"),
    ("origen", "destino"),
    ("término", "traducción"),
    ("原文", "译文"),
    ("原文", "訳文"),
)
_SAME_LANGUAGE = 5  # in langcodes' distance, by which Bokmål is Norwegian and Danish is not


def read_glossary(
    path: str,
    encoding: str = "utf-8",
    *,
    source_language: str | None = None,
    target_language: str | None = None,
) -> dict[str, str]:
    """Reads the target term of each source term, from a table or from a JSON object.

    Where a header names languages, the given ones choose the columns. Otherwise the file's order stands.
    """
    table = _table(read_grid(path, encoding, None, None), format_suffix(path))
    if not table.first():
        raise UserError(f"{table.path} holds no terms")
    width = table.width
    columns = _columns(table, source_language, target_language)
    terms: dict[str, str] = {}
    for row in table.rows:
        cells = [tidy(cell or "") for cell in row.cells]
        source, target = (cells[index] if index < len(cells) else "" for index in columns)
        if not (source and target) and width > 2 and table.names and len(cells) > 1:
            continue  # a table of many languages seldom has every term in each
        if not source or not target or any(cells[width:]):
            raise _bad_row(table, row)
        if terms.setdefault(source, target) != target:
            raise UserError(f"{table.place(row)}: {source!r} is {target!r} here, but {terms[source]!r} above")
    if not terms:
        raise UserError(f"{table.path} holds no terms")
    return terms


def _table(grid: Grid, suffix: str) -> Grid:
    """Drops blank rows, comments and titles, and moves a header from the rows to the names."""
    rows = [row for row in grid.rows if not row.is_blank]
    if grid.names is not None:
        if suffix == ".json" and len(rows) == 1 and not _is_header(grid.names):
            pairs = zip(grid.names, rows[0].cells, strict=True)
            return Grid(grid.path, "term", [Row(number, pair) for number, pair in enumerate(pairs, 1)])
        return grid._replace(rows=rows)
    rows = [row for row in rows if not (row.filled == 1 and _opens_with(row, "#"))]
    for index, row in enumerate(rows[: MOST_TITLE_ROWS + 1]):
        names = [text.lstrip("# ") for text in row.texts]
        titles = [above for above in rows[:index] if not _opens_with(above, "#")]
        if _is_header(names) and could_be_titles(titles, row):
            _log.warning(f"{grid.place(row)}: taking {', '.join(map(repr, names))} as the header")
            return grid._replace(rows=rows[index + 1 :], names=names)
    while suffix == ".csv" and rows and _opens_with(rows[0], "# "):  # a comma cuts a comment into cells
        _log.warning(f"{grid.place(rows.pop(0))}: skipping a comment")
    return without_titles(grid._replace(rows=rows))


def _opens_with(row: Row, mark: str) -> bool:
    return (row.cells[0] or "").lstrip().startswith(mark)


def _is_header(names: Sequence[str]) -> bool:
    """Whether they name two roles or two languages. Any term is as short and bare as a column's name."""
    # "German" beside "Deutsch" is a term, and "en-US" beside "en-GB" is not.
    languages = {name if "-" in name else code for name in names if (code := language_in(name))}
    return all(map(could_be_name, names)) and (bool(_role_columns(names)) or len(languages) >= 2)


def _role_columns(names: Sequence[str]) -> list[int]:
    bare = [normalized(name.partition("(")[0]).removesuffix(" term") for name in names]
    return named_columns(bare) or named_columns(bare, _TERM_AND_TRANSLATION)


def _columns(table: Grid, source_language: str | None, target_language: str | None) -> list[int]:
    """Finds the indices of the source and target terms."""
    names = table.names or ()
    # "id" is also the code of Indonesian.
    numbered = table.width > 2 and "id" not in (source_language, target_language)
    languages = {
        index: code
        for index, name in enumerate(names)
        if not (numbered and name.lower() == "id") and (code := language_in(name))
    }
    wanted = [language_of(language or "") for language in (source_language, target_language)]
    if len(set(languages.values())) >= 2 and any(wanted):
        sources, targets = (_in_language(table, languages, code) for code in wanted)
        choices = [[source, target] for source in sources for target in targets if source != target]
        chosen = choices[0] if len(choices) == 1 else []
    else:
        chosen = _role_columns(names) or (list(languages) if len(languages) >= 2 else [])
        chosen = chosen or text_columns(table)
    if len(chosen) == 2:
        return chosen
    if not names:
        raise _bad_row(table, table.first()[0])
    raise UserError(
        f"{table.path}: which of {table.describe()} hold the terms is in doubt; "
        "head those two columns source and target"
    )


def _in_language(table: Grid, languages: dict[int, str], wanted: str | None) -> list[int]:
    """Finds the columns that may be in the wanted language: all of them, if it is not known."""
    if wanted is None:
        return list(languages)
    found = [index for index, code in languages.items() if code == wanted] or [
        index for index, code in languages.items() if langcodes.tag_distance(wanted, code) <= _SAME_LANGUAGE
    ]
    if not found:
        raise UserError(
            f"{table.path} has no column in {langcodes.get(wanted).display_name()}, only {table.describe()}"
        )
    return found


def _bad_row(table: Grid, row: Row) -> UserError:
    return UserError(
        f"{table.place(row)}: a glossary's row is a source term, a tab and a target term, not "
        f"{reprlib.repr(list(row.cells))}; further columns need a header, such as source, target, notes"
    )
