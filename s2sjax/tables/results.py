"""Scores the finished trials, and gathers a table's figures from them."""

import itertools
import logging
import statistics
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, Field

from s2sjax.errors import UserError
from s2sjax.metrics.ngrams import count_words
from s2sjax.metrics.scoring import COMPOSED, Measurement, seeds_of
from s2sjax.metrics.significance import interval, p_value
from s2sjax.metrics.survey import composed
from s2sjax.settings import Settings
from s2sjax.tables.column_metric import METRICS, OF_MODEL_SCORES, bounds_of
from s2sjax.tables.custom import Custom
from s2sjax.tables.measures import measure, search_errors
from s2sjax.tables.plan import Cell
from s2sjax.tables.provenance import without_folders
from s2sjax.tables.recipe import Trial, fingerprint, scoring_config
from s2sjax.tables.store import Store
from s2sjax.tables.table_file import Scale, Table

_FEWEST_IN_BAND = 5  # sentences; the score of fewer is noise

_log = logging.getLogger(__name__)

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
    other_trials: tuple[str, ...] = ()  # of the exact search, and of a sweep on the validation set
    by_length: dict[int, tuple[Band, ...]] = Field(default_factory=dict)  # by the width of a band


class Tried(Settings):
    point: dict[str, Any]
    score: Rounded  # on the validation set


class Choice(Settings):
    """What a row's sweep found."""

    chosen: int  # its place among those tried
    tried: tuple[Tried, ...]


class Results(Settings):
    table: str  # its title
    paper: str
    scale: Scale
    figures: dict[str, dict[str, Figure]]  # by row and column; a cell that was not run has none
    choices: dict[str, Choice] = Field(default_factory=dict)  # by row
    trials: dict[str, dict[str, Any]]
    runs: dict[str, dict[str, Any]]

    def figure(self, row: str, column: str) -> Figure | None:
        return self.figures.get(row, {}).get(column)


