"""The shape of a Transformer encoder or decoder."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from s2sjax.settings import Settings


class TransformerConfig(Settings):
    kind: Literal["transformer"] = "transformer"
    layers: PositiveInt = 4
    heads: PositiveInt = 4
    key_value_heads: PositiveInt | None = None  # as many as `heads` by default
    feedforward: PositiveInt = 256
    key_size: PositiveInt | None = None  # of one head; width / heads by default
    value_size: PositiveInt | None = None
    norm: Literal["pre", "post"] = "pre"
    positions: Literal["sinusoidal", "fairseq", "learned", "relative", "rotary"] = "sinusoidal"
    max_positions: PositiveInt | None = None  # the most tokens that it takes
    attention_dropout: float = Field(0.0, ge=0, lt=1)
    activation_dropout: float = Field(0.0, ge=0, lt=1)
    activation: Literal["relu", "gelu", "gelu-tanh", "silu"] = "relu"
    gated: bool = False
    bias: bool = True
    rms_norm: bool = False
    norm_epsilon: PositiveFloat = 1e-5
    embedding_norm: bool = False
    scale_attention: bool = True
    qk_norm: bool = False
    relative_buckets: int = Field(32, ge=4)
    relative_reach: PositiveInt = 128

    @property
    def length_limit(self) -> int | None:
        return self.max_positions or (512 if self.positions == "learned" else None)
