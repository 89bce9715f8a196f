"""What goes into the generator, and what comes out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from s2sjax.data.tokenizers.base import Source


class Input(NamedTuple):
    """One text for the model to read, with what its output must hold."""

    text: str
    line: int = 1  # from 1. It names the input in messages, and seeds its samples.
    part: int = 0  # tells the sentences of one line apart
    target_prefix: str = ""
    terms: tuple[str, ...] = ()
    limit: int | None = None  # the most tokens of its output, if fewer than the options allow
    inspect: bool = False  # whether each output needs its `inspected`
    align: bool = False  # likewise, with the attention of a Transformer's first layer
    on_text: Callable[[str], object] | None = None  # a worker gives it the one output as it grows


class Inspected(NamedTuple):
    """What one teacher-forced pass shows of an output."""

    log_probs: Float[np.ndarray, " target"]
    attention: Float[np.ndarray, "target source"] | None
    copy: Float[np.ndarray, " target"] | None
    first_attention: Float[np.ndarray, "target source"] | None  # of a Transformer's first layer, if asked for


class Output(NamedTuple):
    text: str
    ids: list[int]
    score: float
    log_prob: float
    complete: bool  # false if the length limit cut it
    fills: tuple[str, ...] = ()  # what the text has in the place of each unknown token
    inspected: Inspected | None = None
    utility: float | None = None  # its mean against all candidates, under MBR


class Result(NamedTuple):
    """The outputs for one input, best first. A blank input has none."""

    input: Input
    source: Source
    outputs: list[Output]
    proved: bool | None = None  # whether exact search has shown that none is better

    @property
    def text(self) -> str:
        return self.outputs[0].text if self.outputs else ""
