"""The `train` section of a config."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from s2sjax.settings import Settings

Fraction = Annotated[float, Field(ge=0, lt=1)]


class TrainConfig(Settings):
    steps: PositiveInt = 2000
    seed: int = Field(0, ge=0, lt=2**31)
    batch_tokens: PositiveInt = 2048  # in one update, over all devices and micro-batches
    accumulate: PositiveInt = 1  # micro-batches that an update is computed in, to save memory
    pack: bool | None = None  # several pairs a row; by default wherever the model allows it
    buckets: PositiveInt = 4  # shapes of batch, when not packed
    precision: Literal["float32", "bfloat16"] = "float32"
    # Ways to run a Transformer's layers. They change memory and time, and results only by rounding.
    remat: bool = False
    scan_layers: bool = False
    fused_attention: bool | None = None  # by default for long rows, where the platform has a kernel

    optimizer: Literal["adam", "muon", "sgd", "adagrad", "adadelta", "adafactor"] = "adam"
    learning_rate: PositiveFloat = 2e-3  # the peak
    schedule: Literal["linear", "cosine", "inverse-sqrt", "constant", "halving"] = "linear"
    warmup_steps: NonNegativeInt = 200
    halve_after: NonNegativeInt = 1000  # updates at the peak, under the halving schedule
    halve_every: PositiveInt = 200
    betas: tuple[Fraction, Fraction] = (0.9, 0.98)
    epsilon: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = 1.0
    average_decay: Fraction = 0.0  # of a moving average of the weights, which then does all decoding

    label_smoothing: Fraction = 0.1
    rdrop: NonNegativeFloat = 0.0  # alpha, the weight of the divergence between two passes with dropout
    coverage_loss: NonNegativeFloat = 1.0  # lambda, for a model with coverage
    coverage_from: NonNegativeInt = 0  # the step at which coverage is switched on
    scheduled_sampling: float = Field(0.0, ge=0, le=1)  # the share of own tokens fed by the last step

    log_every: PositiveInt = 50
    checkpoint_every: PositiveInt = 200
    keep_checkpoints: PositiveInt = 2  # the latest ones; the best is kept too
    validate_every: PositiveInt = 500
    select_by: Literal["loss", "bleu", "chrf", "rougeL"] = "bleu"
    patience: PositiveInt | None = None  # validations with no improvement before stopping

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rdrop and self.scheduled_sampling:
            raise ValueError(
                "rdrop compares two passes over the same inputs, which scheduled_sampling changes"
            )
        return self
