"""Exact search: depth-first, under the bound of the best output so far (Stahlberg and Byrne 2019).

A prefix's log-probability only falls as it grows, so one that is below the bound leads to nothing better. A
model's state cannot go back, and one prefix at a time would leave a device idle. So the tree is searched in
sweeps from its root, as in beam-stack search (Zhou and Hansen 2005). The first two are beam searches, a
narrow one and a wide one, which raise the bound. A later one takes the prefixes above the bound in the order
of their ids. If they outgrow the beam it keeps the first, and the next sweep takes up the rest. The result is
proved when a sweep has left out nothing that could beat it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import IMPOSSIBLE, Scan, TopK, can_refill, take_beams
from s2sjax.search.constraints import next_top_k
from s2sjax.search.expansion import Beams, extend, finish, first_beams, normalised
from s2sjax.search.problem import (
    Hypotheses,
    Problem,
    SearchState,
    Step,
    Strategy,
    append,
    is_possible,
    token_at,
)

Prefix = Int[Array, "batch max_length"]  # padded with zeros, so it comes before all that start with it

_BEAM_SWEEPS = 2


class ExactHypotheses(NamedTuple):
    """`Hypotheses`, and for each sentence whether the search has shown that none is better."""

    tokens: Int[Array, "batch beam max_length"]
    lengths: Int[Array, "batch beam"]
    log_probs: Float[Array, "batch beam"]
    scores: Float[Array, "batch beam"]
    proved: Bool[Array, " batch"]


class Sweep(NamedTuple):
    """One descent from the root."""

    number: Int[Array, " batch"]
    depth: Step
    beams: Beams
    start: Prefix  # earlier sweeps have covered all that comes before it
    rest: Prefix  # where the next one starts
    left_out: Float[Array, " batch"]  # no prefix that it had no room for can lead to a higher score


class ExactProgress(NamedTuple):
    step: Step  # the greatest depth so far
    state: SearchState
    sweep: Sweep
    result: Hypotheses  # best first, so the last one's score is the bound
    expanded: Int[Array, " batch"]  # prefixes, since the first sweep
    proved: Bool[Array, " batch"]
    done: Bool[Array, " batch"]


def _begin(problem: Problem) -> ExactProgress:
    rules, limits = problem.rules, jnp.asarray(problem.request.limits)
    (beams, state), zero = first_beams(problem), jnp.zeros_like(limits)
    result = Hypotheses.none(len(limits), rules.n_best, rules.max_length)
    sweep = Sweep(zero, zero, beams, beams.tokens[:, 0], beams.tokens[:, 0], result.scores[:, 0])
    return ExactProgress(zero, state, sweep, result, zero, zero > 0, limits == 0)


def _advance(problem: Problem, now: ExactProgress) -> ExactProgress:
    sweep, depth, at_limit = now.sweep, now.sweep.depth, now.sweep.depth + 1 >= problem.request.limits
    live = is_possible(sweep.beams.log_probs) & ~now.done[:, None]
    by_id = (sweep.number >= _BEAM_SWEEPS) & ~at_limit
    onward, endings, state = _offers(problem, now, live, by_id)

    # An output that reaches the limit counts as it is.
    children, parents = _children(sweep, onward, by_id)
    ended, _ = extend(sweep.beams, endings, depth, problem.rules.n_best)
    result = _admit_new(now.result, finish(problem, ended, depth + 1))
    result = _admit_new(result, finish(problem, children, depth + 1).only(at_limit[:, None]))

    sweep = _deeper(problem, sweep, children, at_limit)
    is_over, bound = ~is_possible(sweep.beams.log_probs).any(1), result.scores[:, -1]
    proved = now.proved | (is_over & (sweep.left_out <= bound) & ~now.done)
    expanded = now.expanded + jnp.where(sweep.number > 0, live.sum(1), 0)
    done = now.done | proved | (expanded >= problem.options.budget)
    sweep, state = _restarted(problem, sweep, problem.reorder(state, parents[:, :-1]), is_over | done)
    return ExactProgress(jnp.maximum(now.step, sweep.depth), state, sweep, result, expanded, proved, done)


def _best_penalty(problem: Problem, length: Step) -> Float[Array, " batch"]:
    """The most favourable length penalty from this length on. Each is monotonic, so it is at an extreme."""
    unit = jnp.ones(len(length))
    return 1 / jnp.minimum(*(normalised(problem, unit, end) for end in (length, problem.request.limits)))


def _offers(
    problem: Problem, now: ExactProgress, live: Bool[Array, "batch beam"], by_id: Bool[Array, " batch"]
) -> tuple[TopK, TopK, SearchState]:
    """Runs the model one step: each beam's tokens that could still beat the bound, and its end tokens."""
    sweep, beams, depth = now.sweep, now.sweep.beams, now.sweep.depth
    floor = (now.result.scores[:, -1] * _best_penalty(problem, depth + 1))[:, None] - beams.log_probs
    unwritten = jnp.arange(sweep.start.shape[-1]) >= depth[:, None, None]
    on_edge = ((beams.tokens == sweep.start[:, None]) | unwritten).all(-1)
    least = jnp.where(on_edge, token_at(sweep.start[:, None], depth), 0)

    ends = len(problem.end_tokens)
    asked, scan = (
        jnp.full((*live.shape, ends), problem.end_tokens),
        Scan(jnp.where(by_id[:, None], least, -1), floor),
    )
    count = problem.rules.beams + 1 + ends
    best, _, state = next_top_k(problem, beams.tokens, now.state, depth, live, count, asked, scan)
    log_probs, tokens = jnp.where(live[..., None], best.log_probs, IMPOSSIBLE), best.tokens
    wanted = (log_probs > floor[..., None]) & (tokens >= least[..., None]) & ~problem.ends(tokens)
    onward = TopK(jnp.where(wanted, log_probs, IMPOSSIBLE)[..., :-ends], tokens[..., :-ends])
    return onward, TopK(log_probs[..., -ends:], asked), state


