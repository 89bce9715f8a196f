"""A search's options, as a user gives them."""

import enum
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from s2sjax.settings import Settings

MAX_BEAM_SIZE = 256
MAX_LENGTH = 4096
# These may stand beside another strategy, as they do in a checkpoint's settings, ready for a later beam.
BEAM_SHAPE = frozenset({"beam_size", "beam_rule"})


class For(enum.Enum):
    """Marks, in an option's annotation, what the option is for."""

    SAMPLING = enum.auto()  # it chooses sampling, and no other strategy takes it
    BEAM = enum.auto()  # likewise, for beam search
    RANKING = enum.auto()  # it orders finished outputs, which only a search that has several can use
    DOCUMENTS = enum.auto()  # it changes the model's own output, so `raw` sets it aside
    HARDWARE = enum.auto()  # it says how the devices are used, and changes outputs only by rounding
    SPEED = enum.auto()  # `fast` chooses it


class SearchConfig(Settings):
    strategy: Literal["beam", "greedy", "sample", "exhaustive"] = "beam"
    """How outputs are searched for."""
    n_best: int = Field(1, ge=1, le=MAX_BEAM_SIZE)
    """The outputs for each source."""
    length_penalty: Annotated[Literal["power", "gnmt", "none"], For.RANKING] = "power"
    """What an output's log-probability is divided by, to rank it."""
    alpha: Annotated[float, For.RANKING] = Field(0.75, ge=-10, le=10)
    """The length penalty's exponent. A higher one favours longer outputs."""

    beam_size: Annotated[int, For.BEAM] = Field(4, ge=1, le=MAX_BEAM_SIZE)
    """The hypotheses that beam search keeps at each step, up to 256."""
    beam_rule: Annotated[Literal["default", "textbook", "transformers"], For.BEAM] = "default"
    """What happens to an output that [has ended](decoding.md#strategies)."""
    transformers_stop: Annotated[Literal["heuristic", "full", "never"], For.RANKING] = "heuristic"
    """When the transformers rule ends a search: its `early_stopping` false, true and "never"."""
    early_stop: Annotated[bool, For.RANKING] = True
    """Stop once the result cannot change."""
    coverage_penalty: Annotated[NonNegativeFloat, For.BEAM] = 0.0
    """The weight of a penalty for source tokens that got little attention."""
    beam_threshold: Annotated[NonNegativeFloat | None, For.BEAM, For.SPEED] = None
    """Drop a hypothesis whose log-probability is more than this below the best."""

    samples: Annotated[int, For.SAMPLING] = Field(1, ge=1, le=MAX_BEAM_SIZE)
    """The samples that are drawn for each source. By default there are `n_best`, or 16 with `mbr`."""
    temperature: Annotated[PositiveFloat, For.SAMPLING] = 1.0
    """What sampling divides the logits by."""
    top_k: Annotated[PositiveInt | None, For.SAMPLING] = None
    """Sample only among this many of the likeliest tokens."""
    top_p: Annotated[float, For.SAMPLING] = Field(1.0, gt=0, le=1)
    """Sample only among the fewest tokens whose probability passes this."""

    min_length: int = Field(0, ge=0, le=MAX_LENGTH)
    """The fewest tokens before the end token."""
    no_repeat_ngram: NonNegativeInt = 0
    """Above 0, no run of this many tokens comes twice in an output."""
    repetition_penalty: PositiveFloat = 1.0
    """Above 1, tokens that the output already has become less likely."""
    banned_tokens: tuple[NonNegativeInt, ...] = ()
    """Token ids that no output may hold."""
    banned_phrases: tuple[Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)], ...] = ()
    """Lists of token ids that no output may hold in a row."""
    renormalize: bool = False
    """Make what is still allowed add up to 1 again, as Marian does."""
    forced_first_token: NonNegativeInt | None = None
    """The id that every output starts with."""
    forced_last_token: NonNegativeInt | None = None
    """The id that ends an output at the length limit."""
    forced_prefix: tuple[NonNegativeInt, ...] = ()
    """Token ids that every output starts with, after any forced first token."""

    @classmethod
    def keys_for(cls, purpose: For) -> list[str]:
        return [key for key, field in cls.model_fields.items() if purpose in field.metadata]

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.strategy == "beam" and self.n_best > self.beam_size:
            raise ValueError(f"n_best {self.n_best} is above beam_size {self.beam_size}; widen the beam")
        if self.strategy == "greedy" and self.n_best > 1:
            raise ValueError("greedy search finds one output; n_best above 1 needs beam search")
        if self.strategy == "sample" and self.n_best > self.samples:
            raise ValueError(f"n_best {self.n_best} is above samples {self.samples}; draw more samples")
        for strategy, purpose, name in (
            ("sample", For.SAMPLING, "sampling"),
            ("beam", For.BEAM, "beam search"),
        ):
            for key in self.keys_for(purpose) if self.strategy != strategy else ():
                if key not in BEAM_SHAPE and getattr(self, key) != type(self).model_fields[key].default:
                    raise ValueError(f"{key} applies to {name}, but the strategy is {self.strategy}")
        return self

    @property
    def beams(self) -> int:
        """How many outputs of a sentence grow side by side."""
        return {"beam": self.beam_size, "sample": self.samples}.get(self.strategy, 1)
