"""Excel workbooks."""

import io
import re
import warnings
import zipfile
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from s2sjax.data.files import read_bytes
from s2sjax.data.formats.table import Row, Table, as_cell
from s2sjax.errors import UserError


def read_xlsx(path: str, sheet: str | None) -> Table:
    try:
        # openpyxl warns about styles and extensions that it would lose on saving; we never save.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(read_bytes(path)), data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise UserError(f"{path} is not a readable xlsx workbook: {error}") from None
    sheets = {
        page.title: [Row(number, list(map(_text, cells))) for number, cells in enumerate(page.rows, start=1)]
        for page in book.worksheets
    }
    if sheet is None:
        tables = [title for title, rows in sheets.items() if any(row.filled > 1 for row in rows)]
        if len(tables) > 1:
            raise UserError(f"{path} has several tables ({', '.join(tables)}); choose one with --sheet")
        sheet = (tables or list(sheets))[0]
    if sheet not in sheets:
        raise UserError(f"{path} has no sheet {sheet!r}; its sheets are {', '.join(sheets)}")
    return Table(path, "row", sheets[sheet])


def _text(cell: Any) -> str | None:
    """The cell as Excel shows it. A date or an error has lost what was typed, so it is not text."""
    if cell.data_type == "e":
        return None
    if isinstance(cell.value, str):
        return unescape(cell.value).replace("\r\n", "\n")
    if isinstance(cell.value, bool):
        return str(cell.value).upper()
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return as_cell(cell.value)
