"""Beam search as textbooks give it.

An output that has ended keeps its place among the K and competes on raw log-probability. When all
K have ended, the length penalty ranks them.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from s2sjax.interface import IMPOSSIBLE, State, take_beams
from s2sjax.search.constraints import Table
from s2sjax.search.expansion import Beams, extend, finish, first_beams, predict
from s2sjax.search.loop import run_until_done
from s2sjax.search.problem import Hypotheses, Problem, Sentences, is_possible


class TextbookProgress(NamedTuple):
    step: Int[Array, ""]
    state: State
    beams: Beams
    result: Hypotheses  # the same K places; those that have not ended are empty
    done: Bool[Array, " batch"]


def textbook_beam_search(problem: Problem, sentences: Sentences) -> Hypotheses:
    found = run_until_done(partial(advance, problem), sentences, begin(problem, sentences), problem.shrink)
    return found.best(problem.config.n_best)


def begin(problem: Problem, sentences: Sentences) -> TextbookProgress:
    limits = sentences.request.limits
    beams, state = first_beams(problem, sentences)
    result = Hypotheses.none(len(limits), problem.config.beam_size, problem.max_length)
    return TextbookProgress(jnp.int32(0), state, beams, result, limits == 0)


def advance(problem: Problem, sentences: Sentences, now: TextbookProgress) -> TextbookProgress:
    end, length = problem.specials.end, now.step + 1
    table, beams, state = predict(problem, sentences, now.beams, now.state, now.step)

    # An output that has ended has one way to go on: to stay as it is, at no cost.
    had_ended = now.result.lengths > 0
    stay = jnp.where(jnp.arange(table.scores.shape[-1]) == end, 0, IMPOSSIBLE)
    table = Table.of(jnp.where(had_ended[..., None], stay, table.log_probs))
    beams, parents = extend(beams, table, now.step, had_ended.shape[1])
    earlier, had_ended = take_beams((now.result, had_ended), parents)

    ended = (beams.tokens[..., now.step] == end) | (length >= sentences.request.limits[:, None])
    result = jax.tree.map(
        lambda old, new: jnp.where(jnp.expand_dims(had_ended, range(2, old.ndim)), old, new),
        earlier,
        finish(problem, sentences, beams, length),
    ).only(ended & is_possible(beams.log_probs) & (sentences.request.limits[:, None] > 0))
    done = (ended | ~is_possible(beams.log_probs)).all(1)
    return TextbookProgress(length, problem.model.reorder(state, parents), beams, result, done)
