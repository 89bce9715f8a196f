"""The shapes of recurrent encoders and decoders."""

from typing import Literal, Self

import pydantic
from pydantic import PositiveInt

from s2sjax.settings import Settings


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
