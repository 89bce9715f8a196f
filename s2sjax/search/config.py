"""A search's options: as a user gives them, and as a compiled search takes them."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import jax
import numpy as np
import pydantic
from jaxtyping import Array, Bool, Float, Int
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from s2sjax.settings import Settings

MAX_BEAM_SIZE = 256
MAX_LENGTH = 4096


class SearchConfig(Settings):
    strategy: Literal["beam", "greedy", "sample", "exhaustive"] = "beam"
    n_best: int = Field(1, ge=1, le=MAX_BEAM_SIZE)
    length_penalty: Literal["power", "gnmt", "none"] = "power"
    alpha: float = Field(0.75, ge=-10, le=10)

    beam_size: int = Field(4, ge=1, le=MAX_BEAM_SIZE)
    beam_rule: Literal["default", "textbook", "transformers"] = "default"
    # When the transformers rule ends a search: its `early_stopping` False, True and "never".
    transformers_stop: Literal["heuristic", "full", "never"] = "heuristic"
    early_stop: bool = True  # as soon as the result cannot change
    coverage_penalty: NonNegativeFloat = 0.0
    # Drop a hypothesis whose log-probability is more than this below the best (Freitag and Al-Onaizan 2017).
    beam_threshold: NonNegativeFloat | None = None

    samples: int = Field(1, ge=1, le=MAX_BEAM_SIZE)
    temperature: PositiveFloat = 1.0
    top_k: PositiveInt | None = None
    top_p: float = Field(1.0, gt=0, le=1)

    min_length: int = Field(0, ge=0, le=MAX_LENGTH)  # tokens before the end token
    no_repeat_ngram: NonNegativeInt = 0
    repetition_penalty: PositiveFloat = 1.0
    banned_tokens: tuple[NonNegativeInt, ...] = ()
    banned_phrases: tuple[Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)], ...] = ()
    renormalize: bool = False  # make what is still allowed add up to 1 again, as Marian does
    forced_first_token: NonNegativeInt | None = None
    forced_last_token: NonNegativeInt | None = None  # at the length limit
    forced_prefix: tuple[NonNegativeInt, ...] = ()  # after the forced first token

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.strategy == "beam" and self.n_best > self.beam_size:
            raise ValueError(f"n_best {self.n_best} is above beam_size {self.beam_size}; widen the beam")
        if self.strategy == "greedy" and self.n_best > 1:
            raise ValueError("greedy search finds one output; n_best above 1 needs beam search")
        if self.strategy == "sample" and self.n_best > self.samples:
            raise ValueError(f"n_best {self.n_best} is above samples {self.samples}; draw more samples")
        if self.strategy != "sample":
            for name in ("samples", "temperature", "top_k", "top_p"):
                if getattr(self, name) != SearchConfig.model_fields[name].default:
                    raise ValueError(f"{name} applies to sampling, but the strategy is {self.strategy}")
        if self.strategy != "beam" and (self.coverage_penalty or self.beam_threshold is not None):
            name = "coverage_penalty" if self.coverage_penalty else "beam_threshold"
            raise ValueError(f"{name} applies to beam search, but the strategy is {self.strategy}")
        return self

    @property
    def beams(self) -> int:
        """How many outputs of a sentence grow side by side."""
        return {"beam": self.beam_size, "sample": self.samples}.get(self.strategy, 1)

    def opening(self, max_length: int, prefix: tuple[int, ...] | None = None) -> tuple[Any, Any]:
        """The `opening` and `prompt_length` of `Rules`, for this forced prefix or for another."""
        prefix = self.forced_prefix if prefix is None else prefix
        tokens = prefix if self.forced_first_token is None else (self.forced_first_token, *prefix)
        # In transformers a prefix is a prompt, and no part of the output's length.
        prompted = self.beam_rule == "transformers" and bool(prefix)
        return _whole([*tokens, *[-1] * max_length][:max_length]), _whole(len(tokens) if prompted else 0)

    def rules(self, vocab_size: int, max_length: int) -> "Rules":
        """`max_length` is the room for an output, which no sentence's limit may pass."""
        opening, prompt_length = self.opening(max_length)
        return Rules(
            **{name: getattr(self, name) for name in _STATIC_KEYS},
            max_length=max_length,
            top_k_bound=None if self.top_k is None else 1 << (self.top_k - 1).bit_length(),
            alpha=_number(self.alpha),
            beam_threshold=_number(np.inf if self.beam_threshold is None else self.beam_threshold),
            coverage_penalty=_number(self.coverage_penalty) if self.coverage_penalty else None,
            temperature=_number(max(self.temperature, 1e-30)),  # float32 would round it to zero
            top_k=None if self.top_k is None else _whole(min(self.top_k, 2**30)),
            top_p=None if self.top_p == 1 else _number(self.top_p),
            repetition_penalty=None if self.repetition_penalty == 1 else _number(self.repetition_penalty),
            min_length=_whole(self.min_length),
            banned=np.isin(np.arange(vocab_size), self.banned_tokens),  # type: ignore[arg-type]
            banned_phrases=_backwards(self.banned_phrases) if self.banned_phrases else None,
            opening=opening,
            forced_last=_whole(-1 if self.forced_last_token is None else self.forced_last_token),
            prompt_length=prompt_length,
        )


_STATIC_KEYS = (
    *("strategy", "beams", "n_best", "length_penalty", "beam_rule", "transformers_stop", "early_stop"),
    *("no_repeat_ngram", "renormalize"),
)
_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rules:
    """Sizes and choices of method are static. Numbers and tokens are data, so new ones compile nothing.

    A number that is None is not in use, and its work is left out of the program.
    """

    strategy: str = field(metadata=_STATIC)
    beams: int = field(metadata=_STATIC)
    n_best: int = field(metadata=_STATIC)
    max_length: int = field(metadata=_STATIC)
    length_penalty: str = field(metadata=_STATIC)
    beam_rule: str = field(metadata=_STATIC)
    transformers_stop: str = field(metadata=_STATIC)
    early_stop: bool = field(metadata=_STATIC)
    no_repeat_ngram: int = field(metadata=_STATIC)
    renormalize: bool = field(metadata=_STATIC)
    top_k_bound: int | None = field(metadata=_STATIC)

    alpha: Float[Array, ""]
    beam_threshold: Float[Array, ""]
    coverage_penalty: Float[Array, ""] | None
    temperature: Float[Array, ""]
    top_k: Int[Array, ""] | None
    top_p: Float[Array, ""] | None
    repetition_penalty: Float[Array, ""] | None
    min_length: Int[Array, ""]
    banned: Bool[Array, " vocab"]
    banned_phrases: Int[Array, "phrase length"] | None  # each backwards, and then -1
    opening: Int[Array, "*batch max_length"]  # the token that each step must write, or -1
    forced_last: Int[Array, ""]  # likewise, at a sentence's limit
    prompt_length: Int[Array, "*batch"]  # how many tokens the length penalty leaves out
    joining: Bool[Array, " vocab"] | None = None  # the tokens that go on with a word, for a request's terms


def _backwards(phrases: tuple[tuple[int, ...], ...]) -> Any:
    """With room to spare, so that other phrases fit the same program."""
    sizes = (len(phrases), max(map(len, phrases)))
    table = np.full([max(32, 1 << (size - 1).bit_length()) for size in sizes], -1, np.int32)
    for row, phrase in zip(table, phrases, strict=False):
        row[: len(phrase)] = phrase[::-1]
    return table


def _number(value: float) -> Any:
    return np.float32(min(value, 1e38))


def _whole(value: Any) -> Any:
    return np.asarray(value, np.int32)
