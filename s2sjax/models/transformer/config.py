"""The shape of a Transformer encoder or decoder."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from s2sjax.settings import Settings


class TransformerConfig(Settings):
    kind: Literal["transformer"] = "transformer"
    """What tells this half from a recurrent one."""
    layers: PositiveInt = 4
    """The number of layers."""
    heads: PositiveInt = 4
    """The attention heads in each."""
    key_value_heads: PositiveInt | None = None
    """Fewer than `heads` gives grouped-query attention."""
    feedforward: PositiveInt = 256
    """The inner width of each feed-forward layer."""
    key_size: PositiveInt | None = None
    """The size of one head's keys. By default, width / heads."""
    value_size: PositiveInt | None = None
    """The size of one head's values. By default, that of its keys."""
    norm: Literal["pre", "post"] = "pre"
    """Whether each sub-layer's input is normalised, or the sum after it."""
    positions: Literal["sinusoidal", "fairseq", "learned", "relative", "rotary"] = "sinusoidal"
    """How it tells positions apart. `fairseq` is M2M100's sinusoids."""
    max_positions: PositiveInt | None = None
    """The most tokens that it takes. With learned positions, 512 by default."""
    attention_dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout on the attention weights."""
    activation_dropout: float = Field(0.0, ge=0, lt=1)
    """Dropout inside the feed-forward layers."""
    activation: Literal["relu", "gelu", "gelu-tanh", "silu"] = "relu"
    """The feed-forward layers' function."""
    gated: bool = False
    """A gated feed-forward layer."""
    bias: bool = True
    """Give the dense layers biases."""
    rms_norm: bool = False
    """Use RMSNorm in place of LayerNorm."""
    norm_epsilon: PositiveFloat = 1e-5
    """What a norm adds to the variance before it divides."""
    embedding_norm: bool = False
    """Normalise the embeddings, as BART does."""
    scale_attention: bool = True
    """Divide the attention scores by √key_size."""
    qk_norm: bool = False
    """RMSNorm on each head's queries and keys."""
    relative_buckets: int = Field(32, ge=4)
    """With relative positions, how many ranges of distance have a bias of their own."""
    relative_reach: PositiveInt = 128
    """The distance past which all share one bias."""

    @property
    def length_limit(self) -> int | None:
        return self.max_positions or (512 if self.positions == "learned" else None)
