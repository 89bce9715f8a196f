"""From a table to the work that it needs. Work is named by a hash of its config, so none is done twice."""

import difflib
import hashlib
import json
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from s2sjax.data.config import DataConfig
from s2sjax.data.locator import Locator
from s2sjax.data.splits import read_sets, read_splits
from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig
from s2sjax.metrics.scoring import METRIC_OF, ScoreOptions
from s2sjax.reproduce.column_metric import bleu_order
from s2sjax.reproduce.corpora import Preparation, rewritten
from s2sjax.reproduce.ranking import effective
from s2sjax.reproduce.recipe import Recipe
from s2sjax.reproduce.table_file import Column, Table, recipe_of
from s2sjax.training.needs import Need, run_need, tokenize_corpus
from s2sjax.training.run_config import RunConfig

_METRICS = (*METRIC_OF, "perplexity", "speed")
_NOT_RAW = ("translation", "split_sentences", "keep_markup")
_OF_NO_EFFECT: Any = {"parallel": True, "train": {"log_every"}}


def fingerprint(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:10]


def scoring_config(options: ScoreOptions) -> dict[str, Any]:
    """Without defaults. Work folders were named when 13a was one, and it still is for text with spaces."""
    values = options.model_dump(mode="json", exclude_defaults=True)
    return {key: value for key, value in values.items() if (key, value) != ("tokenize", "13a")}


class Training(NamedTuple):
    run: RunConfig
    prepare: Preparation
    earlier: "Training | None" = None  # the one that it continues

    @property
    def stages(self) -> "tuple[Training, ...]":
        """In the order in which they must run, with itself last."""
        return (*self.earlier.stages, self) if self.earlier else (self,)

    @property
    def config(self) -> dict[str, Any]:
        """Defaults are left out, so that a release with a new key still finds its finished work."""
        values = self.run.model_dump(mode="json", exclude_defaults=True, exclude=_OF_NO_EFFECT)
        values["data"].pop("drop_overlap", None)  # keys were first made when its default was false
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
        """For the generator. A table shows the model's own outputs, unless its recipe asks for more."""
        return {"raw": not any(self.decode.get(key) for key in _NOT_RAW)} | effective(self.decode)

    @property
    def stages(self) -> list[Training]:
        """Its trainings, each after those that it continues."""
        return [stage for training in self.trainings for stage in training.stages]

    @property
    def config(self) -> dict[str, Any]:
        recipe = self.recipe
        apart = {
            "data",
            "tokenizer",
            "model",
            "train",
            "parallel",
            "decode",
            "score",
            "ensemble",
            "continues",
        }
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
    row: str
    column: str
    metric: str
    recipe: Recipe
    validation: ScoreOptions  # the table's own, by which its runs choose their best checkpoints
    earlier: "Cell | None" = None  # the one in its column whose model it continues

    def training(self, seed_offset: int) -> Training:
        earlier = self.earlier.training(seed_offset) if self.earlier else None
        return Training(self.recipe.run_config(seed_offset, self.validation), self.recipe.prepare, earlier)

    def trial(self, repeat: int) -> Trial:
        """Each repeat trains and samples with new seeds. Where nothing is random, all are one trial."""
        recipe, forced = self.recipe, self.metric == "perplexity"
        offsets = range(repeat * recipe.ensemble, (repeat + 1) * recipe.ensemble) if recipe.trains else ()
        decode = {} if recipe.system == "lead" else recipe.reading_options if forced else recipe.decode
        if (search := DecodeConfig.layered(decode)).strategy == "sample":
            decode = decode | {"seed": search.seed + repeat}
        return Trial(recipe, tuple(map(self.training, offsets)), decode, forced)


def plan(table: Table) -> list[Cell]:
    """Every cell that can be run, row by row. A fault in any of them is raised before work starts."""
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
    """Naming no row means all rows, and likewise for columns."""
    for kind, names in (("row", rows), ("column", columns)):
        for name in names:
            _check_name(f"{kind} to run", name, list(dict.fromkeys(getattr(cell, kind) for cell in cells)))
    in_rows = [cell for cell in cells if not rows or cell.row in rows]
    return [cell for cell in in_rows if not columns or cell.column in columns]


def _check_metric(column: Column, recipe: Recipe) -> None:
    _check_name("metric", metric := column.metric, _METRICS)
    if (order := bleu_order(column.title)) not in (None, recipe.score.max_order):
        raise UserError(f"the title says BLEU-{order}, and score.max_order is {recipe.score.max_order}")
    if metric == "speed" and not recipe.timed_passes:
        raise UserError("the metric speed needs timed_passes")
    if metric == "perplexity" and recipe.system != "s2sjax":
        raise UserError("the metric perplexity needs system: s2sjax")


def _check_name(kind: str, name: str, known: Sequence[str]) -> None:
    if name not in known:
        near = difflib.get_close_matches(name, known, n=1)
        hint = f"did you mean {near[0]!r}?" if near else f"there are {', '.join(known)}"
        raise UserError(f"no {kind} is called {name!r}; {hint}")


def needs_of(cells: Sequence[Cell]) -> list[Need]:
    """What the cells read, known before any of it is touched.

    Seeds change no corpus, so the first repeat stands for all.
    """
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
