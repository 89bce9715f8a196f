"""A run's whole config, which only composes the sections that other parts own."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic
from pydantic import Discriminator, Tag

from s2sjax.data.config import DataConfig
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
    train: TrainConfig = TrainConfig()
    parallel: ParallelConfig = ParallelConfig()
    # As given, since its keys are laid over a pretrained model's own.
    decode: dict[str, Any] = pydantic.Field(default_factory=dict)
    score: ScoreConfig = ScoreConfig()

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
        if not new and "tokenizer" in self.model_fields_set:
            raise ValueError("a pretrained model brings its own tokenizer; remove the tokenizer section")
        if train.patience and not (self.data.valid or self.data.hold_out.valid):
            raise ValueError("train.patience needs a validation set: data.valid or data.hold_out.valid")
        if train.coverage_from and not (new and new.coverage):
            raise ValueError("train.coverage_from needs model.coverage: true")
        if train.coverage_from >= train.steps:
            raise ValueError(f"train.coverage_from {train.coverage_from} is not before the last step")
        if train.pack and not self.may_pack:
            raise ValueError(
                "train.pack needs a Transformer encoder and decoder, with no coverage or scheduled sampling"
            )
        return self

    @property
    def may_pack(self) -> bool:
        """Whatever is carried along a row would leak from one sentence into the next."""
        return not self.train.scheduled_sampling and (
            isinstance(self.model, PretrainedConfig) or self.model.can_pack
        )

    def stored(self) -> dict[str, Any]:
        """With every default written out."""
        return self.model_dump(
            mode="json", exclude={"tokenizer"} if isinstance(self.model, PretrainedConfig) else None
        )