class Gatherer:
    def __init__(
        self, table: Table, cells: Sequence[Cell], store: Store, custom: Custom | None = None
    ) -> None:
        self._table, self._store, self._custom = table, store, custom or Custom()
        self._cells = {(cell.row, cell.column): cell for cell in cells}
        self._measured: dict[Any, dict[str, Measurement]] = {}
        self.faults: dict[tuple[str, str], str] = {}  # of the caller's metrics, by trial and metric
        self._withdrawn: set[str] = set()  # trials

    def withdraw(self, trial: Trial) -> None:
        """Drops the earlier figures of a trial that has failed, since they came from other code."""
        self._withdrawn.add(trial.key)

    def gather(self, earlier: Results | None) -> Results:
        """Builds the results. A figure in `earlier` outlives its outputs while its recipe and model last."""
        figures: dict[str, dict[str, Figure]] = {}
        choices: dict[str, Choice] = {}
        trials: dict[str, dict[str, Any]] = {}
        runs: dict[str, dict[str, Any]] = {}
        for (row, column), cell in self._cells.items():
            if figure := self._figure(cell):
                choice = self.choice(cell)
                for key in (*figure.trials, *figure.other_trials):
                    trials[key] = self._store.record(key) or {}
                    runs |= trials[key].pop("runs")
            elif earlier and (figure := earlier.figure(row, column)) and self._stands(cell, figure, earlier):
                choice, keys = earlier.choices.get(row), (*figure.trials, *figure.other_trials)
                trials |= {key: earlier.trials[key] for key in keys}
                runs |= {
                    run: earlier.runs[run] for key in keys for run in trials[key]["config"].get("runs", ())
                }
            else:
                continue
            figures.setdefault(row, {})[column] = figure
            choices |= {row: choice} if choice else {}
        trials = {key: each | {"config": without_folders(each["config"])} for key, each in trials.items()}
        about: Any = {"table": self._table.title, "paper": self._table.paper, "scale": self._table.scale}
        return Results(**about, figures=figures, choices=choices, trials=trials, runs=runs)

    def choice(self, cell: Cell) -> Choice | None:
        """Chooses by the first seed's validation scores, once all are known. The first wins a tie."""
        measures = [self._measure(candidate.validated, 0) for candidate in cell.candidates]
        if not (scores := [each.score for each in measures if each]) or len(scores) < len(measures):
            return None
        best = min if self._table.columns[cell.candidates[0].validated.column].best == "lowest" else max
        points = (
            {key: without_folders(value, key) for key, value in c.point.items()} for c in cell.candidates
        )
        tried = (Tried(point=point, score=score) for point, score in zip(points, scores, strict=True))
        return Choice(chosen=scores.index(best(scores)), tried=tuple(tried))

    def _decided(self, cell: Cell | None) -> Cell | None:
        """Returns the plain cell that this one stands for, or None if its row has still to choose."""
        if cell is None or not cell.candidates:
            return cell
        return cell.candidates[choice.chosen].tested if (choice := self.choice(cell)) else None

    def _stands(self, cell: Cell, figure: Figure, earlier: Results) -> bool:
        if figure.recipe != _recipe_hash(cell):
            return False
        for key in (*figure.trials, *figure.other_trials):
            if key in self._withdrawn or (key, cell.metric) in self.faults:
                return False
            now = self._store.record(key) or {}
            if any(now[name] != earlier.trials[key].get(name) for name in now.keys() - {"config", "runs"}):
                return False  # it has been run again
        own = cell.candidates[earlier.choices[cell.row].chosen].tested if cell.candidates else cell
        return not any(
            self._store.hashes.contradict(own.trial(0), earlier.trials[key]) for key in figure.trials
        )

    def _seeds(self, cell: Cell) -> dict[str, Measurement]:
        """Measures a cell's trials by seed, as far as they are finished and share their data and model."""
        measures: dict[str, Measurement] = {}
        made_from = []
        for repeat in itertools.count():
            key = cell.trial(repeat).key
            if key in measures or not (measured := self._measure(cell, repeat)):
                break
            record = self._store.record(key) or {}
            made_from.append(
                [record["test"], record.get("weights"), [run["data"] for run in record["runs"].values()]]
            )
            if made_from[-1] != made_from[0]:
                break
            measures[key] = measured
        return measures

    def _measure(self, cell: Cell, repeat: int) -> Measurement | None:
        """Measures one trial of a plain cell, if all that this needs is at hand."""
        store, metric, trials = self._store, cell.metric, [part.trial(repeat) for part in cell.parts]
        records = [store.finished(trial) or {} for trial in trials]
        if not all(record and (record.get("scored") or metric not in OF_MODEL_SCORES) for record in records):
            return None
        key = trials[-1].key
        # A trial is made again when its test set changes.
        known = self._measured.setdefault((key, str(records), cell.recipe.score), {})
        if metric in known:
            return known[metric]
        if metric in self._custom.metrics and (key, metric) not in self.faults:
            texts = store.lines(key, "output"), store.references(key), store.lines(key, "source")
            try:
                known[metric] = self._custom.measure(metric, *texts)
            except UserError as error:
                self.faults[key, metric] = f"row {cell.row}, column {cell.column}: {error}"
                _log.warning(f"Not scored: {self.faults[key, metric]}")
        elif cell.exact:
            if records[0]["test"] == records[1]["test"] and (
                errors := search_errors(store, key, trials[0].key)
            ):
                known[metric] = errors
        elif metric in METRICS:
            known |= measure(store, key, metric, cell.recipe.score)
        return known.get(metric)

    def _figure(self, whole: Cell) -> Figure | None:
        if not (cell := self._decided(whole)) or not (seeds := self._seeds(cell)):
            return None
        keys, measures = list(seeds), list(seeds.values())
        sources = self._store.lines(keys[0], "source")
        values: dict[str, Any] = {"score": _mean(measures), "seeds": [each.score for each in measures]}
        if measures[0].stats:
            values["interval"] = np.clip(interval(seeds_of(measures)), *bounds_of(cell.metric)).tolist()
            values["interval_over_seeds"] = len(keys) > 1
            values["by_length"] = {
                plot.band: list(_bands(measures, sources, plot.band))
                for plot in self._table.plots.values()
                if (plot.x, plot.y) == ("length", cell.column)
            }
            values |= self._against_baseline(cell, keys[0], measures)
        others = [candidate.validated.trial(0).key for candidate in whole.candidates]
        others += [cell.exact.trial(repeat).key for repeat in range(len(keys))] if cell.exact else []
        values |= {"trials": keys, "other_trials": [key for key in dict.fromkeys(others) if key not in keys]}
        facts = {"recipe": _recipe_hash(whole), "signature": measures[0].signature, "sentences": len(sources)}
        return Figure.parse(values | facts)

    def _against_baseline(self, cell: Cell, key: str, ours: Sequence[Measurement]) -> dict[str, Any]:
        """Compares a cell with the baseline row's, if both have the same references and metric."""
        other = self._decided(self._cells.get((self._table.baseline or "", cell.column)))
        if other is None or other.row == cell.row or not (measured := self._seeds(other)):
            return {}
        keys, theirs = list(measured), list(measured.values())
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
    own = [cell.trial(0).key, cell.metric, scoring_config(cell.recipe.score)]
    return fingerprint([*own, *(_recipe_hash(part) for part in cell.parts if part is not cell)])


def _mean(measures: Sequence[Measurement]) -> float:
    return statistics.fmean(each.score for each in measures)


def _bands(measures: Sequence[Measurement], sources: Sequence[str], width: int) -> Iterator[Band]:
    lengths = np.array([count_words(source) for source in sources])
    for band in np.unique(lengths // width):
        rows = np.flatnonzero(lengths // width == band)
        if len(rows) >= _FEWEST_IN_BAND:
            score = statistics.fmean(each.stats.score(rows) for each in measures if each.stats)
            yield Band(words=lengths[rows].mean(), sentences=len(rows), score=score)
