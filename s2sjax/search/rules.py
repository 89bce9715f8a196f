"""A search's options, as a compiled search takes them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from s2sjax.search.config import SearchConfig
from s2sjax.search.trie import Trie

_MOST_TO_RANK = 256  # of the tokens that epsilon may leave; past that, it is cheaper to look at them all


class BeamRule(NamedTuple):
    """What it means for an output to end, and how a search counts the tokens that it is given."""

    keeps_ended: bool = False  # an ended output keeps its place in the beam, and is not set aside
    candidates: int = 1  # extensions for each beam; with 2, runners-up fill the places of those that end
    finishes_beam: bool = False  # a whole beam of finished outputs is kept, and not just the n best
    # Once they fill it, the search ends at once (full), or when no live one scores higher (heuristic).
    stop: Literal["never", "full", "heuristic"] = "never"
    prompted: bool = False  # forced tokens cost nothing, and a prefix is no part of an output's length
    greedy_alone: bool = False  # a beam of 1 is handed to greedy search

    @staticmethod
    def of(config: SearchConfig) -> "BeamRule":
        rule = {
            "default": BeamRule(),
            "textbook": BeamRule(keeps_ended=True, finishes_beam=True),
            "transformers": BeamRule(
                candidates=2 + len(config.end_tokens),
                finishes_beam=True,
                stop=config.transformers_stop,
                prompted=True,
                greedy_alone=True,
            ),
        }[config.beam_rule]
        # So that each group ends with outputs of its own.
        return rule._replace(keeps_ended=True, finishes_beam=True) if config.beam_groups > 1 else rule


class Options(NamedTuple):
    """The options in which the sentences of a batch may differ. In a `Request`, each has the batch's axis.

    One that is None is not in use, and its work is left out of the program.
    """

    alpha: Float[Array, "*batch"]
    beam_threshold: Float[Array, "*batch"]
    coverage_penalty: Float[Array, "*batch"] | None
    diversity_penalty: Float[Array, "*batch"]
    first_width: Int[Array, "*batch"]  # of the beam that gives exact search its first bound
    budget: Int[Array, "*batch"]
    temperature: Float[Array, "*batch"]
    top_k: Int[Array, "*batch"] | None
    top_p: Float[Array, "*batch"] | None
    epsilon: Float[Array, "*batch"] | None
    repetition_penalty: Float[Array, "*batch"] | None
    min_length: Int[Array, "*batch"]
    forced_last: Int[Array, "*batch"]  # the token that a sentence must write at its limit, or -1
    opening: Int[Array, "*batch max_length"]  # likewise, at each step
    prompt_length: Int[Array, "*batch"]  # how many tokens the length penalty leaves out

    @staticmethod
    def of(config: SearchConfig, max_length: int, prefix: tuple[int, ...] | None = None) -> "Options":
        """Makes one sentence's options. A `prefix` takes the place of the config's forced one."""
        prefix = config.forced_prefix if prefix is None else prefix
        tokens = prefix if config.forced_first_token is None else (config.forced_first_token, *prefix)
        return Options(
            alpha=_number(config.alpha),
            beam_threshold=_number(np.inf if config.beam_threshold is None else config.beam_threshold),
            coverage_penalty=_number(config.coverage_penalty) if config.coverage_penalty else None,
            diversity_penalty=_number(config.diversity_penalty),
            first_width=_whole(max(config.beam_size, config.n_best)),
            budget=_whole(config.budget),
            temperature=_number(max(config.temperature, 1e-30)),  # float32 would round it to zero
            top_k=None if config.top_k is None else _whole(min(config.top_k, 2**30)),
            top_p=None if config.top_p == 1 else _number(config.top_p),
            epsilon=_number(config.epsilon) if config.epsilon else None,
            repetition_penalty=None if config.repetition_penalty == 1 else _number(config.repetition_penalty),
            min_length=_whole(config.min_length),
            forced_last=_whole(-1 if config.forced_last_token is None else config.forced_last_token),
            opening=_whole([*tokens, *[-1] * max_length][:max_length]),
            prompt_length=_whole(len(tokens) if prefix and BeamRule.of(config).prompted else 0),
        )


_STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rules:
    """What the sentences of a batch share, as a pytree. Sizes and methods are static, and tokens are data."""

    strategy: str = field(metadata=_STATIC)
    beams: int = field(metadata=_STATIC)
    groups: int = field(metadata=_STATIC)
    n_best: int = field(metadata=_STATIC)
    max_length: int = field(metadata=_STATIC)
    length_penalty: str = field(metadata=_STATIC)
    beam_rule: BeamRule = field(metadata=_STATIC)
    early_stop: bool = field(metadata=_STATIC)
    no_repeat_ngram: int = field(metadata=_STATIC)
    renormalize: bool = field(metadata=_STATIC)
    end_tokens: tuple[int, ...] = field(metadata=_STATIC)  # besides the vocabulary's own
    top_k_bound: int | None = field(metadata=_STATIC)

    options: Options  # for a request that brings none
    banned: Bool[Array, " vocab"]
    banned_phrases: Int[Array, "phrase length"] | None  # each backwards, and then -1
    joining: Bool[Array, " vocab"] | None = None  # the tokens that go on with a word, for a request's terms
    allowed: Trie | None = None
    # The caller's own constraint, from search/process.py.
    process: Callable[..., Array] | None = field(default=None, metadata=_STATIC)

    @staticmethod
    def of(config: SearchConfig, vocab_size: int, max_length: int) -> "Rules":
        """Makes the rules. `max_length` is the room for an output."""
        return Rules(
            strategy=config.strategy,
            beams=config.beams,
            groups=config.beam_groups,
            n_best=config.n_best,
            length_penalty=config.length_penalty,
            beam_rule=BeamRule.of(config),
            early_stop=config.early_stop,
            no_repeat_ngram=config.no_repeat_ngram,
            renormalize=config.renormalize,
            end_tokens=config.end_tokens,
            max_length=max_length,
            top_k_bound=_top_k_bound(config),
            options=Options.of(config, max_length),
            banned=np.isin(np.arange(vocab_size), config.banned_tokens),  # type: ignore[arg-type]
            banned_phrases=_backwards(config.banned_phrases) if config.banned_phrases else None,
        )


def _top_k_bound(config: SearchConfig) -> int | None:
    """How many of the likeliest tokens hold all that can be drawn, rounded up. None stands for all."""
    by_epsilon = int(1 / config.epsilon) if config.epsilon >= 1 / _MOST_TO_RANK else None
    most = min(filter(None, (config.top_k, by_epsilon)), default=None)
    return None if most is None else 1 << (most - 1).bit_length()


def _backwards(phrases: tuple[tuple[int, ...], ...]) -> Any:
    """Lays phrases out backwards, with room to spare, so that other phrases fit the same program."""
    sizes = (len(phrases), max(map(len, phrases)))
    table = np.full([max(32, 1 << (size - 1).bit_length()) for size in sizes], -1, np.int32)
    for row, phrase in zip(table, phrases, strict=False):
        row[: len(phrase)] = phrase[::-1]
    return table


def _number(value: float) -> Any:
    return np.float32(min(value, 1e38))


def _whole(value: Any) -> Any:
    return np.asarray(value, np.int32)