def _children(
    sweep: Sweep, onward: TopK, by_id: Bool[Array, " batch"]
) -> tuple[Beams, Int[Array, "batch count"]]:
    """The first extensions or the likeliest, one more than the beam holds, and their parents."""
    batch, width, each = onward.tokens.shape
    totals = jnp.maximum(sweep.beams.log_probs[..., None] + onward.log_probs, IMPOSSIBLE).reshape(batch, -1)
    # Of equal keys top_k takes the first, and so keeps the order of the beams and of each one's tokens.
    _, places = jax.lax.top_k(jnp.where(by_id[:, None], is_possible(totals), totals), width + 1)
    new, totals = take_beams((onward.tokens.reshape(batch, -1), totals), places)
    tokens = append(take_beams(sweep.beams.tokens, places // each), new, sweep.depth)
    return Beams(tokens, totals, None), places // each


def _admit_new(result: Hypotheses, found: Hypotheses) -> Hypotheses:
    """Admits the outputs that no earlier sweep has found."""
    found = found.best(result.scores.shape[1])
    return result.admit(found.only(~found.matches(result).any(-1)))


def _deeper(problem: Problem, sweep: Sweep, children: Beams, at_limit: Bool[Array, " batch"]) -> Sweep:
    """Goes on with the children that there is room for, and notes what is left out."""
    most, by_id = problem.rules.beams, sweep.number >= _BEAM_SWEEPS
    width = jnp.where(sweep.number == 0, jnp.minimum(problem.options.first_width, most), most)[:, None]
    log_probs = jnp.where(at_limit[:, None], IMPOSSIBLE, children.log_probs)
    kept = jnp.where(jnp.arange(most) < width, log_probs[:, :-1], IMPOSSIBLE)

    first_left = take_beams(log_probs, width)[:, 0]
    overflows = is_possible(first_left)
    # In the order of ids, those that come after it may be likelier.
    hope = jnp.where(by_id, 0, first_left / _best_penalty(problem, sweep.depth + 1))
    return sweep._replace(
        depth=sweep.depth + 1,
        beams=Beams(children.tokens[:, :-1], kept, None),
        rest=jnp.where((overflows & by_id)[:, None], children.tokens[:, -1], sweep.rest),
        left_out=jnp.maximum(sweep.left_out, jnp.where(overflows, hope, IMPOSSIBLE)),
    )


def _restarted(
    problem: Problem, sweep: Sweep, state: SearchState, is_over: Bool[Array, " batch"]
) -> tuple[Sweep, SearchState]:
    """Starts the next sweep where one is over. If the model cannot refill a row, all rows start together."""
    (beams, fresh), batch = first_beams(problem), len(is_over)
    if can_refill(problem.model):
        state = problem.refill(state, jnp.where(is_over, jnp.arange(batch), batch), fresh)
    else:
        state = jax.lax.cond(is_over.all(), lambda: fresh, lambda: state)
        is_over = jnp.full(batch, is_over.all())

    def either(new: Array, old: Array) -> Array:
        return jnp.where(jnp.expand_dims(is_over, range(1, old.ndim)), new, old)

    nothing = jnp.full_like(sweep.left_out, IMPOSSIBLE)
    following = Sweep(sweep.number + 1, 0 * sweep.depth, beams, sweep.rest, sweep.rest, nothing)
    return jax.tree.map(either, following, sweep), state


EXACT = Strategy(_begin, _advance, lambda problem, last: ExactHypotheses._make((*last.result, last.proved)))
