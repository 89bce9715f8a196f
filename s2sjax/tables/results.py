"""Scores the finished trials, and gathers a table's figures from them."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from s2sjax.metrics import scoring
from s2sjax.metrics.ngrams import count_words
from s2sjax.metrics.scoring import COMPOSED, METRIC_OF, Measurement, ScoreOptions, seeds_of
from s2sjax.metrics.significance import SentenceStats, interval, p_value
from s2sjax.metrics.survey import composed
from s2sjax.settings import Settings
from s2sjax.tables.plan import Cell, fingerprint, scoring_config
from s2sjax.tables.provenance import without_folders
from s2sjax.tables.store import Store
from s2sjax.tables.table_file import Scale, Table

_FEWEST_IN_BAND = 5  # sentences; the score of fewer is noise
_UNBOUNDED = ("ter", "perplexity")

Rounded = Annotated[float, AfterValidator(lambda value: round(value, 4))]


class Band(Settings):
    words: Rounded  # the mean length of its sources
    sentences: int
    score: Rounded


class Figure(Settings):
    """What was measured for one cell."""

    recipe: str  # a hash of all that decides the figure, but the data
    score: Rounded  # the mean over seeds
    seeds: tuple[Rounded, ...]
    interval: tuple[Rounded, Rounded] | None = None
    over_baseline: Rounded | None = None
    p_value: Rounded | None = None
    # Whether the interval and the p-value cover the variance of training. Both cover the test set's.
    interval_over_seeds: bool = False
    p_over_seeds: bool = False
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


def _measure(store: Store, key: str, metric: str, options: ScoreOptions) -> dict[str, Measurement]:
    """Measures a trial's outputs by `metric`, and by those that come with it, as ROUGE-2 with ROUGE-1."""
    outputs = store.lines(key, "output")
    if metric == "speed":
        passes = (store.record(key) or {})["timed_seconds"]
        signature = f"sentences a second|compiled|median of {len(passes)}"
        return {metric: Measurement(len(outputs) / statistics.median(passes), signature)}
    if metric == "perplexity":
        losses = np.array([line.split() for line in outputs], float)  # each with its count of tokens
        stats = SentenceStats(losses, lambda sums: math.exp(min(sums[0] / sums[1], 700)))
        return {metric: Measurement(stats.score(), "per:model token|end:counted", stats)}
    return scoring.measure(METRIC_OF[metric], outputs, store.references(key), options, keep_stats=True)


