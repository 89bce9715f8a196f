"""Turns a table into trainings and trials. Each is named by a hash of its config, so none runs twice."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from s2sjax.data.config import DataConfig
from s2sjax.data.corpus import CorpusConfig
from s2sjax.data.locator import Locator
from s2sjax.data.prepared import key_of
from s2sjax.data.splits import read_sets, read_splits
from s2sjax.errors import UserError, suggestion
from s2sjax.inference.config import DecodeConfig
from s2sjax.metrics.scoring import METRIC_OF, ScoreOptions
from s2sjax.models.config import PretrainedConfig
from s2sjax.settings import Settings
from s2sjax.tables.column_metric import bleu_order
from s2sjax.tables.corpora import Preparation, rewritten
from s2sjax.tables.peer import generate_arguments
from s2sjax.tables.table_file import ANY_MODEL, Changes, Column, Table, recipe_of
from s2sjax.training.needs import Need, run_need, tokenize_corpus
from s2sjax.training.run_config import RunConfig

_METRICS = (*METRIC_OF, "perplexity", "speed")
_NOT_RAW = ("translation", "split_sentences", "keep_markup")
_OF_NO_EFFECT: Any = {"parallel": True, "train": {"log_every"}}  # on a run's weights

# The only decoding options that a run needs. The others are left out, so that rows can share the run.
_READING_OPTIONS = ("prefix", "truncate")


def fingerprint(values: Any) -> str:
    return key_of(values)[:10]


def scoring_config(options: ScoreOptions) -> dict[str, Any]:
    """Dumps the options without their defaults, for a hash. In stored hashes, 13a counts as a default."""
    values = options.model_dump(mode="json", exclude_defaults=True)
    return {key: value for key, value in values.items() if (key, value) != ("tokenize", "13a")}


class Recipe(Settings):
    """A run's config, and what is done with the run afterwards."""

    data: Changes
    tokenizer: Changes
    model: Changes
    train: Changes
    parallel: Changes
    decode: Changes
    score: ScoreOptions = ScoreOptions()

    continues: str | None = None  # an earlier row, whose model and tokenizer this one's training begins with
    prepare: Preparation = Preparation()
    system: Literal["s2sjax", "transformers", "lead"] = "s2sjax"
    lead_sentences: PositiveInt = 3
    checkpoint: str = Field("best", pattern=r"^(best|last|last:[1-9]\d*)$")
    ensemble: PositiveInt = 1  # models that differ in their seeds
    test_pairs: PositiveInt | None = None  # only the first so many
    known_words_only: bool = False  # only test pairs with no unknown word on either side
    timed_passes: NonNegativeInt = 0  # after the first, which compiles

    @pydantic.field_validator("decode")
    @classmethod
    def _read_decode(cls, options: dict[str, Any]) -> dict[str, Any]:
        return DecodeConfig.as_meant(options)

    @pydantic.field_validator("data")
    @classmethod
    def _read_data(cls, data: dict[str, Any]) -> dict[str, Any]:
        if isinstance(data.get("test"), list):
            raise ValueError("a cell has one test set; give each of these a column of its own")
        corpora = {key: CorpusConfig.as_meant(data[key]) for key in data if isinstance(data[key], dict)}
        return DataConfig.as_meant(data | corpora)

    @property
    def trains(self) -> bool:
        return "train" in self.data and self.system != "lead"

    @property
    def test(self) -> CorpusConfig | None:
        """The test corpus, or None if the test set is held out of the training corpus."""
        return CorpusConfig.parse(self.data["test"]) if self.data.get("test") else None

    @property
    def reading_options(self) -> dict[str, Any]:
        return {key: self.decode[key] for key in _READING_OPTIONS if key in self.decode}

    def run_config(self, seed_offset: int, validation: ScoreOptions) -> RunConfig:
        """Builds the run's config. It has the test set only if it must avoid it, so columns can share it."""
        avoids_test = self.data.get("drop_overlap", True)
        data = {key: self.data[key] for key in self.data if key != "test" or avoids_test}
        sections = {key: getattr(self, key) for key in ("tokenizer", "model", "train", "parallel")}
        if self.continues:
            sections["model"] = self.model | {"pretrained": self.continues}
        given = {key: section for key, section in sections.items() if section}
        config = RunConfig.parse(given | {"data": data, "decode": self.reading_options})
        changes: dict[str, Any] = {"train": config.train.updated(seed=config.train.seed + seed_offset)}
        if config.train.select_by in ("bleu", "chrf"):
            changes["score"] = config.score.updated(**validation.model_dump(exclude_unset=True))
        return config.model_copy(update=changes)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        """Refuses a recipe that would otherwise fail after hours of training."""
        DecodeConfig.layered(self.decode)
        if self.continues and ("pretrained" in self.model or not self.trains):
            raise UserError("continues needs data.train, and takes the place of model.pretrained")
        run = self.run_config(0, self.score) if "train" in self.data else None
        if not (self.test or (run and run.data.hold_out.test)):
            raise UserError("it has no test set: give data.test or data.hold_out.test")
        if self.test and run and run.data.hold_out.test:
            raise UserError("data.test and data.hold_out.test both give a test set; keep one")
        if self.system != "s2sjax" and (self.known_words_only or self.timed_passes):
            raise UserError("known_words_only and timed_passes need system: s2sjax")
        if self.system == "transformers":
            generate_arguments(self.decode)
            if run:
                raise UserError("system: transformers runs a pretrained model as it is; remove data.train")
        if run and int(self.checkpoint.partition(":")[2] or 1) > run.train.keep_checkpoints:
            raise UserError(f"checkpoint {self.checkpoint} needs a higher train.keep_checkpoints")
        if not run and self.system != "lead":
            self._check_untrained()
        return self

    def _check_untrained(self) -> None:
        if "pretrained" not in self.model:
            raise UserError("it has no model: give data.train, or model.pretrained")
        PretrainedConfig.parse(self.model)
        if self.ensemble > 1 or self.train or self.tokenizer:
            raise UserError("ensemble, train and tokenizer need data.train")


