"""Runs a table's cells, and writes the table anew after each, so that a stop loses nothing."""

import json
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from s2sjax.data.locator import Locator
from s2sjax.data.prepared import Prepared
from s2sjax.errors import UserError, is_transient
from s2sjax.files import read_bytes, write_whole
from s2sjax.parallel import hosts
from s2sjax.runs.folder import RunFolder
from s2sjax.tables import formats, plots
from s2sjax.tables.plan import Cell, Trial, chosen, plan
from s2sjax.tables.provenance import commit
from s2sjax.tables.results import Gatherer, Results
from s2sjax.tables.runner import Runner
from s2sjax.tables.store import Store
from s2sjax.tables.table_file import Table

_log = logging.getLogger(__name__)


class TableOptions(NamedTuple):
    rows: Sequence[str] = ()  # all, if none is named
    columns: Sequence[str] = ()
    seeds: int = 1
    peer_python: str | None = None  # by default, this one
    prepared: str | None = None
    dry_run: bool = False


class Outcome(NamedTuple):
    text: str  # the table; empty on all hosts but the first
    failures: list[str]
    transient: bool = False  # whether a failure came of an outage


class ResultFiles:
    """Reads and writes a table's result files. They are small, and hold no corpus text."""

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


def reproduce(table: Table, path: Path, out: str, options: TableOptions) -> Outcome:
    """Runs a table's cells. A cell that fails is left as not run, and the others go on.

    With several hosts a failure ends the table, since a host that met no fault would wait for ever.
    """
    commit()  # now, since the checkout may move on during a long run
    try:
        cells = plan(table)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    wanted = _trials(chosen(cells, options.rows, options.columns), options.seeds)
    folder = RunFolder(out).path
    store, files = Store(folder), ResultFiles(table, path, folder)
    gatherer = Gatherer(table, cells, store)
    runner = Runner(store, Locator(path, Prepared(options.prepared)), options.peer_python or sys.executable)
    results, failures, transient = gatherer.gather(files.read()), [], False
    if options.dry_run:
        _announce([trial for trial, _, _ in wanted if not store.finished(trial)])
        return Outcome(formats.as_text(table, results), [])

    hosts.wait_for_all()  # or one might read the folder as the first writes to it
    if hosts.is_first():
        store.create()
        files.write(results)
    for place, (trial, cell, repeat) in enumerate(wanted, 1):
        label = f"row {cell.row}, column {cell.column}" + f", repeat {repeat + 1}" * bool(repeat)
        _log.info(f"[{place}/{len(wanted)}] {label}")
        try:
            runner.finish(trial, [column.metric for column in table.columns.values()])
        except UserError as error:
            if hosts.count() > 1:
                raise UserError(f"{label}: {error}") from error
            failures.append(f"{label}: {error}")
            transient |= is_transient(error)
            _log.warning(f"Not run: {error}")
        if hosts.is_first() and (latest := gatherer.gather(results)) != results:
            files.write(results := latest)
    return Outcome(formats.as_text(table, results) if hosts.is_first() else "", failures, transient)


def _trials(cells: Sequence[Cell], seeds: int) -> list[tuple[Trial, Cell, int]]:
    """Lists each trial once, with the first cell that needs it. All rows have one seed before any has two."""
    trials: dict[str, tuple[Trial, Cell, int]] = {}
    for repeat in range(seeds):
        for cell in cells:
            trial = cell.trial(repeat)
            trials.setdefault(trial.key, (trial, cell, repeat))
    return list(trials.values())


def _announce(trials: Sequence[Trial]) -> None:
    runs = {training.key: training.run.train for trial in trials for training in trial.stages}
    tokens = sum(train.steps * train.batch_tokens for train in runs.values())
    _log.info(f"Passes over a test set still to make: {len(trials)}")
    _log.info(f"Models that they need: {len(runs)}, trained on at most {tokens:,} tokens in all")
