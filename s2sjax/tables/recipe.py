"""A recipe, and its trainings and trials. Those are named by hashes of their configs, so none runs twice."""

from typing import Any, Literal, NamedTuple, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from s2sjax.data.config import DataConfig
from s2sjax.data.corpus import CorpusConfig
from s2sjax.data.prepared import key_of
from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig
from s2sjax.metrics.scoring import ScoreOptions
from s2sjax.models.config import PretrainedConfig
from s2sjax.settings import Settings
from s2sjax.tables.corpora import Preparation
from s2sjax.tables.peer import generate_arguments
from s2sjax.tables.table_file import ANY_MODEL, Changes, Name
from s2sjax.training.run_config import RunConfig

SYSTEMS = ("s2sjax", "transformers", "lead")  # any other is the caller's

Split = Literal["valid", "test"]

_NOT_RAW = ("translation", "split_sentences", "keep_markup")
_OF_NO_EFFECT: Any = {"parallel": True, "train": {"log_every"}}  # on a run's weights

# The only decoding options that a run needs. The others are left out, so that rows can share the run.
_READING_OPTIONS = ("prefix", "truncate")
# Those that decide which outputs there are, and how likely each is.
_OF_THE_PROBLEM = (
    *(*_READING_OPTIONS, "source_language", "target_language", "max_length"),
    *("renormalize", "end_tokens", "forced_first_token", "forced_last_token"),
)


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

    continues: str | None = (
        None  # a stage or an earlier row, whose model and tokenizer its training begins with
    )
    prepare: Preparation = Preparation()
    system: Name = "s2sjax"
    arguments: Changes  # of the caller's system
    outputs: str | None = None  # a file that takes the place of a system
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
        corpora = {key: CorpusConfig.as_meant(data[key]) for key in data if isinstance(data[key], dict)}
        return DataConfig.as_meant(data | corpora)

    @property
    def has_model(self) -> bool:
        named = "train" in self.data or "pretrained" in self.model
        return named and self.system != "lead" and not self.outputs

    @property
    def runs_our_model(self) -> bool:
        """Whether its model runs in this process, under our search or the caller's."""
        return self.has_model and self.system != "transformers"

    @property
    def is_callers(self) -> bool:
        return self.system not in SYSTEMS

    @property
    def trains(self) -> bool:
        return self.has_model and "train" in self.data

    def corpus(self, split: Split) -> CorpusConfig | None:
        """Returns the corpus of a set, or None if that is held out of the training corpus."""
        return CorpusConfig.parse(self.data[split]) if self.data.get(split) else None

    def check_set(self, split: Split) -> None:
        """Refuses a recipe that has no such set, or several."""
        name = "validation" if split == "valid" else split
        if isinstance(self.data.get(split), list):
            raise UserError(f"a cell has one {name} set; give each of these a column of its own")
        held_out = "train" in self.data and getattr(DataConfig.parse(self.data).hold_out, split)
        if not (self.corpus(split) or held_out):
            raise UserError(f"it has no {name} set: give data.{split} or data.hold_out.{split}")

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
        if self.continues and ("pretrained" in self.model or "train" not in self.data):
            raise UserError("continues needs data.train, and takes the place of model.pretrained")
        run = self.run_config(0, self.score) if "train" in self.data else None
        if self.data.get("test") and run and run.data.hold_out.test:
            raise UserError("data.test and data.hold_out.test both give a test set; keep one")
        if run and run.data.texts() and self.prepare.updated(train_pairs=None) != Preparation():
            raise UserError("prepare changes pairs, and cannot change raw text, which is streamed as it is")
        if self.outputs and self.system != "s2sjax":
            raise UserError("outputs takes the place of a system; keep one")
        if self.arguments and not self.is_callers:
            raise UserError("arguments are for a system of your own")
        if self.known_words_only and not self.runs_our_model:
            raise UserError("known_words_only needs a model, under system: s2sjax or one of your own")
        if self.system == "transformers":
            generate_arguments(self.decode)
            if run:
                raise UserError("system: transformers runs a pretrained model as it is; remove data.train")
        if run and int(self.checkpoint.partition(":")[2] or 1) > run.train.keep_checkpoints:
            raise UserError(f"checkpoint {self.checkpoint} needs a higher train.keep_checkpoints")
        if not run and (self.has_model or not (self.system == "lead" or self.outputs or self.is_callers)):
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
    """One system's pass over one test or validation set."""

    row: str  # which names its folder
    recipe: Recipe
    trainings: tuple[Training, ...]
    decode: dict[str, Any]
    forced: bool  # it gives the references' probabilities, and no outputs
    split: Split = "test"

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
            "model": recipe.model["pretrained"] if recipe.has_model and not self.trainings else None,
            "data": {self.split: recipe.data[self.split]} if recipe.corpus(self.split) else recipe.data,
            "split": self.split != "test" and self.split,
            "decode": self.decode,
            "forced": self.forced,
        }
        return {key: value for key, value in values.items() if value}

    @property
    def key(self) -> str:
        return fingerprint(self.config)

    @property
    def problem(self) -> dict[str, Any]:
        """The model, its precision, its inputs and its outputs' limits, which searches must share."""
        searching = ("system", "arguments", "timed_passes", "decode")
        read = {key: self.decode.get(key) for key in _OF_THE_PROBLEM}
        read["precision"] = DecodeConfig.layered(self.decode).precision
        return {key: value for key, value in self.config.items() if key not in searching} | read
