"""A cell's recipe: a run's config, and what is done with the run afterwards."""

from typing import Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveInt

from s2sjax.data.config import DataConfig
from s2sjax.data.corpus import CorpusConfig
from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig
from s2sjax.metrics.scoring import ScoreOptions
from s2sjax.models.config import PretrainedConfig
from s2sjax.reproduce.corpora import Preparation
from s2sjax.reproduce.peer import generate_arguments
from s2sjax.reproduce.table_file import Changes
from s2sjax.settings import Settings
from s2sjax.training.run_config import RunConfig

# The only decoding options that a run needs. The others are left out, so that rows can share the run.
_READING_OPTIONS = ("prefix", "truncate")


class Recipe(Settings):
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