class Gatherer:
    def __init__(self, table: Table, cells: Sequence[Cell], store: Store) -> None:
        self._table, self._store = table, store
        self._cells = {(cell.row, cell.column): cell for cell in cells}
        self._measured: dict[Any, dict[str, Measurement]] = {}

    def gather(self, earlier: Results | None) -> Results:
        """Builds the results. A figure in `earlier` outlives its outputs while its recipe and model last."""
        figures: dict[str, dict[str, Figure]] = {}
        trials: dict[str, dict[str, Any]] = {}
        runs: dict[str, dict[str, Any]] = {}
        for (row, column), cell in self._cells.items():
            if keys := self._finished(cell):
                figure = self._figure(cell, keys)
                for key in keys:
                    trials[key] = self._store.record(key) or {}
                    runs |= trials[key].pop("runs")
            elif earlier and (kept := earlier.figure(row, column)) and self._stands(cell, kept, earlier):
                figure = kept
                trials |= {key: earlier.trials[key] for key in kept.trials}
                used = [run for key in kept.trials for run in trials[key]["config"].get("runs", ())]
                runs |= {key: earlier.runs[key] for key in used}
            else:
                continue
            figures.setdefault(row, {})[column] = figure
        trials = {key: each | {"config": without_folders(each["config"])} for key, each in trials.items()}
        title, paper, scale = self._table.title, self._table.paper, self._table.scale
        return Results(table=title, paper=paper, scale=scale, figures=figures, trials=trials, runs=runs)

    def _stands(self, cell: Cell, figure: Figure, earlier: Results) -> bool:
        trial, records = cell.trial(0), (earlier.trials[key] for key in figure.trials)
        same_recipe = figure.recipe == _recipe_hash(cell)
        return same_recipe and not any(self._store.hashes.contradict(trial, record) for record in records)

    def _finished(self, cell: Cell) -> list[str]:
        """Lists a cell's trials by seed, as far as they are finished and share their data and model."""
        made_from: dict[str, Any] = {}
        for repeat in itertools.count():
            trial = cell.trial(repeat)
            if trial.key in made_from or not (record := self._store.finished(trial)):
                break
            own = [record["test"], record.get("weights"), [run["data"] for run in record["runs"].values()]]
            if any(own != other for other in made_from.values()):
                break
            made_from[trial.key] = own
        return list(made_from)

    def _measures(self, cell: Cell, keys: Sequence[str]) -> list[Measurement]:
        measures = []
        for key in keys:
            # A trial is made again when its test set changes.
            known = self._measured.setdefault((key, str(self._store.record(key)), cell.recipe.score), {})
            if cell.metric not in known:
                known |= _measure(self._store, key, cell.metric, cell.recipe.score)
            measures.append(known[cell.metric])
        return measures

    def _figure(self, cell: Cell, keys: Sequence[str]) -> Figure:
        measures, sources = self._measures(cell, keys), self._store.lines(keys[0], "source")
        values: dict[str, Any] = {"score": _mean(measures), "seeds": [each.score for each in measures]}
        if measures[0].stats:
            low, high = interval(seeds_of(measures))
            values["interval"] = max(low, 0), high if cell.metric in _UNBOUNDED else min(high, 100)
            values["interval_over_seeds"] = len(keys) > 1
            values["by_length"] = {
                plot.band: list(_bands(measures, sources, plot.band))
                for plot in self._table.plots.values()
                if (plot.x, plot.y) == ("length", cell.column)
            }
            values |= self._against_baseline(cell, keys[0], measures)
        facts = {"recipe": _recipe_hash(cell), "signature": measures[0].signature, "sentences": len(sources)}
        return Figure.parse(values | facts | {"trials": keys})

    def _against_baseline(self, cell: Cell, key: str, ours: Sequence[Measurement]) -> dict[str, Any]:
        """Compares a cell with the baseline row's, if both have the same references and metric."""
        other = self._cells.get((self._table.baseline or "", cell.column))
        if other is None or other is cell or not (keys := self._finished(other)):
            return {}
        theirs = self._measures(other, keys)
        references = [[*map(composed, itertools.chain(*self._store.references(k)))] for k in (keys[0], key)]
        if method(theirs[0].signature) != method(ours[0].signature) or references[0] != references[1]:
            return {}
        runs = [[training.key for training in each.trial(0).trainings] for each in (cell, other)]
        seeds = seeds_of(ours, random=cell.is_random), seeds_of(theirs, random=other.is_random)
        return {
            "over_baseline": _mean(ours) - _mean(theirs),
            "p_value": p_value(*seeds, same_models=runs[0] == runs[1] != []),
            "p_over_seeds": max(len(ours), len(theirs)) > 1,
        }


def method(signature: str) -> str:
    """Returns the part of a signature that comparable figures share: all but the note about NFC."""
    return signature.removesuffix(COMPOSED)


def _recipe_hash(cell: Cell) -> str:
    return fingerprint([cell.trial(0).key, cell.metric, scoring_config(cell.recipe.score)])


def _mean(measures: Sequence[Measurement]) -> float:
    return statistics.fmean(each.score for each in measures)


def _bands(measures: Sequence[Measurement], sources: Sequence[str], width: int) -> Iterator[Band]:
    lengths = np.array([count_words(source) for source in sources])
    for band in np.unique(lengths // width):
        rows = np.flatnonzero(lengths // width == band)
        if len(rows) >= _FEWEST_IN_BAND:
            score = statistics.fmean(each.stats.score(rows) for each in measures if each.stats)
            yield Band(words=lengths[rows].mean(), sentences=len(rows), score=score)
