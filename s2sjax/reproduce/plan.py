"""Turns a table into trainings and trials. Each is named by a hash of its config, so none runs twice."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from s2sjax.data.config import DataConfig
from s2sjax.data.locator import Locator
from s2sjax.data.prepared import key_of
from s2sjax.data.splits import read_sets, read_splits
from s2sjax.errors import UserError, suggestion
from s2sjax.inference.config import DecodeConfig
from s2sjax.metrics.scoring import METRIC_OF, ScoreOptions
from s2sjax.reproduce.column_metric import bleu_order
from s2sjax.reproduce.corpora import Preparation, rewritten
from s2sjax.reproduce.recipe import Recipe
from s2sjax.reproduce.table_file import ANY_MODEL, Column, Table, recipe_of
from s2sjax.training.needs import Need, run_need, tokenize_corpus
from s2sjax.training.run_config import RunConfig

_METRICS = (*METRIC_OF, "perplexity", "speed")
_NOT_RAW = ("translation", "split_sentences", "keep_markup")
_OF_NO_EFFECT: Any = {"parallel": True, "train": {"log_every"}}  # on a run's weights


def fingerprint(values: Any) -> str:
    return key_of(values)[:10]


def scoring_config(options: ScoreOptions) -> dict[str, Any]:
    """Dumps the options without their defaults, for a hash. In stored hashes, 13a counts as a default."""
    values = options.model_dump(mode="json", exclude_defaults=True)
    return {key: value for key, value in values.items() if (key, value) != ("tokenize", "13a")}


class Training(NamedTuple):
    """One model to train."""

    run: RunConfig
    prepare: Preparation
    earlier: "Training | None" = None  # the one that it continues

    @property
    def stages(self) -> "tuple[Training, ...]":
        """The trainings that it continues, in order, and then itself."""
        return (*self.earlier.stages, self) if self.earlier else (self,)

    @property
    def config(self) -> dict[str, Any]:
        """What its key hashes. Defaults are left out, so that a release with a new key finds old work."""
        values = self.run.model_dump(mode="json", exclude_defaults=True, exclude=_OF_NO_EFFECT)
        values["data"].pop("drop_overlap", None)  # in stored hashes, its default is false
        if overlap := self.run.data.drop_overlap:
            values["data"]["drop_overlap"] = overlap
        if self.earlier:
            values["model"]["pretrained"] = self.earlier.key
        values["score"] = scoring_config(self.run.score)
        values["prepare"] = self.prepare.model_dump(mode="json", exclude_defaults=True)
        return {key: section for key, section in values.items() if section}

    @property
    def key(self) -> str:
        return fingerprint(self.config)


class Trial(NamedTuple):
    """One system's pass over one test set."""

    recipe: Recipe
    trainings: tuple[Training, ...]
    decode: dict[str, Any]
    forced: bool  # it gives the references' probabilities, and no outputs

    @property
    def options(self) -> dict[str, Any]:
        """The decoding options. A table shows the model's raw outputs, unless its recipe asks for more."""
        ignored = DecodeConfig.layered(ANY_MODEL, self.decode).without_effect(self.decode)
        options = {key: value for key, value in self.decode.items() if key not in ignored}
        return {"raw": not any(options.get(key) for key in _NOT_RAW)} | options

    @property
    def stages(self) -> list[Training]:
        """Its trainings, each after those that it continues."""
        return [stage for training in self.trainings for stage in training.stages]

    @property
    def config(self) -> dict[str, Any]:
        recipe = self.recipe
        # A run's sections reach the hash through its key, and scoring changes no output.
        apart = {*RunConfig.model_fields, "ensemble", "continues"}
        values = recipe.model_dump(mode="json", exclude_defaults=True, exclude=apart) | {
            "runs": [training.key for training in self.stages],
            "model": None if self.trainings or recipe.system == "lead" else recipe.model["pretrained"],
            "data": {"test": recipe.data["test"]} if recipe.test else recipe.data,
            "decode": self.decode,
            "forced": self.forced,
        }
        return {key: value for key, value in values.items() if value}

    @property
    def key(self) -> str:
        return fingerprint(self.config)


