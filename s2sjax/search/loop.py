"""The loop that every step-by-step search runs in, which drops finished sentences as it goes."""

from collections.abc import Callable
from functools import partial
from typing import Protocol, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from s2sjax.interface import take_sentences
from s2sjax.search.problem import Hypotheses, Sentences


class Progress(Protocol):
    """A search's loop state: a pytree that, like a model's state, can drop sentences."""

    @property
    def done(self) -> Bool[Array, " batch"]: ...

    @property
    def result(self) -> Hypotheses: ...


P = TypeVar("P", bound=Progress)


def run_until_done(
    advance: Callable[[Sentences, P], P], sentences: Sentences, progress: P, shrink: bool
) -> Hypotheses:
    """Repeats `advance`, which must leave the result of a sentence that is done as it is.

    Shapes are fixed inside a loop, so this is a chain of loops: each runs until the sentences
    still at work fit the next, smaller one.
    """
    result, rows = progress.result, jnp.arange(len(progress.done))
    for next_size in _smaller_sizes(len(rows)) if shrink else [0]:
        progress = jax.lax.while_loop(partial(_exceeds, next_size), partial(advance, sentences), progress)
        result = jax.tree.map(partial(_put, rows), result, progress.result)
        kept = jnp.argsort(progress.done)[:next_size]
        sentences, progress, rows = take_sentences((sentences, progress, rows), kept)
    return result


def _smaller_sizes(batch: int) -> list[int]:
    """Each loop compiles the step again, so there are few."""
    return [size for size in (batch * 3 // 4, batch // 3, batch // 10) if size >= 2] + [0]


def _exceeds(size: int, progress: Progress) -> Bool[Array, ""]:
    return (~progress.done).sum() > size


def _put(rows: Int[Array, " kept"], whole: Array, part: Array) -> Array:
    return whole.at[rows].set(part)
