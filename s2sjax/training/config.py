"""The `train` section of a config."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from s2sjax.settings import Settings

Fraction = Annotated[float, Field(ge=0, lt=1)]


class TrainConfig(Settings):
    steps: PositiveInt = 2000
    """The number of updates."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Decides the first weights, the order of the batches and dropout."""
    batch_tokens: PositiveInt = 2048
    """The tokens in one update, over all devices and micro-batches."""
    accumulate: PositiveInt = 1
    """Micro-batches that an update is computed in, to save memory."""
    pack: bool | None = None
    """Put several pairs in each row. By default this is done wherever the model allows it."""
    buckets: PositiveInt = 4
    """Length groups, each with a shape of batch of its own, when pairs are not packed."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """What the model multiplies in."""
    remat: bool = False
    """Recompute each Transformer layer in the backward pass, to save memory. LoRA does so by default."""
    scan_layers: bool = False
    """Compile one Transformer layer and loop over it."""
    fused_attention: bool | None = None
    """Attend without storing the weights. By default, in rows of 1,024 tokens or more on an accelerator."""

    optimizer: Literal["adam", "muon", "sgd", "adagrad", "adadelta", "adafactor"] = "adam"
    """What turns gradients into updates."""
    learning_rate: PositiveFloat = 2e-3
    """The rate at its peak, when the warm-up ends."""
    schedule: Literal["linear", "cosine", "inverse-sqrt", "constant", "halving"] = "linear"
    """The decay after the warm-up."""
    warmup_steps: NonNegativeInt = 200
    """The steps over which the rate rises to its peak."""
    decay_from: NonNegativeInt = 0
    """The step until which the rate stays at its peak, before a `linear` or `cosine` decay."""
    halve_after: NonNegativeInt = 1000
    """Steps before the `halving` schedule first halves the rate."""
    halve_every: PositiveInt = 200
    """Steps between its halvings."""
    betas: tuple[Fraction, Fraction] = (0.9, 0.98)
    """Adam's two rates of decay. The first is also Adadelta's rho."""
    epsilon: PositiveFloat = 1e-8
    """What Adam, Adagrad and Adadelta add before they divide."""
    weight_decay: NonNegativeFloat = 0.0
    """Each step shrinks the matrices by this times the learning rate, as in AdamW."""
    clip_norm: PositiveFloat | None = 1.0
    """A gradient with a larger norm is scaled down to this. `null` turns that off."""
    average_decay: Fraction = 0.0
    """Above 0, the decay of a moving average of the weights, which then does all decoding."""

    label_smoothing: Fraction = 0.1
    """The share of each label's probability that is spread over the vocabulary."""
    z_loss: NonNegativeFloat = 0.0
    """The weight of a penalty on the square of the softmax's log-normaliser. T5 has 0.0001."""
    rdrop: NonNegativeFloat = 0.0
    """Above 0, the weight of [R-Drop](training.md#r-drop), which makes two passes with dropout agree."""
    rdrop_from: NonNegativeInt = 0
    """The step at which R-Drop starts. The steps before it make one pass."""
    coverage_loss: NonNegativeFloat = 1.0
    """The weight of the coverage loss, for a model with coverage."""
    coverage_from: NonNegativeInt = 0
    """The step at which coverage starts."""
    scheduled_sampling: float = Field(0.0, ge=0, le=1)
    """The share of its own tokens that the model is fed by the last step."""

    log_every: PositiveInt = 50
    """Steps between records of the loss."""
    checkpoint_every: PositiveInt = 200
    """Steps between checkpoints."""
    keep_checkpoints: PositiveInt = 2
    """How many of the latest checkpoints are kept. The best is kept too."""
    validate_every: PositiveInt = 500
    """Steps between validations."""
    select_by: Literal["loss", "bleu", "chrf", "rougeL"] = "bleu"
    """The validation score that picks the best checkpoint."""
    patience: PositiveInt | None = None
    """Validations with no gain before stopping."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.rdrop and self.scheduled_sampling:
            raise ValueError(
                "rdrop compares two passes over the same inputs, which scheduled_sampling changes"
            )
        if self.rdrop_from and not self.rdrop:
            raise ValueError("rdrop_from needs rdrop, its weight, to be above 0")
        if self.decay_from and self.schedule not in ("linear", "cosine"):
            raise ValueError(f"decay_from applies to the linear and cosine schedules, not to {self.schedule}")
        return self
