"""Turns a table into its cells, and checks each of them before any work."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from s2sjax.data.config import DataConfig, HoldOut
from s2sjax.errors import UserError, suggestion
from s2sjax.inference.config import DecodeConfig
from s2sjax.metrics.scoring import ScoreOptions
from s2sjax.search.config import For
from s2sjax.tables.column_metric import OF_MODEL_SCORES, bleu_order
from s2sjax.tables.recipe import Recipe, Split, Training, Trial
from s2sjax.tables.sweep import Point, points
from s2sjax.tables.table_file import ANY_MODEL, Column, Table, recipe_of, stage_recipe

_CONSTRAINTS = {
    *("min_length", "no_repeat_ngram", "repetition_penalty", "allowed", "mbr", "target_prefix"),
    *("banned_tokens", "banned_phrases", "banned_words", "forced_prefix"),
}


class Stage(NamedTuple):
    """A training, before it is given a seed."""

    name: str  # of its row, or under the table's `stages`
    recipe: Recipe
    validation: ScoreOptions  # the table's own, by which its runs choose their best checkpoints
    earlier: "Stage | None" = None  # the one whose model it continues

    @property
    def recipes(self) -> list[Recipe]:
        """Those of the stages that it continues, in order, and then its own."""
        return [*(self.earlier.recipes if self.earlier else ()), self.recipe]

    def training(self, seed_offset: int) -> Training:
        earlier = self.earlier.training(seed_offset) if self.earlier else None
        run = self.recipe.run_config(seed_offset, self.validation)
        return Training(run, self.recipe.prepare, self.name, earlier)


class Candidate(NamedTuple):
    """One point of the sweep of a row that chooses."""

    point: Point
    tested: "Cell"
    validated: "Cell"  # on the validation set, in the column that the row chooses by


class Cell(NamedTuple):
    """One row of a table under one column."""

    row: str
    column: str
    metric: str
    stage: Stage
    split: Split = "test"
    exact: "Cell | None" = None  # the one that its search errors are counted against
    candidates: tuple[Candidate, ...] = ()  # if its row chooses. The rest is then that of the first.

    @property
    def recipe(self) -> Recipe:
        return self.stage.recipe

    @property
    def parts(self) -> "list[Cell]":
        """All the plain cells whose trials its figure may need."""
        if self.candidates:
            return [part for each in self.candidates for part in (each.validated, *each.tested.parts)]
        return [self.exact, self] if self.exact else [self]

    @property
    def is_random(self) -> bool:
        return self.trial(0).key != self.trial(1).key

    def trial(self, repeat: int) -> Trial:
        """Returns the trial with one repeat's seeds. Where nothing is random, all repeats are the same."""
        recipe, forced = self.recipe, self.metric == "perplexity"
        offsets = range(repeat * recipe.ensemble, (repeat + 1) * recipe.ensemble) if recipe.trains else ()
        decode = {} if not recipe.has_model else recipe.reading_options if forced else recipe.decode
        if (search := DecodeConfig.layered(decode)).purpose is For.SAMPLING:
            decode = decode | {"seed": search.seed + repeat}
        return Trial(self.row, recipe, tuple(map(self.stage.training, offsets)), decode, forced, self.split)


def parts_of(cells: Sequence[Cell]) -> list[Cell]:
    return [part for cell in cells for part in cell.parts]


def plan(table: Table) -> list[Cell]:
    """Lists and checks every cell that can be run, row by row, so that faults come before any work."""
    planner = _Planner(table)
    rows = {name: row for name, row in table.rows.items() if not row.quoted}
    places = [(name, column) for name in rows for column in table.columns if column not in rows[name].skip]
    cells = [planner.cell(row, column) for row, column in places]
    return [_with_exact(cell, cells) if cell.metric == "search-errors" else cell for cell in cells]


