"""Runs a table's cells, and writes the table anew after each, so that a stop loses nothing."""

import itertools
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from s2sjax.data.locator import Locator
from s2sjax.data.prepared import Prepared
from s2sjax.errors import TransientError, UserError, is_transient
from s2sjax.files import read_bytes, write_whole
from s2sjax.parallel import hosts
from s2sjax.runs.folder import RunFolder
from s2sjax.tables import formats, plots
from s2sjax.tables.custom import Custom
from s2sjax.tables.plan import Cell, chosen, plan
from s2sjax.tables.provenance import commit
from s2sjax.tables.recipe import Trial
from s2sjax.tables.results import Gatherer, Results
from s2sjax.tables.runner import Runner
from s2sjax.tables.store import Store
from s2sjax.tables.systems import Systems
from s2sjax.tables.table_file import Table

_log = logging.getLogger(__name__)


class TableOptions(NamedTuple):
    rows: Sequence[str] = ()  # all, if none is named
    columns: Sequence[str] = ()
    seeds: int = 1
    peer_python: str | None = None  # by default, this one
    prepared: str | None = None
    dry_run: bool = False
    custom: Custom = Custom()


class Outcome(NamedTuple):
    text: str  # the table; empty on all hosts but the first
    results: Results
    failures: list[str]
    transient: bool = False  # whether a failure came of an outage

    def check(self) -> None:
        """Raises the first failure, if there is one."""
        if self.failures:
            others = f" (and {len(self.failures) - 1} more, above)" * (len(self.failures) > 1)
            raise (TransientError if self.transient else UserError)(self.failures[0] + others)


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
    table, custom = options.custom.added_to(table), options.custom
    try:
        cells = plan(table)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    custom.check(selected := chosen(table, cells, options.rows, options.columns))
    steps, folder = _steps(selected, options.seeds), RunFolder(out).path
    store, files = Store(folder, path), ResultFiles(table, path, folder)
    gatherer = Gatherer(table, cells, store, custom)
    systems = Systems(options.peer_python or sys.executable, custom)
    metrics = [column.metric for column in table.columns.values()]
    runner = Runner(store, Locator(path, Prepared(options.prepared)), systems, metrics)
    results, failures, transient = gatherer.gather(files.read()), [], False
    if options.dry_run:
        trials = {trial.key: trial for step in steps for trial in _trials(*step, gatherer)}
        _announce([trial for trial in trials.values() if not store.finished(trial)])
        return Outcome(formats.as_text(table, results), results, [])

    hosts.wait_for_all()  # or one might read the folder as the first writes to it
    if hosts.is_first():
        store.create()
        files.write(results)
    for place, (cell, repeat) in enumerate(steps, 1):
        label = f"row {cell.row}, column {cell.column}" + f", repeat {repeat + 1}" * bool(repeat)
        _log.info(f"[{place}/{len(steps)}] {label}")
        try:
            for trial in _trials(cell, repeat, gatherer):
                runner.finish(trial)
        except UserError as error:
            if hosts.count() > 1:
                raise UserError(f"{label}: {error}") from error
            failures.append(f"{label}: {error}")
            transient |= is_transient(error)
            _log.warning(f"Not run: {error}")
            for part in cell.parts:
                if part.recipe.is_callers:
                    gatherer.withdraw(part.trial(repeat))
        if hosts.is_first() and (latest := gatherer.gather(results)) != results:
            files.write(results := latest)
    failures += gatherer.faults.values()
    results = Results.model_validate_json(hosts.on_first(results.model_dump_json))
    return Outcome(formats.as_text(table, results) if hosts.is_first() else "", results, failures, transient)


def _steps(cells: Sequence[Cell], seeds: int) -> list[tuple[Cell, int]]:
    """Lists the cells and repeats that add a trial. All rows have one seed before any has two."""
    steps, planned = [], set[str]()
    for repeat, cell in itertools.product(range(seeds), cells):
        keys = [part.trial(repeat).key for part in cell.parts]
        # Of its candidates, a row that chooses tests only one, so it stands in for no other row.
        work = {" ".join([cell.row, *keys])} if cell.candidates else set(keys)
        if not work <= planned:
            steps.append((cell, repeat))
            planned |= work
    return steps


def _trials(cell: Cell, repeat: int, gatherer: Gatherer) -> Iterator[Trial]:
    """Yields the trials of one repeat of a cell. It chooses only after those on the validation set."""
    yield from (candidate.validated.trial(0) for candidate in cell.candidates)
    if cell.candidates:
        place = hosts.on_first(lambda: choice.chosen if (choice := gatherer.choice(cell)) else 0)
        cell = cell.candidates[place].tested
    yield from (part.trial(repeat) for part in cell.parts)


def _announce(trials: Sequence[Trial]) -> None:
    runs = {training.key: training.run.train for trial in trials for training in trial.stages}
    tokens = sum(train.steps * train.batch_tokens for train in runs.values())
    _log.info(f"Passes over a test set still to make: {len(trials)}")
    _log.info(f"Models that they need: {len(runs)}, trained on at most {tokens:,} tokens in all")
