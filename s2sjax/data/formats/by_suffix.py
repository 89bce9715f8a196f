"""Chooses a reader by the file's name, and in a zip, the files to read."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from s2sjax.data.formats.delimited import read_delimited
from s2sjax.data.formats.grid import AsCell, Grid, as_cell
from s2sjax.data.formats.json_records import read_json
from s2sjax.data.languages import language_of
from s2sjax.errors import UserError
from s2sjax.files import format_suffix


def read_grid(
    path: str, encoding: str, delimiter: str | None, sheet: str | None, as_cell: AsCell = as_cell
) -> Grid:
    # Readers with a library of their own are imported only when such a file comes.
    match format_suffix(path):
        case ".json" | ".jsonl" | ".ndjson":
            return read_json(path, encoding, as_cell)
        case ".xlsx" | ".xlsm":
            from s2sjax.data.formats.xlsx import read_xlsx

            return read_xlsx(path, sheet)
        case ".parquet" | ".pq":
            from s2sjax.data.formats.parquet import read_parquet

            return read_parquet(path, as_cell)
        case ".xlf" | ".xliff" | ".sdlxliff" | ".mqxliff" | ".mxliff":
            from s2sjax.data.formats.bilingual_xml import read_xliff

            return read_xliff(path)
        case ".tmx":
            from s2sjax.data.formats.bilingual_xml import read_tmx

            return read_tmx(path)
        case ".xls" | ".ods" | ".numbers":
            raise UserError(f"{path}: this kind of spreadsheet cannot be read; save it as xlsx or CSV")
        case ".zip" | ".tar" | ".tgz" | ".7z" | ".rar" | ".zst":
            raise UserError(f"{path} is an archive; unpack it and name the file inside")
        case _:
            return read_delimited(path, encoding, delimiter)


def parallel_members(path: str, members: Sequence[str]) -> dict[str, str]:
    """Finds each language's file, such as `Books.de-en.de` and `Books.de-en.en`, in their name's order."""
    files = [PurePosixPath(name) for name in members]
    texts = [file for file in files if language_of(file.suffix[1:])]
    if len(texts) != 2 or texts[0].with_suffix("") != texts[1].with_suffix(""):
        shown = ", ".join(members[:6]) + ", ..." * (len(members) > 6)
        raise UserError(
            f"{path} holds neither one file nor a pair such as a.de and a.en, but {shown or 'nothing'}; "
            f"name a file inside it, as {path}/FILE"
        )
    if texts[0].stem.endswith(f"{texts[1].suffix[1:]}-{texts[0].suffix[1:]}"):
        texts.reverse()
    return {file.suffix[1:]: f"{path}/{file}" for file in texts}