class _Planner:
    def __init__(self, table: Table) -> None:
        self._table, self._validation = table, ScoreOptions.parse(table.recipe.get("score", {}))
        self._stages: dict[str, Stage] = {}
        self._rows: dict[str, dict[str, Stage]] = {column: {} for column in table.columns}
        for name in table.stages:
            with _located(f"stage {name}"):
                self._stages[name] = self._stage(name, stage_recipe(table, name), self._stages)
                if not self._stages[name].recipe.trains:
                    raise UserError("it trains no model: give data.train")

    def cell(self, name: str, column: str) -> Cell:
        if (row := self._table.rows[name]).choose is None:
            cell = self._plain(name, column, {})
            self._rows[column][name] = cell.stage
            return cell
        candidates = tuple(
            Candidate(point, self._plain(name, column, point), self._plain(name, row.choose, point, "valid"))
            for point in points(row.sweep)
        )
        return candidates[0].tested._replace(candidates=candidates)

    def _plain(self, row: str, column: str, point: Point, split: Split = "test") -> Cell:
        with _located(f"row {row}, column {column}"):
            stage = self._stage(
                row, recipe_of(self._table, row, column, point), self._stages | self._rows[column]
            )
            stage.recipe.check_set(split)
            if split == "valid" and stage.recipe.outputs:
                raise UserError("a file of outputs has none for the validation set, so its row cannot choose")
            _check_metric(self._table.columns[column], stage.recipe)
        return Cell(row, column, self._table.columns[column].metric, stage, split)

    def _stage(self, name: str, values: Mapping[str, Any], known: Mapping[str, Stage]) -> Stage:
        recipe = Recipe.parse(values)
        if recipe.continues is None:
            return Stage(name, recipe, self._validation)
        if recipe.continues not in known or not known[recipe.continues].recipe.trains:
            raise UserError(
                f"continues: {recipe.continues!r} is not an earlier row that trains one model, or a stage"
            )
        _check_hold_out(recipe, known[recipe.continues])
        return Stage(name, recipe, self._validation, known[recipe.continues])


@contextmanager
def _located(where: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{where}: {error}") from None


def _check_hold_out(recipe: Recipe, earlier: Stage) -> None:
    """Refuses to hold pairs out after raw text, which leaves no record by which to choose unseen ones."""
    before = (DataConfig.parse(each.data) for each in earlier.recipes)
    if DataConfig.parse(recipe.data).hold_out != HoldOut() and any(
        data.texts("train") and data.drop_overlap for data in before
    ):
        raise UserError(
            f"data.hold_out may take pairs that the raw text of {earlier.name} has; name data.valid and "
            f"data.test, which it then avoids, or give {earlier.name} data.drop_overlap: false"
        )


def _check_metric(column: Column, recipe: Recipe) -> None:
    metric, skip = column.metric, "; list the column under the row's skip"
    if (order := bleu_order(column.title)) not in (None, recipe.score.max_order):
        raise UserError(f"the title says BLEU-{order}, and score.max_order is {recipe.score.max_order}")
    if metric in ("perplexity", "speed", *OF_MODEL_SCORES) and not recipe.runs_our_model:
        raise UserError(f"the metric {metric} needs a model, under system: s2sjax or one of your own{skip}")
    if metric == "speed" and not recipe.timed_passes:
        raise UserError("the metric speed needs timed_passes")
    if metric == "proved" and not _is_exact(recipe):
        raise UserError(f"only exact search proves its outputs{skip}")


def _is_exact(recipe: Recipe) -> bool:
    return recipe.system == "s2sjax" and DecodeConfig.layered(recipe.decode).purpose is For.EXACT


def _with_exact(cell: Cell, cells: Sequence[Cell]) -> Cell:
    """Gives a cell the exact search that its search errors are counted against."""
    if cell.candidates:
        candidates = (each._replace(tested=_with_exact(each.tested, cells)) for each in cell.candidates)
        return cell._replace(candidates=tuple(candidates))
    with _located(f"row {cell.row}, column {cell.column}"):
        problem = cell.trial(0).problem
        for other in cells:
            is_beside = other.column == cell.column and not other.candidates
            if is_beside and _finds_the_mode(trial := other.trial(0)) and trial.problem == problem:
                return cell._replace(exact=other)
        raise UserError(
            "search errors need a row with the same model, precision, test set and max_length whose search "
            "is exact and raw, with no length penalty or constraint"
        )


def _finds_the_mode(trial: Trial) -> bool:
    """Tells whether its search finds the likeliest of all outputs."""
    search = DecodeConfig.layered(ANY_MODEL, trial.decode)
    by_log_prob = search.length_penalty == "none" or not search.alpha
    constraints = search.model_dump(include=_CONSTRAINTS, exclude_defaults=True)
    return _is_exact(trial.recipe) and trial.options["raw"] and by_log_prob and not constraints


def chosen(
    table: Table, cells: Sequence[Cell], rows: Collection[str], columns: Collection[str]
) -> list[Cell]:
    """Selects the cells in the named rows and columns. Naming none of either means all."""
    names = {cell.row: {cell.row, table.swept_by(cell.row)} for cell in cells}
    known_rows = dict.fromkeys(name for row in names for name in (table.swept_by(row), row))
    for kind, given, known in (("row", rows, known_rows), ("column", columns, table.columns)):
        for name in given:
            if name not in known:
                raise UserError(f"no {kind} to run is called {name!r}; {suggestion(name, known, kind + 's')}")
    in_rows = [cell for cell in cells if not rows or names[cell.row] & set(rows)]
    return [cell for cell in in_rows if not columns or cell.column in columns]
