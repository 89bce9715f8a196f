"""A table's figures, gathered from whatever trials are finished."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from pydantic import Field

from s2sjax.metrics import scoring
from s2sjax.metrics.ngrams import count_words
from s2sjax.metrics.scoring import COMPOSED, METRIC_OF, ScoreOptions
from s2sjax.metrics.significance import Seeds, Tally, interval, p_value, resampled
from s2sjax.metrics.survey import composed
from s2sjax.reproduce.inputs import Inputs
from s2sjax.reproduce.plan import Cell, Trial, fingerprint, scoring_config
from s2sjax.reproduce.provenance import without_folders
from s2sjax.reproduce.store import Store
from s2sjax.reproduce.table_file import Scale, Table
from s2sjax.settings import Settings

_FEWEST_IN_BAND = 5  # sentences; the score of fewer is noise
_UNBOUNDED = ("ter", "perplexity")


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
    # Whether the interval and the p-value allow for the luck of training. Both allow for the test set's.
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


class Measure(NamedTuple):
    score: float
    signature: str
    tally: Tally | None = None  # absent where resampling the sentences means nothing
    resamples: Float[np.ndarray, " resamples"] | None = None


def _measure(store: Store, key: str, metric: str, options: ScoreOptions) -> dict[str, Measure]:
    """`metric`, and those that come with it, as ROUGE-2 does with ROUGE-1."""
    outputs = store.lines(key, "output")
    if metric == "speed":
        passes = (store.record(key) or {})["timed_seconds"]
        signature = f"sentences a second|compiled|median of {len(passes)}"
        return {metric: Measure(len(outputs) / statistics.median(passes), signature)}
    if metric == "perplexity":
        losses = np.array([line.split() for line in outputs], float)  # each with its count of tokens
        tally = Tally(losses, lambda sums: math.exp(min(sums[0] / sums[1], 700)))
        return {metric: Measure(tally.score(), "per:model token|end:counted", tally, resampled(tally))}
    references = store.references(key)
    return {
        name: Measure(each.score, each.signature, each.tally, resampled(each.tally) if each.tally else None)
        for name, each in scoring.measure(METRIC_OF[metric], outputs, references, options, tally=True).items()
    }


class Gatherer:
    def __init__(self, table: Table, cells: Sequence[Cell], store: Store, inputs: Inputs) -> None:
        self._table, self._store, self._inputs = table, store, inputs
        self._cells = {(cell.row, cell.column): cell for cell in cells}
        self._measured: dict[Any, dict[str, Measure]] = {}

    def gather(self, earlier: Results | None) -> Results:
        """A figure in `earlier` outlives its work folder, while its recipe and its model stay the same."""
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

    def record(self, trial: Trial) -> dict[str, Any] | None:
        """None unless the trial is finished, with no sign that its model or glossary has changed since."""
        record = self._store.record(trial.key)
        return record if record and not self._inputs.contradict(trial, record) else None

    def _stands(self, cell: Cell, figure: Figure, earlier: Results) -> bool:
        trial, records = cell.trial(0), (earlier.trials[key] for key in figure.trials)
        same_recipe = figure.recipe == _recipe_hash(cell)
        return same_recipe and not any(self._inputs.contradict(trial, record) for record in records)

    def _finished(self, cell: Cell) -> list[str]:
        """Its trials, seed by seed, as far as they are finished and have the first one's data and model."""
        made_from: dict[str, Any] = {}
        for repeat in itertools.count():
            trial = cell.trial(repeat)
            if trial.key in made_from or not (record := self.record(trial)):
                break
            own = [record["test"], record.get("weights"), [run["data"] for run in record["runs"].values()]]
            if any(own != other for other in made_from.values()):
                break
            made_from[trial.key] = own
        return list(made_from)

    def _measures(self, cell: Cell, keys: Sequence[str]) -> list[Measure]:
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
        if measures[0].resamples is not None:
            low, high = interval(_seeds(cell, measures))
            values["interval"] = max(low, 0), high if cell.metric in _UNBOUNDED else min(high, 100)
            values["interval_over_seeds"] = len(keys) > 1
            plots = [
                plot for plot in self._table.plots.values() if (plot.x, plot.y) == ("length", cell.column)
            ]
            values["by_length"] = {plot.band: _bands(measures, sources, plot.band) for plot in plots}
            values |= self._against_baseline(cell, keys[0], measures)
        facts = {"recipe": _recipe_hash(cell), "signature": measures[0].signature, "sentences": len(sources)}
        return Figure.parse(_rounded(values) | facts | {"trials": keys})

    def _against_baseline(self, cell: Cell, key: str, ours: Sequence[Measure]) -> dict[str, Any]:
        """Nothing, unless its measures are of the same references by the same metric."""
        other = self._cells.get((self._table.baseline or "", cell.column))
        if other is None or other is cell or not (keys := self._finished(other)):
            return {}
        theirs = self._measures(other, keys)
        references = [[*map(composed, itertools.chain(*self._store.references(k)))] for k in (keys[0], key)]
        if method(theirs[0].signature) != method(ours[0].signature) or references[0] != references[1]:
            return {}
        runs = [[training.key for training in each.trial(0).trainings] for each in (cell, other)]
        return {
            "over_baseline": _mean(ours) - _mean(theirs),
            "p_value": p_value(
                _seeds(cell, ours), _seeds(other, theirs), same_models=runs[0] == runs[1] != []
            ),
            "p_over_seeds": max(len(ours), len(theirs)) > 1,
        }


def method(signature: str) -> str:
    """What two figures' signatures must share. It does not matter whose text needed composing."""
    return signature.removesuffix(COMPOSED)


def _recipe_hash(cell: Cell) -> str:
    return fingerprint([cell.trial(0).key, cell.metric, scoring_config(cell.recipe.score)])


def _mean(measures: Sequence[Measure]) -> float:
    return statistics.fmean(each.score for each in measures)


def _seeds(cell: Cell, measures: Sequence[Measure]) -> Seeds:
    resamples = [each.resamples for each in measures if each.resamples is not None]
    return Seeds.of([each.score for each in measures], resamples, cell.trial(0).key != cell.trial(1).key)


def _bands(measures: Sequence[Measure], sources: Sequence[str], width: int) -> list[dict[str, Any]]:
    lengths = np.array([count_words(source) for source in sources])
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
