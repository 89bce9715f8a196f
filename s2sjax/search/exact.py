"""Exact search: depth-first, under the bound of the best output so far (Stahlberg and Byrne 2019).

A prefix's log-probability only falls as it grows, so one that is below the bound leads to nothing better. A
model's state cannot go back, and one prefix at a time would leave a device idle. So the tree is searched in
sweeps from its root, as in beam-stack search (Zhou and Hansen 2005). The first sweep is a beam search, and
sets the bound. A later one follows all prefixes above the bound, in the order of their ids. If they outgrow
the beam it keeps the first, and the next sweep takes up the rest. When none is left, the result is proved.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import IMPOSSIBLE, TopK, can_refill, take_beams
from s2sjax.search.constraints import next_log_probs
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


class ExactHypotheses(NamedTuple):
    """`Hypotheses`, and for each sentence whether the search has shown that none is better."""

    tokens: Int[Array, "batch beam max_length"]
    lengths: Int[Array, "batch beam"]
    log_probs: Float[Array, "batch beam"]
    scores: Float[Array, "batch beam"]
    proved: Bool[Array, " batch"]


class Sweep(NamedTuple):
    """One descent from the root."""

    depth: Step
    beams: Beams
    is_first: Bool[Array, " batch"]
    start: Prefix  # earlier sweeps have covered all that comes before it
    rest: Prefix  # the first that this one had no room for
    has_rest: Bool[Array, " batch"]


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
    (beams, state), zero, no = first_beams(problem), jnp.zeros_like(limits), jnp.zeros(len(limits), bool)
    sweep = Sweep(zero, beams, ~no, beams.tokens[:, 0], beams.tokens[:, 0], ~no)
    result = Hypotheses.none(len(limits), rules.n_best, rules.max_length)
    return ExactProgress(zero, state, sweep, result, zero, no, limits == 0)


def _advance(problem: Problem, now: ExactProgress) -> ExactProgress:
    beams, depth = now.sweep.beams, now.sweep.depth
    live = is_possible(beams.log_probs) & ~now.done[:, None]
    log_probs, _, state = next_log_probs(problem, beams.tokens, now.state, depth, live)
    totals = jnp.where(live[..., None], beams.log_probs[..., None] + log_probs, IMPOSSIBLE)

    costs = jnp.where(live[..., None], log_probs[..., problem.end_tokens], IMPOSSIBLE)
    endings = TopK(costs, jnp.full(costs.shape, problem.end_tokens))
    ended, _ = extend(beams, endings, depth, problem.rules.n_best)
    result = _admit_new(now.result, finish(problem, ended, depth + 1))
    children, parents = _children(problem, now.sweep, totals, live, bound=result.scores[:, -1])
    at_limit = depth + 1 >= problem.request.limits
    result = _admit_new(result, finish(problem, children, depth + 1).only(at_limit[:, None]))

    sweep = _deeper(problem, now.sweep, children, at_limit)
    is_over = ~is_possible(sweep.beams.log_probs).any(1)
    expanded = now.expanded + jnp.where(sweep.is_first, 0, live.sum(1))
    proved = now.proved | (is_over & ~sweep.has_rest & ~now.done)
    done = now.done | proved | (expanded >= problem.options.budget)
    sweep, state = _restarted(problem, sweep, problem.reorder(state, parents[:, :-1]), is_over | done)
    return ExactProgress(jnp.maximum(now.step, sweep.depth), state, sweep, result, expanded, proved, done)


def _admit_new(result: Hypotheses, found: Hypotheses) -> Hypotheses:
    """Admits the outputs that no earlier sweep has found."""
    found = found.best(result.scores.shape[1]).only(jnp.bool(True))
    return result.admit(found.only(~found.matches(result).any(-1)))


def _children(
    problem: Problem,
    sweep: Sweep,
    totals: Float[Array, "batch beam vocab"],
    live: Bool[Array, "batch beam"],
    bound: Float[Array, " batch"],
) -> tuple[Beams, Int[Array, "batch count"]]:
    """The extensions that could still beat the bound, one more than the beam holds, and their parents.

    They are the first by their ids. In the first sweep, and at the length limit, they are the likeliest.
    """
    (batch, width, vocab), depth, limits = totals.shape, sweep.depth, problem.request.limits
    # Every length penalty is monotonic, so an output does best by ending either at once or at the limit.
    soonest, latest = (normalised(problem, -jnp.ones(batch), end) for end in (depth + 1, limits))
    floor = jnp.where(is_possible(bound), bound / -jnp.maximum(soonest, latest), IMPOSSIBLE)

    written = jnp.arange(sweep.start.shape[-1]) < depth[:, None, None]
    on_edge = ((sweep.beams.tokens == sweep.start[:, None]) | ~written).all(-1)
    least, ids = jnp.where(on_edge, token_at(sweep.start[:, None], depth), 0), jnp.arange(vocab)
    wanted = is_possible(totals) & (totals > floor[:, None, None])
    wanted &= (ids >= least[..., None]) & ~problem.ends(ids)

    by_probability = (sweep.is_first | (depth + 1 >= limits))[:, None, None]
    keys = jnp.where(wanted, jnp.where(by_probability, totals, -ids), IMPOSSIBLE)
    keys, tokens = problem.top_k(keys, live, min(width + 1, vocab))
    totals = jnp.where(is_possible(keys), jnp.take_along_axis(totals, tokens, -1), IMPOSSIBLE)
    # Of equal keys top_k takes the first, and so keeps the order of the beams and of each one's tokens.
    keys = jnp.where(by_probability, totals, is_possible(totals)).reshape(batch, -1)
    places = jax.lax.top_k(keys, width + 1)[1]
    parents = places // tokens.shape[-1]
    new, totals = take_beams((tokens.reshape(batch, -1), totals.reshape(batch, -1)), places)
    return Beams(append(take_beams(sweep.beams.tokens, parents), new, depth), totals, None), parents


def _deeper(problem: Problem, sweep: Sweep, children: Beams, at_limit: Bool[Array, " batch"]) -> Sweep:
    """Goes on with the children that there is room for, and notes the first that is left."""
    width = jnp.where(sweep.is_first, problem.options.first_width, problem.rules.beams)
    kept = (jnp.arange(problem.rules.beams) < width[:, None]) & ~at_limit[:, None]
    overflows = is_possible(children.log_probs[:, -1]) & ~at_limit & ~sweep.is_first
    return sweep._replace(
        depth=sweep.depth + 1,
        beams=Beams(children.tokens[:, :-1], jnp.where(kept, children.log_probs[:, :-1], IMPOSSIBLE), None),
        rest=jnp.where(overflows[:, None], children.tokens[:, -1], sweep.rest),
        has_rest=sweep.has_rest | overflows,
    )


def _restarted(
    problem: Problem, sweep: Sweep, state: SearchState, is_over: Bool[Array, " batch"]
) -> tuple[Sweep, SearchState]:
    """Starts the next sweep where one is over. If the model cannot refill a row, all rows start together."""
    (beams, fresh), batch, no = first_beams(problem), len(is_over), jnp.zeros_like(is_over)
    if can_refill(problem.model):
        state = problem.refill(state, jnp.where(is_over, jnp.arange(batch), batch), fresh)
    else:
        state = jax.lax.cond(is_over.all(), lambda: fresh, lambda: state)
        is_over = no | is_over.all()

    def either(new: Array, old: Array) -> Array:
        return jnp.where(jnp.expand_dims(is_over, range(1, old.ndim)), new, old)

    following = Sweep(jnp.zeros_like(sweep.depth), beams, no, sweep.rest, sweep.rest, no)
    return jax.tree.map(either, following, sweep), state


EXACT = Strategy(_begin, _advance, lambda problem, last: ExactHypotheses._make((*last.result, last.proved)))
