"""Beam search that sets finished outputs aside, under our own rule or that of transformers.

Each step takes the K likeliest extensions, and those that end become results. Under our rule the
rest go on, so a beam of 1 is greedy search. Under the other, runners-up fill the freed places, and
a heuristic ends the search.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from s2sjax.interface import IMPOSSIBLE, State, take_beams
from s2sjax.search.expansion import Beams, extend, finish, first_beams, predict
from s2sjax.search.loop import run_until_done
from s2sjax.search.penalties import best_reachable, normalised
from s2sjax.search.problem import Hypotheses, Problem, Sentences, is_possible


class BeamProgress(NamedTuple):
    step: Int[Array, ""]  # how many tokens each live beam has
    state: State
    live: Beams
    result: Hypotheses  # the best that have finished, best first
    done: Bool[Array, " batch"]


def beam_search(problem: Problem, sentences: Sentences) -> Hypotheses:
    progress = begin(problem, sentences)
    if problem.shrink and 1 < problem.config.beam_size <= problem.model.vocab_size:
        progress = advance(problem, sentences, _one_beam(problem, progress))
    found = run_until_done(partial(advance, problem), sentences, progress, problem.shrink)
    return found.best(problem.config.n_best)


def begin(problem: Problem, sentences: Sentences) -> BeamProgress:
    config, limits = problem.config, sentences.request.limits
    live, state = first_beams(problem, sentences)
    places = config.beam_size if config.beam_rule == "transformers" else config.n_best
    return BeamProgress(
        jnp.int32(0), state, live, Hypotheses.none(len(limits), places, problem.max_length), limits == 0
    )


def advance(problem: Problem, sentences: Sentences, now: BeamProgress) -> BeamProgress:
    width, length = problem.config.beam_size, now.step + 1
    table, live, state = predict(problem, sentences, now.live, now.state, now.step)
    count = 2 * width if problem.config.beam_rule == "transformers" else width
    candidates, parents = extend(live, table, now.step, count)

    ended = candidates.tokens[..., now.step] == problem.specials.end
    ended |= length >= sentences.request.limits[:, None]
    counts = ended & (jnp.arange(ended.shape[1]) < width) & ~now.done[:, None]
    result = now.result.admit(finish(problem, sentences, candidates, length).only(counts))

    log_probs, going_on = jax.lax.top_k(jnp.where(ended, IMPOSSIBLE, candidates.log_probs), width)
    live, parents = take_beams((candidates, parents), going_on)
    after = BeamProgress(
        length, problem.model.reorder(state, parents), live._replace(log_probs=log_probs), result, now.done
    )
    return after._replace(done=now.done | _is_over(problem, after, sentences.request.limits))


def _one_beam(problem: Problem, start: BeamProgress) -> BeamProgress:
    """At the start only the first beam is live, so the first step needs no row for the others."""
    first = jnp.zeros((len(start.done), 1), jnp.int32)
    return start._replace(state=problem.model.reorder(start.state, first), live=take_beams(start.live, first))


def _is_over(problem: Problem, now: BeamProgress, limits: Int[Array, " batch"]) -> Bool[Array, " batch"]:
    config, leader = problem.config, now.live.log_probs[:, 0]
    over = ~is_possible(leader)
    if config.early_stop:
        over |= best_reachable(config, leader, now.step, limits) <= now.result.scores[:, config.n_best - 1]
    if config.beam_rule == "transformers" and config.transformers_stop != "never":
        worst = now.result.scores[:, -1]
        outscored = config.transformers_stop == "full" or normalised(config, leader, now.step) <= worst
        over |= is_possible(worst) & outscored
    return over
