"""Reads Excel workbooks as a stream, so that the time follows the cells and not the sheet's extent."""

import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from s2sjax.data.formats.grid import Ambiguous, Grid, Row, Rows, as_cell, explain_format_faults
from s2sjax.data.spool import Spool
from s2sjax.errors import UserError
from s2sjax.files import read_bytes

_FAULTS = (zipfile.BadZipFile, zlib.error, LookupError, TypeError, ValueError, SyntaxError, OSError)
# What a cell's format becomes when 007, 1.50 or 25% is typed into it or kept as typed.
_PLAIN_FORMAT = re.compile(r"(0+)(?:\.(0+))?(%?)")


def read_xlsx(path: str, sheet: str | None) -> Grid:
    # openpyxl warns about styles and extensions that it would lose on saving; we never save.
    with explain_format_faults(path, "xlsx workbook", _FAULTS), warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), read_only=True, data_only=True)
        pages = {page.title: page for page in book.worksheets}
        if sheet is not None and sheet not in pages:
            raise UserError(f"{path} has no sheet {sheet!r}; its sheets are {', '.join(pages)}")
        sheets = {title: _rows(page) for title, page in pages.items() if sheet in (None, title)}
    titles = [title for title, rows in sheets.items() if any(row.filled > 1 for row in rows)]
    if len(titles) > 1:
        raise Ambiguous(f"{path} has several sheets with columns ({', '.join(titles)}); keep one", "sheet")
    return Grid(path, "row", sheets[titles[0]] if titles else next(iter(sheets.values()), []))


def _rows(page: Any) -> Rows:
    """Reads the rows that hold something, and makes all as wide as the widest."""

    def filled() -> Iterator[tuple[int, list[str | None]]]:
        page.reset_dimensions()  # which count every cell that was ever formatted, and may be wrong
        for number, row in enumerate(page.rows, start=1):
            cells = list(map(_text, row))
            while cells and cells[-1] == "":
                cells.pop()
            if cells:
                yield number, cells

    rows = Spool(filled())
    width = max((len(cells) for _, cells in rows), default=0)
    return Rows(lambda: (Row(number, [*cells, *[""] * (width - len(cells))]) for number, cells in rows))


def _text(cell: Any) -> str | None:
    """Gives the cell as Excel shows it, but never rounded. An error is empty, and a date is not text."""
    value = cell.value
    if cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float) and (plain := _PLAIN_FORMAT.fullmatch(cell.number_format)):
        digits, decimals, percent = plain.groups("")
        number = Decimal(str(value)) * (100 if percent else 1)
        whole, _, fraction = f"{number.normalize():f}".partition(".")
        return f"{whole.zfill(len(digits))}.{fraction.ljust(len(decimals), '0')}".rstrip(".") + percent
    return as_cell(value)
