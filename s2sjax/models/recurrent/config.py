"""The shapes of recurrent encoders and decoders."""

from typing import Literal, Self

import pydantic
from pydantic import PositiveInt

from s2sjax.settings import Settings


class RecurrentEncoderConfig(Settings):
    kind: Literal["gru", "lstm"]
    layers: PositiveInt = 1
    hidden: PositiveInt = 128  # in each direction
    bidirectional: bool = True
    reverse: bool = False  # read the source last word first (Sutskever et al. 2014)

    @property
    def output_width(self) -> int:
        return self.hidden * (2 if self.bidirectional else 1)


class RecurrentDecoderConfig(Settings):
    kind: Literal["gru", "lstm"]
    layers: PositiveInt = 1
    hidden: PositiveInt = 256
    readout: PositiveInt | None = None  # the width of the layer before the softmax; model.width by default
    context: Literal["last", "mean", "max"] = "last"  # q in c = q(h_1 .. h_T), which sets the first state
    attention: Literal["none", "bahdanau", "luong", "see"] = "bahdanau"
    feed_context: bool = False  # without attention: join c to every input too (Cho et al. 2014)
    # By default, the paper's own: additive for Bahdanau's decoder, general for Luong's.
    score: Literal["dot", "scaled-dot", "general", "cosine", "additive", "location"] | None = None
    window: Literal["global", "monotonic", "predictive"] = "global"
    radius: PositiveInt = 10  # D, half the width of a local window
    input_feeding: bool = True  # of Luong's decoder
    max_positions: PositiveInt = 128  # of the location score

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