class Training(NamedTuple):
    """One model to train."""

    run: RunConfig
    prepare: Preparation
    name: str  # for its folder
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

    row: str  # which names its folder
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

    def training(self, seed_offset: int, name: str) -> Training:
        earlier = self.earlier.training(seed_offset, f"before-{name}") if self.earlier else None
        run = self.recipe.run_config(seed_offset, self.validation)
        return Training(run, self.recipe.prepare, name, earlier)

    def trial(self, repeat: int) -> Trial:
        """Returns the trial with one repeat's seeds. Where nothing is random, all repeats are the same."""
        recipe, forced = self.recipe, self.metric == "perplexity"
        offsets = range(repeat * recipe.ensemble, (repeat + 1) * recipe.ensemble) if recipe.trains else ()
        decode = {} if recipe.system == "lead" else recipe.reading_options if forced else recipe.decode
        if (search := DecodeConfig.layered(decode)).strategy == "sample":
            decode = decode | {"seed": search.seed + repeat}
        return Trial(self.row, recipe, tuple(self.training(n, self.row) for n in offsets), decode, forced)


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
        needs += [_of_training(training.run, recipe.prepare) for training in cell.trial(0).trainings[:1]]
        if recipe.test:
            needs.append(Need([recipe.test], "test", partial(read_sets, [recipe.test])))
        else:
            data = DataConfig.parse(recipe.data)
            settings = ["held out", recipe.prepare.model_dump(mode="json")]
            needs.append(Need(data.corpora(), settings, partial(_read, data, recipe.prepare)))
    return needs


def _of_training(run: RunConfig, preparation: Preparation) -> Need:
    need = run_need(run)

    def make(locator: Locator) -> None:
        tokenize_corpus(run.model_copy(update={"data": rewritten(run.data, preparation, locator)}), locator)

    if preparation == Preparation():
        return need
    return Need(need.corpora, [need.settings, preparation.model_dump(mode="json")], make)


def _read(data: DataConfig, preparation: Preparation, locator: Locator) -> None:
    read_splits(rewritten(data, preparation, locator), locator)
