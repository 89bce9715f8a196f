"""A table's figures, gathered from whatever trials are finished."""

import itertools
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field

from s2sjax.metrics.significance import interval, mean_over_seeds, paired_p_value
from s2sjax.reproduce.measures import Measure, measure
from s2sjax.reproduce.plan import Cell, fingerprint
from s2sjax.reproduce.store import Store
from s2sjax.reproduce.table import Scale, Table
from s2sjax.settings import Settings

_FEWEST_IN_BAND = 5  # sentences; the score of fewer is noise


class Band(Settings):
    words: float  # the mean length of its sources
    sentences: int
    score: float


class Figure(Settings):
    """What was measured for one cell."""

    recipe: str  # a hash of all that decides the figure, but the data
    score: float  # the mean over seeds
    seeds: tuple[float, ...]
    interval: tuple[float, float] | None = None
    over_baseline: float | None = None
    p_value: float | None = None
    signature: str
    sentences: int
    trials: tuple[str, ...]
    by_length: dict[int, tuple[Band, ...]] = Field(default_factory=dict)  # by the width of a band


class Results(Settings):
    table: str  # its title
    paper: str
    scale: Scale
    figures: dict[str, dict[str, Figure]]  # by row and column; a cell that was not run has none
    trials: dict[str, dict[str, Any]]
    runs: dict[str, dict[str, Any]]

    def figure(self, row: str, column: str) -> Figure | None:
        return self.figures.get(row, {}).get(column)


class Gatherer:
    def __init__(self, table: Table, cells: Sequence[Cell], store: Store) -> None:
        self._table, self._store = table, store
        self._cells = {(cell.row, cell.column): cell for cell in cells}
        self._measured: dict[Any, dict[str, Measure]] = {}

    def gather(self, earlier: Results | None) -> Results:
        """A figure in `earlier` outlives its work folder, as long as its recipe stays the same."""
        figures: dict[str, dict[str, Figure]] = {}
        trials: dict[str, dict[str, Any]] = {}
        runs: dict[str, dict[str, Any]] = {}
        for (row, column), cell in self._cells.items():
            if keys := self._finished(cell):
                figure = self._figure(cell, keys)
                for key in keys:
                    trials[key] = self._store.record(key) or {}
                    runs |= trials[key].pop("runs")
            elif earlier and (kept := earlier.figure(row, column)) and kept.recipe == _recipe_hash(cell):
                figure = kept
                trials |= {key: earlier.trials[key] for key in kept.trials}
                used = [run for key in kept.trials for run in trials[key]["config"].get("runs", ())]
                runs |= {key: earlier.runs[key] for key in used}
            else:
                continue
            figures.setdefault(row, {})[column] = figure
        title, paper, scale = self._table.title, self._table.paper, self._table.scale
        return Results(table=title, paper=paper, scale=scale, figures=figures, trials=trials, runs=runs)

    def _finished(self, cell: Cell) -> list[str]:
        """Its trials, seed by seed, as far as they are finished and on the first one's test set."""
        tests: dict[str, str] = {}
        for repeat in itertools.count():
            key = cell.trial(repeat).key
            record = self._store.record(key)
            if not record or key in tests or {*tests.values()} - {record["test"]}:
                break
            tests[key] = record["test"]
        return list(tests)

    def _measures(self, cell: Cell, keys: Sequence[str]) -> list[Measure]:
        measures = []
        for key in keys:
            # A trial is made again when its test set changes.
            known = self._measured.setdefault((key, str(self._store.record(key)), cell.recipe.score), {})
            if cell.metric not in known:
                known |= measure(self._store, key, cell.metric, cell.recipe.score)
            measures.append(known[cell.metric])
        return measures

    def _figure(self, cell: Cell, keys: Sequence[str]) -> Figure:
        measures, sources = self._measures(cell, keys), self._store.lines(keys[0], "source")
        values: dict[str, Any] = {"score": _mean(measures), "seeds": [each.score for each in measures]}
        if (resamples := _resamples(measures)) is not None:
            values["interval"] = interval(resamples)
            plots = [
                plot for plot in self._table.plots.values() if (plot.x, plot.y) == ("length", cell.column)
            ]
            values["by_length"] = {plot.band: _bands(measures, sources, plot.band) for plot in plots}
            if theirs := self._baseline(cell, keys[0], measures[0].signature):
                values["over_baseline"] = gap = values["score"] - _mean(theirs)
                values["p_value"] = paired_p_value(resamples - _resamples(theirs), gap)
        facts = {"recipe": _recipe_hash(cell), "signature": measures[0].signature, "sentences": len(sources)}
        return Figure.parse(_rounded(values) | facts | {"trials": keys})

    def _baseline(self, cell: Cell, key: str, signature: str) -> list[Measure] | None:
        """Its measures, if they are of the same references by the same metric."""
        other = self._cells.get((self._table.baseline or "", cell.column))
        if other is None or other is cell or not (keys := self._finished(other)):
            return None
        measures = self._measures(other, keys)
        paired = self._store.lines(keys[0], "reference") == self._store.lines(key, "reference")
        return measures if paired and measures[0].signature == signature else None


def _recipe_hash(cell: Cell) -> str:
    return fingerprint([cell.trial(0).key, cell.metric, cell.recipe.score.model_dump(exclude_defaults=True)])


def _mean(measures: Sequence[Measure]) -> float:
    return statistics.fmean(each.score for each in measures)


def _resamples(measures: Sequence[Measure]) -> Any:
    seeds = [each.resamples for each in measures if each.resamples is not None]
    return mean_over_seeds(seeds) if seeds else None


def _bands(measures: Sequence[Measure], sources: Sequence[str], width: int) -> list[dict[str, Any]]:
    lengths = np.array([len(source.split()) for source in sources])
    bands = (np.flatnonzero(lengths // width == band) for band in np.unique(lengths // width))
    return [
        {
            "words": float(lengths[rows].mean()),
            "sentences": len(rows),
            "score": statistics.fmean(each.tally.score(rows) for each in measures if each.tally),
        }
        for rows in bands
        if len(rows) >= _FEWEST_IN_BAND
    ]


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(each) for key, each in value.items()}
    return [_rounded(each) for each in value] if isinstance(value, list | tuple) else round(value, 4)
