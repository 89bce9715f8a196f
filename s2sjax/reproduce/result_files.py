"""The files that a table leaves in the output folder. They are small, and hold no corpus text."""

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
        self._stem = table_path.stem + "-small" * (table.scale == "small")
        self._pictures = {"": f"{self._stem}.png"} | {
            name: f"{self._stem}-{name}.png" for name in table.plots
        }

    def read(self) -> Results | None:
        """The earlier results. It refuses a folder where writing would replace files of another kind."""
        if self._out.is_file():
            raise UserError(f"{self._out} is a file; name a folder with --out")
        if not (path := self._path("json")).exists():
            for other in [
                *map(self._path, ("md", "tex", "csv")),
                *map(self._out.joinpath, self._pictures.values()),
            ]:
                if other.exists():
                    raise UserError(f"{other} would be replaced; name another folder with --out")
            return None
        try:
            results = Results.parse(json.loads(read_bytes(str(path))))
        except (ValueError, UserError):
            raise UserError(
                f"{path} does not hold a table's results; move it, or name another folder"
            ) from None
        if results.table != self._table.title and results.paper != self._table.paper:
            raise UserError(f"{path} holds the results of {results.table}; name another folder with --out")
        shown = (
            read_bytes(str(self._path("md"))).decode(errors="replace") if self._path("md").exists() else None
        )
        for name in self._pictures.values():
            if shown is not None and f"({quote(name)})" not in shown and (self._out / name).exists():
                raise UserError(
                    f"{self._out / name} is not a picture of these results, and would be lost; move it"
                )
        return results

    def write(self, results: Results) -> None:
        table = self._table
        write_whole(
            self._path("json"), results.model_dump_json(indent=1, exclude_defaults=True).encode() + b"\n"
        )
        drawn = dict(plots.draw(table, results))
        for name, file_name in self._pictures.items():
            if name in drawn:
                write_whole(self._out / file_name, drawn[name])
            elif (self._out / file_name).exists():
                (self._out / file_name).unlink()  # it showed figures that no longer stand
        markdown = formats.as_markdown(table, results, [quote(self._pictures[name]) for name in drawn])
        write_whole(self._path("md"), markdown.encode())
        write_whole(self._path("tex"), formats.as_latex(table, results).encode())
        write_whole(self._path("csv"), formats.as_csv(table, results).encode())

    def _path(self, suffix: str) -> Path:
        return self._out / f"{self._stem}.{suffix}"
