"""A run's whole config, which only composes the sections that other parts own."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Discriminator, Tag

from s2sjax.data.config import DataConfig
from s2sjax.data.glossary import read_glossary
from s2sjax.data.languages import languages_asked_for
from s2sjax.data.tokenizers.config import TokenizerConfig
from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig
from s2sjax.metrics.scoring import DEFAULT_METRICS, ScoreOptions, check_metrics
from s2sjax.models.config import ModelConfig, PretrainedConfig
from s2sjax.parallel.config import ParallelConfig
from s2sjax.settings import Settings
from s2sjax.training.config import TrainConfig


class ScoreConfig(ScoreOptions):
    metrics: tuple[str, ...] = pydantic.Field(DEFAULT_METRICS, min_length=1)
    """The scores to compute."""

    @pydantic.field_validator("metrics")
    @classmethod
    def _check_names(cls, metrics: tuple[str, ...]) -> tuple[str, ...]:
        check_metrics(metrics)
        return metrics


def _model_form(section: Any) -> str:
    pretrained = isinstance(section, PretrainedConfig) or (
        isinstance(section, Mapping) and "pretrained" in section
    )
    return "<pretrained>" if pretrained else "<new>"


class RunConfig(Settings):
    data: DataConfig
    tokenizer: TokenizerConfig = TokenizerConfig()
    model: Annotated[
        Annotated[ModelConfig, Tag("<new>")] | Annotated[PretrainedConfig, Tag("<pretrained>")],
        Discriminator(_model_form),
    ] = ModelConfig()
    train: TrainConfig = pydantic.Field(TrainConfig(), validate_default=True)
    parallel: ParallelConfig = ParallelConfig()
    # As given, since its keys are laid over a pretrained model's own.
    decode: dict[str, Any] = pydantic.Field(default_factory=dict)
    score: ScoreConfig = ScoreConfig()
    # The parts that a caller of `s2sjax.train` gave as Python objects. A run folder holds no code.
    custom: tuple[Literal["model", "optimizer", "loss", "objective"], ...] = ()

    @pydantic.field_validator("train")
    @classmethod
    def _save_memory(cls, train: TrainConfig, known: pydantic.ValidationInfo) -> TrainConfig:
        """Turns `remat` on by default under LoRA, where most of a step's memory is activations."""
        if getattr(known.data.get("model"), "lora", None) and "remat" not in train.model_fields_set:
            return train.model_copy(update={"remat": True})
        return train

    @pydantic.field_validator("train")
    @classmethod
    def _select_by_loss(cls, train: TrainConfig, known: pydantic.ValidationInfo) -> TrainConfig:
        """Chooses the best checkpoint by its loss where only text validates, which has no other score."""
        data = known.data.get("data")
        if not data or not (data.texts("valid") if data.valid else data.hold_out.valid):
            return train
        if data.corpora("valid" if data.valid else "train") or train.select_by == "loss":
            return train
        if "select_by" in train.model_fields_set:
            raise ValueError(f"select_by: {train.select_by} needs pairs to validate on; text has only a loss")
        return train.model_copy(update={"select_by": "loss"})

    @pydantic.field_validator("decode")
    @classmethod
    def _check_decode(cls, options: dict[str, Any]) -> dict[str, Any]:
        try:
            return DecodeConfig.layered(options).model_dump(mode="json", include=set(options))
        except UserError as error:
            raise ValueError(str(error)) from None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        train, new = self.train, self.model if isinstance(self.model, ModelConfig) else None
        if "model" in self.custom and not new:
            raise ValueError("model.pretrained and model= both name the model; remove one")
        if not new and "tokenizer" in self.model_fields_set:
            raise ValueError("a pretrained model brings its own tokenizer; remove the tokenizer section")
        if train.patience and not (self.data.valid or self.data.hold_out.valid):
            raise ValueError("train.patience needs a validation set: data.valid or data.hold_out.valid")
        if train.coverage_from and not (new and new.coverage and "model" not in self.custom):
            raise ValueError("train.coverage_from needs model.coverage: true")
        for key in ("decay_from", "rdrop_from", "coverage_from"):
            if (step := getattr(train, key)) >= train.steps:
                raise ValueError(f"train.{key} {step} is not before the last step, {train.steps}")
        if train.pack and not self.may_pack:
            raise ValueError(
                "train.pack needs a Transformer encoder and decoder, with no coverage or scheduled sampling"
            )
        self._check_tags(from_scratch=bool(new))
        return self

    def _check_tags(self, from_scratch: bool) -> None:
        for own in self.data.tags:
            if own in self.decode.get("prefix", ""):
                raise ValueError(
                    f"decode.prefix opens every training source too, so it cannot hold the tag {own}"
                )
        trained = dict.fromkeys(direction.tag for direction in self.data.directions("train"))
        trained |= {None: None} if self.data.texts("train") else {}
        for split in ("valid", "test") if from_scratch else ():
            for name, tag, *_ in self.data.directions(split):
                if tag not in trained:
                    known = ", ".join(filter(None, trained)) or "none"
                    has = f"the tag {tag}" if tag else "no tag"
                    raise ValueError(
                        f"data.{split}: {name} has {has}, and the tags of data.train are {known}"
                    )

    @property
    def may_pack(self) -> bool:
        """Whether pairs may share a row. State carried along it would leak from one into the next."""
        if self.train.scheduled_sampling:
            return False
        if "model" in self.custom:
            return bool(self.train.pack)
        return isinstance(self.model, PretrainedConfig) or self.model.can_pack

    def check_custom(self, given: Sequence[str] = ()) -> None:
        """Refuses a config that was made with other Python parts than those `given`."""
        if tuple(given) != self.custom:
            parts = ", ".join(f"{name}=..." for name in self.custom) or "none of your own parts"
            raise UserError(
                f"this config is that of a run from Python, which needs s2sjax.train with {parts}"
            )

    def sets(self, section: str, key: str) -> bool:
        """Whether the config gives this key a value, and does not leave it to the run."""
        values = getattr(self, section)
        return key in values.model_fields_set and getattr(values, key) is not None

    def changed(self, section: str, **keys: Any) -> Self:
        """Returns a copy with these keys of one section changed. They are not checked again."""
        old = getattr(self, section)
        new = old | keys if section == "decode" else old.model_copy(update=keys)
        return self.model_copy(update={section: new})

    def with_terms(self) -> Self:
        """Puts a glossary's terms in place of its file's name, so that the run opens without that file."""
        if not isinstance(name := self.decode.get("glossary"), str):
            return self
        return self.changed("decode", glossary=self.read_terms(name, self.decode))

    def read_terms(self, glossary: str, decode: Mapping[str, Any]) -> dict[str, str]:
        """Reads a glossary file in the languages that `decode` asks for, or else in those of the corpus."""
        asked = languages_asked_for(decode)
        source, target = asked if any(asked) else self.data.languages
        return read_glossary(glossary, source_language=source, target_language=target)

    def stored(self) -> dict[str, Any]:
        """Returns the config as a run folder stores it, with every default written out."""
        unused = {"tokenizer": isinstance(self.model, PretrainedConfig), "custom": not self.custom}
        stored = self.model_dump(mode="json", exclude={name for name in unused if unused[name]})
        return stored | {"model": {}} if "model" in self.custom else stored
