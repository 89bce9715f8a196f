"""What a search needs to know at compile time."""

from typing import Literal, Self

import pydantic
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

    samples: int = Field(1, ge=1, le=MAX_BEAM_SIZE)
    temperature: PositiveFloat = 1.0
    top_k: PositiveInt | None = None
    top_p: float = Field(1.0, gt=0, le=1)

    min_length: int = Field(0, ge=0, le=MAX_LENGTH)  # tokens before the end token
    no_repeat_ngram: NonNegativeInt = 0
    repetition_penalty: PositiveFloat = 1.0
    banned_tokens: tuple[NonNegativeInt, ...] = ()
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
        if self.coverage_penalty and self.strategy != "beam":
            raise ValueError(f"coverage_penalty applies to beam search, but the strategy is {self.strategy}")
        return self
