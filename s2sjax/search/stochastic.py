"""Stochastic beam search (Kool et al. 2019): samples of whole outputs, without replacement.

The K outputs with the highest log-probability plus Gumbel noise are such a sample. A prefix is given the
highest perturbed value among all outputs that start with it, so a beam of K finds exactly those outputs.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from s2sjax.interface import IMPOSSIBLE, take_beams
from s2sjax.search.expansion import Beams, first_beams, normalised
from s2sjax.search.problem import Hypotheses, Problem, SearchState, Step, Strategy, append, is_possible
from s2sjax.search.sampling import candidates, path_keys, weighed


class StochasticProgress(NamedTuple):
    step: Step
    state: SearchState
    beams: Beams  # in the order drawn
    lengths: Array  # of those that have ended, and 0 for the others
    phi: Float[Array, "batch beam"]  # the log-probability of being drawn, after temperature and truncation
    perturbed: Float[Array, "batch beam"]  # G
    done: Bool[Array, " batch"]


def _begin(problem: Problem) -> StochasticProgress:
    beams, state = first_beams(problem)
    lengths, root = jnp.zeros(beams.log_probs.shape, jnp.int32), beams.log_probs
    done = jnp.asarray(problem.request.limits) == 0
    return StochasticProgress(lengths[:, 0], state, beams, lengths, root, root, done)


def _advance(problem: Problem, now: StochasticProgress) -> StochasticProgress:
    live = (now.lengths == 0) & is_possible(now.perturbed) & ~now.done[:, None]
    children, state = _children(problem, now, live)
    # An output that has ended has one way to go on: to stay as it is.
    batch, width, each = children[0].shape
    stays = jnp.where(jnp.arange(each) == 0, now.perturbed[..., None], IMPOSSIBLE)
    own = (stays, now.phi[..., None], now.beams.log_probs[..., None], problem.end_tokens[0])
    perturbed, *others = (
        jnp.where(live[..., None], child, same).reshape(batch, -1)
        for child, same in zip(children, own, strict=True)
    )
    perturbed, places = jax.lax.top_k(perturbed, width)
    parents, (phi, log_probs, new) = places // each, take_beams(others, places)
    tokens, lengths = take_beams((now.beams.tokens, now.lengths), parents)
    beams = Beams(
        append(tokens, new, now.step), jnp.where(is_possible(perturbed), log_probs, IMPOSSIBLE), None
    )

    step = now.step + ~now.done
    ends = problem.ends(new) | (step >= problem.request.limits)[:, None]
    lengths = jnp.where((lengths == 0) & ends, step[:, None], lengths)
    done = now.done | ((lengths > 0) | ~is_possible(perturbed)).all(1)
    return StochasticProgress(step, problem.reorder(state, parents), beams, lengths, phi, perturbed, done)


def _children(
    problem: Problem, now: StochasticProgress, live: Bool[Array, "batch beam"]
) -> tuple[tuple[Array, ...], SearchState]:
    """For each beam's best K children: G, phi, the log-probability and the token."""
    options, width = problem.options, problem.rules.beams
    log_probs, tokens, state = candidates(problem, now.beams.tokens, now.state, now.step, live)
    numbers = jax.tree.map(lambda own: own[:, None, None], (options.temperature, options.top_p))
    weights, order = weighed(log_probs, *numbers)
    phi = jnp.where(
        weights > 0, now.phi[..., None] + jnp.log(weights / weights.sum(-1)[..., None]), IMPOSSIBLE
    )

    keys = path_keys(problem.request.seeds, now.step, width)
    noise = jax.vmap(jax.vmap(lambda key: jax.random.gumbel(key, phi.shape[-1:], jnp.float32)))(keys)
    perturbed, places = problem.top_k(phi + noise, live, min(width, phi.shape[-1]))
    perturbed = jnp.where(
        is_possible(perturbed), _with_maximum(perturbed, now.perturbed[..., None]), IMPOSSIBLE
    )

    phi, places = (jnp.take_along_axis(table, places, -1) for table in (phi, order))
    totals = now.beams.log_probs[..., None] + jnp.take_along_axis(log_probs, places, -1)
    return (
        perturbed,
        phi,
        totals,
        places if tokens is None else jnp.take_along_axis(tokens, places, -1),
    ), state


def _with_maximum(g: Float[Array, "batch beam count"], t: Float[Array, "batch beam 1"]) -> Array:
    """Shifts Gumbels, whose first is their maximum Z, to have the maximum T: -log(e^-T - e^-Z + e^-G)."""
    return -jnp.logaddexp(-t, jnp.log(-jnp.expm1(g - g[..., :1])) - g)


def _outputs(problem: Problem, last: StochasticProgress) -> Hypotheses:
    scores = normalised(problem, last.beams.log_probs, last.lengths)
    return Hypotheses(last.beams.tokens, last.lengths, last.beams.log_probs, scores).only(last.lengths > 0)


STOCHASTIC_BEAM = Strategy(_begin, _advance, _outputs)
