"""Beam search: one loop, whose step takes the K likeliest extensions. Three rules say what ending means.

Under our own rule an output that ends is set aside and the rest go on, so a beam of 1 is greedy search.
Under that of transformers, runners-up fill the freed places, and a heuristic ends the search. In the
textbook's, an output that has ended keeps its place among the K and competes on raw log-probability.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from s2sjax.interface import IMPOSSIBLE, TopK, take_beams
from s2sjax.search.diverse import choose_in_groups
from s2sjax.search.expansion import Beams, choose, finish, first_beams, normalised, predict
from s2sjax.search.problem import Hypotheses, Problem, SearchState, Step, Strategy, is_possible, token_at


class BeamProgress(NamedTuple):
    step: Step
    state: SearchState
    beams: Beams
    # The best that have finished, best first; or under the textbook's rule, those of the K that have.
    result: Hypotheses
    done: Bool[Array, " batch"]


def begin(problem: Problem) -> BeamProgress:
    rules, limits = problem.rules, problem.request.limits
    beams, state = first_beams(problem)
    places = rules.beams if rules.beam_rule.finishes_beam else rules.n_best
    result = Hypotheses.none(len(limits), places, rules.max_length)
    return BeamProgress(jnp.zeros(len(limits), jnp.int32), state, beams, result, jnp.asarray(limits) == 0)


def advance(problem: Problem, now: BeamProgress) -> BeamProgress:
    return (_keep_ended if problem.rules.beam_rule.keeps_ended else _set_ended_aside)(problem, now)


def _outputs(problem: Problem, last: BeamProgress) -> Hypotheses:
    found = last.result
    if problem.rules.groups > 1:  # two groups may come to the same output
        found = found.only(~jnp.tril(found.matches(found), -1).any(-1))
    return found.best(problem.rules.n_best)


BEAM = Strategy(begin, advance, _outputs)


def _set_ended_aside(problem: Problem, now: BeamProgress) -> BeamProgress:
    width, length = problem.rules.beams, now.step + ~now.done
    count = problem.rules.beam_rule.candidates * width
    best, beams, state = predict(problem, now.beams, now.state, now.step, ~now.done[:, None], count)
    candidates, parents = choose(problem, beams, best, now.step, count)

    ended = _has_ended(problem, candidates, now.step)
    counts = ended & (jnp.arange(ended.shape[1]) < width) & ~now.done[:, None]
    result = now.result.admit(finish(problem, candidates, length).only(counts))

    log_probs = jnp.where(ended, IMPOSSIBLE, candidates.log_probs)
    if candidates.met is None:
        log_probs, going_on = jax.lax.top_k(log_probs, width)
        leader = log_probs[:, 0]
    else:  # sorted by constraint bank, not by probability
        _, going_on = jax.lax.top_k(is_possible(log_probs).astype(jnp.float32), width)
        log_probs = take_beams(log_probs, going_on)
        leader = log_probs.max(1)
    beams, parents = take_beams((candidates, parents), going_on)
    done = now.done | _is_over(problem, leader, length, result)
    state = problem.reorder(state, parents)
    return BeamProgress(length, state, beams._replace(log_probs=log_probs), result, done)


def _keep_ended(problem: Problem, now: BeamProgress) -> BeamProgress:
    width, length, had_ended = problem.rules.beams, now.step + ~now.done, now.result.lengths > 0
    wanted = ~had_ended & ~now.done[:, None]
    best, beams, state = predict(problem, now.beams, now.state, now.step, wanted, width)

    # An output that has ended has one way to go on: to stay as it is, at no cost.
    stay = TopK(jnp.where(jnp.arange(best.tokens.shape[-1]) == 0, 0, IMPOSSIBLE), problem.specials.end)  # type: ignore[arg-type]
    best = jax.tree.map(partial(_where, had_ended), stay, best)
    if problem.rules.groups > 1:
        beams, parents = choose_in_groups(problem, beams, best, now.step, had_ended)
    else:
        beams, parents = choose(problem, beams, best, now.step, width)
    earlier, had_ended = take_beams((now.result, had_ended), parents)

    ended, possible = _has_ended(problem, beams, now.step), is_possible(beams.log_probs)
    result = jax.tree.map(partial(_where, had_ended), earlier, finish(problem, beams, length))
    result = result.only(ended & possible & (problem.request.limits[:, None] > 0))
    done = now.done | (ended | ~possible).all(1)
    return BeamProgress(length, problem.reorder(state, parents), beams, result, done)


def _where(beams: Bool[Array, "batch beam"], chosen: Array, otherwise: Array) -> Array:
    return jnp.where(jnp.expand_dims(beams, range(2, otherwise.ndim)), chosen, otherwise)


def _has_ended(problem: Problem, beams: Beams, step: Step) -> Bool[Array, "batch beam"]:
    at_limit = step + 1 >= problem.request.limits
    return problem.ends(token_at(beams.tokens, step)) | at_limit[:, None]


def _is_over(problem: Problem, leader: Array, length: Array, result: Hypotheses) -> Bool[Array, " batch"]:
    rules, over = problem.rules, ~is_possible(leader)
    if rules.early_stop:
        # No continuation scores higher: log P only falls, and every length penalty is monotonic.
        soonest, latest = (normalised(problem, leader, end) for end in (length + 1, problem.request.limits))
        over |= jnp.maximum(soonest, latest) <= result.scores[:, rules.n_best - 1]
    if rules.beam_rule.stop != "never":
        worst = result.scores[:, -1]
        outscored = rules.beam_rule.stop == "full" or normalised(problem, leader, length) <= worst
        if terms := problem.request.terms:  # the first to finish are those that hurried through the terms
            outscored &= ~terms.times.any(1) | (normalised(problem, leader, length) <= worst)
        over |= is_possible(worst) & outscored
    return over