class Cell(NamedTuple):
    """One row of a table under one column."""

    row: str
    column: str
    metric: str
    recipe: Recipe
    validation: ScoreOptions  # the table's own, by which its runs choose their best checkpoints
    earlier: "Cell | None" = None  # the one in its column whose model it continues

    @property
    def is_random(self) -> bool:
        return self.trial(0).key != self.trial(1).key

    def training(self, seed_offset: int) -> Training:
        earlier = self.earlier.training(seed_offset) if self.earlier else None
        return Training(self.recipe.run_config(seed_offset, self.validation), self.recipe.prepare, earlier)

    def trial(self, repeat: int) -> Trial:
        """Returns the trial with one repeat's seeds. Where nothing is random, all repeats are the same."""
        recipe, forced = self.recipe, self.metric == "perplexity"
        offsets = range(repeat * recipe.ensemble, (repeat + 1) * recipe.ensemble) if recipe.trains else ()
        decode = {} if recipe.system == "lead" else recipe.reading_options if forced else recipe.decode
        if (search := DecodeConfig.layered(decode)).strategy == "sample":
            decode = decode | {"seed": search.seed + repeat}
        return Trial(recipe, tuple(map(self.training, offsets)), decode, forced)


def plan(table: Table) -> list[Cell]:
    """Lists and checks every cell that can be run, row by row, so that faults come before any work."""
    cells: list[Cell] = []
    for row in (name for name, row in table.rows.items() if not row.quoted):
        for name, column in table.columns.items():
            try:
                recipe = Recipe.parse(recipe_of(table, row, name))
                _check_metric(column, recipe)
                validation = ScoreOptions.parse(table.recipe.get("score", {}))
                earlier = _continued(recipe.continues, name, cells) if recipe.continues else None
            except UserError as error:
                raise UserError(f"row {row}, column {name}: {error}") from None
            cells.append(Cell(row, name, column.metric, recipe, validation, earlier))
    return cells


def _continued(row: str, column: str, before: Sequence[Cell]) -> Cell:
    for cell in before:
        if (cell.row, cell.column) == (row, column) and cell.recipe.trains:
            return cell
    raise UserError(f"continues: {row!r} is not an earlier row that trains a model")


def chosen(cells: Sequence[Cell], rows: Collection[str], columns: Collection[str]) -> list[Cell]:
    """Selects the cells in the named rows and columns. Naming none of either means all."""
    for kind, names in (("row", rows), ("column", columns)):
        for name in names:
            if name not in (known := dict.fromkeys(getattr(cell, kind) for cell in cells)):
                raise UserError(f"no {kind} to run is called {name!r}; {suggestion(name, known, kind + 's')}")
    in_rows = [cell for cell in cells if not rows or cell.row in rows]
    return [cell for cell in in_rows if not columns or cell.column in columns]


def _check_metric(column: Column, recipe: Recipe) -> None:
    if (metric := column.metric) not in _METRICS:
        raise UserError(f"no metric is called {metric!r}; {suggestion(metric, _METRICS, 'metrics')}")
    if (order := bleu_order(column.title)) not in (None, recipe.score.max_order):
        raise UserError(f"the title says BLEU-{order}, and score.max_order is {recipe.score.max_order}")
    if metric == "speed" and not recipe.timed_passes:
        raise UserError("the metric speed needs timed_passes")
    if metric == "perplexity" and recipe.system != "s2sjax":
        raise UserError("the metric perplexity needs system: s2sjax")


def needs_of(cells: Sequence[Cell]) -> list[Need]:
    """Lists the data that the cells will read. Seeds change no corpus, so one repeat stands for all."""
    needs = []
    for cell in cells:
        recipe = cell.recipe
        if cell.earlier:
            raise UserError(
                f"row {cell.row} continues a model that is not trained yet, so its data cannot be prepared "
                "ahead; choose other rows with --row"
            )
        needs += [_of_training(training) for training in cell.trial(0).trainings[:1]]
        if recipe.test:
            needs.append(Need([recipe.test], "test", partial(read_sets, [recipe.test])))
        else:
            data = DataConfig.parse(recipe.data)
            settings = ["held out", recipe.prepare.model_dump(mode="json")]
            needs.append(Need(data.corpora(), settings, partial(_read, data, recipe.prepare)))
    return needs


def _of_training(training: Training) -> Need:
    run, preparation, _ = training
    need = run_need(run)

    def make(locator: Locator) -> None:
        tokenize_corpus(run.model_copy(update={"data": rewritten(run.data, preparation, locator)}), locator)

    if preparation == Preparation():
        return need
    return Need(need.corpora, [need.settings, preparation.model_dump(mode="json")], make)


def _read(data: DataConfig, preparation: Preparation, locator: Locator) -> None:
    read_splits(rewritten(data, preparation, locator), locator)
