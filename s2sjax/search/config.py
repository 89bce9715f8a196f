"""A search's options, as a user gives them."""

import enum
from typing import Annotated, Literal, Self

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from s2sjax.settings import Settings

MAX_BEAM_SIZE = 1024
MAX_LENGTH = 4096
# These may stand beside another strategy, as they do in a checkpoint's settings, ready for a later beam.
BEAM_SHAPE = frozenset({"beam_size", "beam_rule"})
_EXACT_WIDTH = 64  # the prefixes that exact search expands side by side


class For(enum.Enum):
    """Marks, in an option's annotation, what the option is for."""

    SAMPLING = enum.auto()  # it chooses sampling, and only the strategies that sample take it
    BEAM = enum.auto()  # likewise, for beam search
    EXACT = enum.auto()  # likewise, for exact search
    MBR = enum.auto()  # it chooses sampling, unless it comes with another strategy
    RANKING = enum.auto()  # it orders finished outputs, which only a search that has several can use
    DOCUMENTS = enum.auto()  # it changes the model's own output, so `raw` sets it aside
    HARDWARE = enum.auto()  # it says how the devices are used, and changes outputs only by rounding
    SPEED = enum.auto()  # `fast` chooses it


# Whose options each strategy takes. The first of a kind is the one that such an option chooses.
PURPOSES = {
    "sample": For.SAMPLING,
    "stochastic-beam": For.SAMPLING,
    "exact": For.EXACT,
    "exhaustive": For.EXACT,
    "beam": For.BEAM,
}
_NAMES = {For.SAMPLING: "sampling", For.BEAM: "beam search", For.EXACT: "exact search"}


class SearchConfig(Settings):
    strategy: Literal["beam", "greedy", "sample", "stochastic-beam", "exact", "exhaustive"] = "beam"
    """How outputs are [searched for](decoding.md#strategies)."""
    n_best: int = Field(1, ge=1, le=MAX_BEAM_SIZE)
    """The outputs for each source."""
    length_penalty: Annotated[Literal["power", "gnmt", "none"], For.RANKING] = "power"
    """What an output's log-probability is divided by, to rank it."""
    alpha: Annotated[float, For.RANKING] = Field(0.75, ge=-10, le=10)
    """The length penalty's exponent. A higher one favours longer outputs."""

    beam_size: Annotated[int, For.BEAM] = Field(4, ge=1, le=MAX_BEAM_SIZE)
    """The hypotheses that beam search keeps at each step, up to 1,024."""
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
    beam_groups: Annotated[PositiveInt, For.BEAM] = 1
    """Divide the beam into this many groups, which [avoid each other's tokens](searches.md#diverse-beams)."""
    diversity_penalty: Annotated[float, For.BEAM] = Field(0.5, ge=0, le=1e6)
    """What a token costs a group, for each beam of an earlier group that has just taken it."""

    budget: Annotated[int, For.EXACT] = Field(20_000, ge=1, le=10**9)
    """The most prefixes that [exact search](searches.md#exact-search) expands for one source."""

    samples: Annotated[int, For.SAMPLING] = Field(1, ge=1, le=MAX_BEAM_SIZE)
    """The samples that are drawn for each source. By default there are `n_best`, or 16 with `mbr`."""
    temperature: Annotated[PositiveFloat, For.SAMPLING] = 1.0
    """What sampling divides the logits by."""
    top_k: Annotated[PositiveInt | None, For.SAMPLING] = None
    """Sample only among this many of the likeliest tokens."""
    top_p: Annotated[float, For.SAMPLING] = Field(1.0, gt=0, le=1)
    """Sample only among the fewest tokens whose probability passes this."""
    epsilon: Annotated[float, For.SAMPLING] = Field(0.0, ge=0, lt=1)
    """Sample only among the tokens to which the model gives at least this probability."""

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
    end_tokens: tuple[NonNegativeInt, ...] = ()
    """Other token ids that end an output, as the model's end token does."""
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
        if self.purpose is For.SAMPLING and self.n_best > self.samples:
            raise ValueError(f"n_best {self.n_best} is above samples {self.samples}; draw more samples")
        for purpose, name in _NAMES.items():
            for key in self.keys_for(purpose) if self.purpose is not purpose else ():
                if key not in BEAM_SHAPE and getattr(self, key) != type(self).model_fields[key].default:
                    raise ValueError(f"{key} applies to {name}, but the strategy is {self.strategy}")
        if self.beam_size % self.beam_groups:
            raise ValueError(
                f"beam_size {self.beam_size} cannot be divided into {self.beam_groups} beam_groups"
            )
        return self

    @property
    def purpose(self) -> For | None:
        """The kind of its strategy: sampling, beam search or exact search. Greedy search is none of them."""
        return PURPOSES.get(self.strategy)

    @property
    def beams(self) -> int:
        """How many outputs of a sentence grow side by side."""
        if self.purpose is For.EXACT:
            return max(_EXACT_WIDTH, self.beam_size, self.n_best)
        return self.samples if self.purpose is For.SAMPLING else self.beam_size if self.purpose else 1
