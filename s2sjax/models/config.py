"""The `model` section of a config: the shape of each half, the presets, and a model to fine-tune."""

import unicodedata
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from s2sjax.settings import Settings


def _transformer(width: int, **stack: Any) -> dict[str, Any]:
    half = {"kind": "transformer", **stack}
    return {"width": width, "encoder": half, "decoder": half}


def _t5(width: int, layers: int, heads: int, feedforward: int) -> dict[str, Any]:
    """T5 1.1's shape. T5 leaves two scales to its first weights, and an export folds ours into them."""
    sizes = {"layers": layers, "heads": heads, "key_size": 64, "feedforward": feedforward}
    form = {"positions": "relative", "gated": True, "activation": "gelu-tanh", "bias": False}
    shape = _transformer(width, **sizes, **form, rms_norm=True, norm_epsilon=1e-6)
    return shape | {"tie": "inputs", "init": "fan-in"}


def _recurrent(kind: str, hidden: int, **decoder: Any) -> dict[str, Any]:
    return {
        "width": 128,
        "encoder": {"kind": kind, "hidden": hidden // 2},
        "decoder": {"kind": kind, "hidden": hidden, **decoder},
    }


# Named starting points for `model.preset`.
PRESETS: dict[str, dict[str, Any]] = {
    # Wu et al. 2021's shape, with pre-norm, which trains without a long warm-up.
    "transformer-tiny": _transformer(128, layers=4, heads=4, feedforward=256),
    # Vaswani et al. 2017, table 3.
    "transformer-base": _transformer(512, layers=6, heads=8, feedforward=2048, norm="post"),
    "transformer-big": _transformer(1024, layers=6, heads=16, feedforward=4096, norm="post")
    | {"dropout": 0.3},
    "t5-small": _t5(512, layers=8, heads=6, feedforward=1024),
    "t5-base": _t5(768, layers=12, heads=12, feedforward=2048),
    "t5-large": _t5(1024, layers=24, heads=16, feedforward=2816),
    "t5-xl": _t5(2048, layers=24, heads=32, feedforward=5120),
    "t5-xxl": _t5(4096, layers=24, heads=64, feedforward=10240),
    # Small forms of the recurrent classics.
    "gru-attention": _recurrent("gru", 256, attention="bahdanau"),
    "gru-fixed-context": _recurrent("gru", 256, attention="none", feed_context=True),
    "lstm-attention": _recurrent("lstm", 256, attention="luong"),
    "pointer-generator": _recurrent("lstm", 256, attention="luong", score="additive") | {"pointer": True},
}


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
    norm: Literal["pre", "post", "sandwich"] = "pre"
    """What is normalised: each sub-layer's input, the sum after it, or its input and its output."""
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
    zero_centred_norm: bool = False
    """A norm multiplies by 1 + its weight, which starts at zero, as Gemma's does."""
    embedding_norm: bool = False
    """Normalise the embeddings, as BART does."""
    scale_attention: bool = True
    """Divide the attention scores by √key_size."""
    attention_scale: PositiveFloat | None = None
    """What the attention scores are multiplied by, whatever `scale_attention` says."""
    attention_cap: PositiveFloat | None = None
    """Soft-cap the attention scores s at this c, as c tanh(s / c)."""
    windows: tuple[NonNegativeInt | None, ...] = Field((None,), min_length=1)
    """How many tokens away each layer's self-attention sees, or null for all. The pattern repeats."""
    qk_norm: bool = False
    """RMSNorm on each head's queries and keys."""
    relative_buckets: int = Field(32, ge=4)
    """With relative positions, how many ranges of distance have a bias of their own."""
    relative_reach: PositiveInt = 128
    """The distance past which all share one bias."""
    relative_per_layer: bool = False
    """Give each layer relative biases of its own, as UMT5 does."""
    rotary_base: PositiveFloat = 10000.0
    """The base of the rotary positions' frequencies."""

    def score_scale(self, key_size: int) -> float:
        """What the attention scores are multiplied by."""
        return self.attention_scale or (key_size**-0.5 if self.scale_attention else 1.0)

    @property
    def length_limit(self) -> int | None:
        return self.max_positions or (512 if self.positions == "learned" else None)


class RecurrentEncoderConfig(Settings):
    kind: Literal["gru", "lstm"]
    """The cell."""
    layers: PositiveInt = 1
    """The number of layers."""
    hidden: PositiveInt = 128
    """The size of the state, in each direction."""
    bidirectional: bool = True
    """Read the source in both directions."""
    reverse: bool = False
    """Read the last word first (Sutskever et al. 2014)."""

    @property
    def output_width(self) -> int:
        return self.hidden * (2 if self.bidirectional else 1)


class RecurrentDecoderConfig(Settings):
    kind: Literal["gru", "lstm"]
    """The cell."""
    layers: PositiveInt = 1
    """The number of layers."""
    hidden: PositiveInt = 256
    """The size of the state."""
    readout: PositiveInt | None = None
    """The width of the layer before the softmax. By default it is `model.width`."""
    context: Literal["last", "mean", "max"] = "last"
    """How the encoder's states become the first state."""
    attention: Literal["none", "bahdanau", "luong", "see"] = "bahdanau"
    """Whose decoder it is."""
    feed_context: bool = False
    """With no attention, join the context to every input (Cho et al. 2014)."""
    score: Literal["dot", "scaled-dot", "general", "cosine", "additive", "location"] | None = None
    """The [attention score](models.md#recurrent-models). By default, that of the decoder's paper."""
    window: Literal["global", "monotonic", "predictive"] = "global"
    """Whether it attends to the whole source, or to a local window."""
    radius: PositiveInt = 10
    """Half the width of a local window."""
    input_feeding: bool = True
    """In Luong's decoder, join each step's attentional state to the next input."""
    max_positions: PositiveInt = 128
    """The longest source that the location score takes."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.attention == "none" and (self.score or self.window != "global"):
            raise ValueError("score and window need attention, but attention is 'none'")
        if self.attention != "none" and self.feed_context:
            raise ValueError("feed_context passes a fixed context, so it needs attention: none")
        if self.attention != "luong" and not self.input_feeding:
            raise ValueError("input_feeding belongs to attention: luong")
        wiring = (self.kind, self.layers, self.score or "additive", self.window)
        if self.attention == "see" and wiring != ("lstm", 1, "additive", "global"):
            raise ValueError("attention: see is one LSTM layer, with the additive score and a global window")
        return self


class ModelConfig(Settings):
    width: PositiveInt = 128
    """The width of the embeddings and of a Transformer's layers."""
    encoder_width: PositiveInt | None = None
    """The width of the source's embeddings and of a Transformer encoder, if it is not `width`."""
    encoder: Annotated[TransformerConfig | RecurrentEncoderConfig, Field(discriminator="kind")] = (
        TransformerConfig()
    )
    """A Transformer half or a recurrent encoder."""
    decoder: Annotated[TransformerConfig | RecurrentDecoderConfig, Field(discriminator="kind")] = (
        TransformerConfig()
    )
    """A Transformer half or a recurrent decoder."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """The share of values that training drops from the embeddings and from each layer's output."""
    tie: Literal["all", "inputs", "target", "none"] = "all"
    """The embedding tables that share weights. `inputs` is source and target, `target` target and output."""
    scale_embeddings: bool = True
    """Multiply the embeddings by √width."""
    scale_output: bool = False
    """Divide the output layer's input by √width, as T5 1.0 does."""
    output_bias: bool = False
    """Give the output layer a bias."""
    logit_cap: PositiveFloat | None = None
    """Soft-cap the logits at this, as `attention_cap` does the scores."""
    pointer: bool = False
    """[Copy](models.md#copying-and-coverage) from the source."""
    coverage: bool = False
    """Keep track of what has been attended to."""
    init: Literal["xavier", "fan-in"] = "xavier"
    """How the dense layers start: by Glorot's rule, or with a variance of 1 / inputs, as T5's do."""
    init_range: PositiveFloat | None = None
    """Start every matrix uniform within plus and minus this, whatever `init` says."""

    @property
    def source_width(self) -> int:
        """The width of the source's embeddings."""
        return self.encoder_width or self.width

    @property
    def memory_width(self) -> int:
        """The width of the encoder's states."""
        return self.source_width if isinstance(self.encoder, TransformerConfig) else self.encoder.output_width

    @property
    def has_attention(self) -> bool:
        return isinstance(self.decoder, TransformerConfig) or self.decoder.attention != "none"

    @property
    def can_pack(self) -> bool:
        """Whether a row may hold several sentences. A recurrent state or coverage would leak between them."""
        return self.encoder.kind == self.decoder.kind == "transformer" and not self.coverage

    @property
    def source_limit(self) -> int | None:
        """The longest source, in tokens, that the weights have a place for."""
        limits = [self.encoder.length_limit if isinstance(self.encoder, TransformerConfig) else None]
        if isinstance(self.decoder, RecurrentDecoderConfig) and self.decoder.score == "location":
            limits.append(self.decoder.max_positions)
        return min(filter(None, limits), default=None)

    @property
    def target_limit(self) -> int | None:
        return self.decoder.length_limit if isinstance(self.decoder, TransformerConfig) else None

    def with_dropout(self, rate: float | None) -> Self:
        """Returns a copy with this rate wherever the model has dropout. None keeps the model's own."""
        if rate is None:
            return self
        stacks = {
            name: half.model_copy(update={key: rate for key, old in half if key.endswith("_dropout") and old})
            for name, half in (("encoder", self.encoder), ("decoder", self.decoder))
        }
        return self.model_copy(update=stacks | {"dropout": rate})

    @pydantic.model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, values: Any) -> Any:
        """Lays the given keys over the preset's. A half of another kind replaces the preset's whole."""
        if not isinstance(values, Mapping):
            return values
        given = dict(values)
        for key in given.keys() & PretrainedConfig.model_fields.keys() - cls.model_fields.keys():
            raise ValueError(f"{key} adapts a trained model, so it needs model.pretrained")
        name = given.pop("preset", "transformer-tiny")
        if not isinstance(name, str) or name not in PRESETS:
            raise ValueError(f"unknown preset {name!r}; the presets are {', '.join(PRESETS)}")
        expanded = PRESETS[name] | given
        for half in ("encoder", "decoder"):
            if isinstance(given.get(half), Mapping):
                base = PRESETS[name][half]
                changed = base | dict(given[half])
                if (changed["kind"] == "transformer") == (base["kind"] == "transformer"):
                    expanded[half] = changed
        cls.check_keys(expanded, also=["preset"])
        return expanded

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        for name in ("pointer", "coverage"):
            if getattr(self, name) and not self.has_attention:
                raise ValueError(f"{name} needs attention, but decoder.attention is 'none'")
        if self.source_width != self.width and self.tie in ("all", "inputs"):
            raise ValueError(
                "encoder_width needs a table for the source alone, so tie must be target or none"
            )
        for half, width in ((self.encoder, self.source_width), (self.decoder, self.width)):
            if isinstance(half, TransformerConfig):
                self._check_heads(half, width)
        if isinstance(self.decoder, RecurrentDecoderConfig):
            self._check_recurrent_decoder(self.decoder)
        elif self.coverage and not self.pointer:
            raise ValueError("a Transformer's coverage steers what it copies, so it needs pointer: true")
        return self

    def _check_heads(self, half: TransformerConfig, width: int) -> None:
        if not half.key_size and width % half.heads:
            raise ValueError(f"width {width} does not divide into {half.heads} heads; set key_size")
        if half.heads % (half.key_value_heads or half.heads):
            raise ValueError(f"{half.heads} heads do not divide among {half.key_value_heads} key_value_heads")
        if half.positions == "rotary" and (size := half.key_size or width // half.heads) % 2:
            raise ValueError(f"rotary positions turn pairs of features, so key_size must be even, not {size}")

    def _check_recurrent_decoder(self, decoder: RecurrentDecoderConfig) -> None:
        memory = self.memory_width
        if decoder.score in ("dot", "scaled-dot", "cosine") and memory != decoder.hidden:
            raise ValueError(
                f"the {decoder.score} score needs states of one size, but the encoder's are {memory} wide "
                f"and decoder.hidden is {decoder.hidden}; make them equal, or use the general score"
            )
        if self.tie in ("all", "target") and decoder.readout not in (None, self.width):
            raise ValueError(f"a tied output layer needs decoder.readout to equal width, {self.width}")


class LoraConfig(Settings):
    rank: PositiveInt = 8


class PretrainedConfig(Settings):
    """The other form of the section: a model to fine-tune, which brings its own shape and tokenizer."""

    pretrained: str = Field(min_length=1)
    """[A run folder](adapting.md), a Hugging Face id or `ID@REVISION`, or a folder in that format."""
    dropout: float | None = Field(None, ge=0, lt=1)
    """The rate of dropout. By default it is the model's own."""
    add_characters: bool | None = None
    """Add the pairs' characters that its vocabulary lacks. By default it [does](adapting.md#new-tokens)."""
    add_tokens: tuple[str, ...] = ()
    """Words to add to the vocabulary, each as one token."""
    lora: LoraConfig | None = None
    """`{rank: 8}` freezes the weights and trains [low-rank factors](adapting.md#lora) beside them."""

    @pydantic.field_validator("add_tokens")
    @classmethod
    def _check_tokens(cls, tokens: tuple[str, ...]) -> tuple[str, ...]:
        for token in tokens:
            if token.split() != [token]:
                raise ValueError(f"a token is a word with no white space in it, and {token!r} is not")
        return tuple(dict.fromkeys(unicodedata.normalize("NFC", token) for token in tokens))
