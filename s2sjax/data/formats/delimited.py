"""Reads TSV and CSV."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial

from s2sjax.data.formats.grid import Ambiguous, Grid, Row, Rows
from s2sjax.data.spool import Spool
from s2sjax.data.text import read_lines
from s2sjax.errors import UserError
from s2sjax.files import display_name, format_suffix

_CSV_DELIMITERS = ",;\t|"
_SAMPLE_LINES = 200
_LONGEST_CELL = 2**31 - 1
_EXCEL_DELIMITER_LINE = re.compile(r"sep=(.)")
_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')


def read_delimited(path: str, encoding: str, delimiter: str | None) -> Grid:
    name = display_name(path)
    unread = read_lines(path, encoding)
    first = list(itertools.islice(unread, 1))
    if first and (declared := _EXCEL_DELIMITER_LINE.fullmatch(first[0])):
        delimiter, first = delimiter or declared[1], [""]
    lines = Spool(itertools.chain(first, unread))
    # The module's default limit, 128 KiB, is shorter than some articles.
    csv.field_size_limit(_LONGEST_CELL)
    if delimiter is None:
        delimiter = _find_delimiter(name, lines) if format_suffix(path) == ".csv" else "\t"
    if delimiter == "\t":
        return Grid(name, "line", _tab_rows(name, lines))
    return Grid(name, "line", Rows(partial(_quoted_rows, name, lines, delimiter)))


def _find_delimiter(name: str, lines: Iterable[str]) -> str:
    """Finds the delimiter that cuts the most rows to one width. `csv.Sniffer` is misled by prose."""
    sample = list(itertools.islice(lines, _SAMPLE_LINES))
    evenness = {each: _evenness(_quoted_rows(name, sample, each, strict=False)) for each in _CSV_DELIMITERS}
    best, second = sorted(evenness, key=lambda delimiter: -evenness[delimiter])[:2]
    if evenness[best] == evenness[second] > 0:
        fault = f"{name} splits as evenly at {best!r} as at {second!r}"
        raise Ambiguous(f"{fault}; choose with a first line such as 'sep={best}'", "delimiter")
    return best


def _evenness(rows: Iterable[Row]) -> float:
    """Measures the share of rows that have the commonest width above one."""
    widths = Counter(len(row.cells) for row in rows if not row.is_blank)
    return max((count / widths.total() for width, count in widths.items() if width > 1), default=0.0)


def _quoted_rows(name: str, lines: Iterable[str], delimiter: str, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(
        (line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    start = 1
    try:
        for cells in reader:
            yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        if "new-line" in str(error):
            raise UserError(f"{name}, line {start}: a bare CR; save the file with LF or CRLF") from None
        if strict:
            raise UserError(
                f"{name}, line {start}: a quoted cell does not end at its closing quote; "
                'close it, and write each quote inside it as ""'
            ) from None


def _tab_rows(name: str, lines: Iterable[str]) -> Rows:
    """Splits lines at tabs. Quotes are text, unless the whole file is quoted as a spreadsheet would do it.

    Otherwise one stray quote would swallow the rows after it.
    """
    plain = Rows.numbered(lambda: (line.split("\t") for line in lines))
    quoted = Rows(partial(_quoted_rows, name, lines, "\t"))
    if not any(line.startswith('"') or '\t"' in line for line in lines):
        return plain
    try:
        evenness = _evenness(quoted)
    except UserError:
        return plain

    def cells() -> Iterator[str]:
        return (cell for line in lines for cell in line.split("\t") if cell)

    if all(_QUOTED_CELL.fullmatch(cell) for cell in cells() if '"' in cell):
        written_by_program = all('"' in cell for cell in cells()) or any('""' in cell for cell in cells())
        return quoted if written_by_program else plain
    return quoted if evenness > _evenness(plain) else plain
