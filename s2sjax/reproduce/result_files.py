"""Reads and writes a table's result files. They are small, and hold no corpus text."""

import json
from pathlib import Path
from urllib.parse import quote

from s2sjax.errors import UserError
from s2sjax.files import read_bytes, write_whole
from s2sjax.reproduce import formats, plots
from s2sjax.reproduce.results import Results
from s2sjax.reproduce.table_file import Table


class ResultFiles:
    def __init__(self, table: Table, table_path: Path, out: Path) -> None:
        self._table, self._out = table, out
        stem = table_path.stem + "-small" * (table.scale == "small")
        self._texts = {suffix: out / f"{stem}.{suffix}" for suffix in ("json", "md", "tex", "csv")}
        self._pictures = {"": out / f"{stem}.png"}
        self._pictures |= {name: out / f"{stem}-{name}.png" for name in table.plots}

    def read(self) -> Results | None:
        """Reads the earlier results, and refuses a folder where writing would replace other files."""
        if self._out.is_file():
            raise UserError(f"{self._out} is a file; name a folder with --out")
        if not (path := self._texts["json"]).exists():
            for other in (*self._texts.values(), *self._pictures.values()):
                if other.exists():
                    raise UserError(f"{other} would be replaced; name another folder with --out")
            return None
        try:
            results = Results.model_validate(json.loads(read_bytes(path)))
        except ValueError:
            raise UserError(f"{path} holds no table's results; move it, or name another folder") from None
        if results.table != self._table.title and results.paper != self._table.paper:
            raise UserError(f"{path} holds the results of {results.table}; name another folder with --out")
        if self._texts["md"].exists():
            markdown = read_bytes(self._texts["md"]).decode(errors="replace")
            for picture in self._pictures.values():
                if f"({quote(picture.name)})" not in markdown and picture.exists():
                    raise UserError(f"{picture} is not a plot of these results, and would be lost; move it")
        return results

    def write(self, results: Results) -> None:
        table, stored = self._table, results.model_dump_json(indent=1, exclude_defaults=True)
        write_whole(self._texts["json"], stored.encode() + b"\n")
        drawn = dict(plots.draw(table, results))
        for name, picture in self._pictures.items():
            if name in drawn:
                write_whole(picture, drawn[name])
            elif picture.exists():
                picture.unlink()  # it showed figures that no longer stand
        links = [quote(self._pictures[name].name) for name in drawn]
        write_whole(self._texts["md"], formats.as_markdown(table, results, links).encode())
        write_whole(self._texts["tex"], formats.as_latex(table, results).encode())
        write_whole(self._texts["csv"], formats.as_csv(table, results).encode())
