"""What the searches share: extending partial outputs by a token, and comparing finished ones.

An output's score is log P / length penalty + coverage penalty.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import IMPOSSIBLE, TopK, take_beams
from s2sjax.search.constraints import next_top_k
from s2sjax.search.problem import Hypotheses, Problem, SearchState, Step, append, is_possible
from s2sjax.search.terms import Met, allocate, proposals

LENGTH_PENALTIES: dict[str, Callable[[Array, Array], Array]] = {
    "power": lambda length, alpha: length**alpha,
    "gnmt": lambda length, alpha: ((5 + length) / 6) ** alpha,  # Wu et al. 2016, equation 14
    "none": lambda length, alpha: jnp.ones_like(length),
}


class Beams(NamedTuple):
    """Partial outputs. A place that holds none has an impossible log-probability."""

    tokens: Int[Array, "batch beam max_length"]
    log_probs: Float[Array, "batch beam"]
    coverage: Float[Array, "batch beam source"] | None  # summed attention, for the coverage penalty
    met: Met | None = None  # of the request's terms


def first_beams(problem: Problem) -> tuple[Beams, SearchState]:
    """Starts each group with one empty output. Were there K, all would pick the same first token."""
    rules, batch = problem.rules, len(problem.request.limits)
    covering = problem.options.coverage_penalty is not None
    beams = Beams(
        jnp.zeros((batch, rules.beams, rules.max_length), jnp.int32),
        jnp.full((batch, rules.beams), IMPOSSIBLE, jnp.float32).at[:, :: rules.beams // rules.groups].set(0),
        jnp.zeros((batch, rules.beams, problem.request.source.ids.shape[1])) if covering else None,
        None if problem.request.terms is None else Met.nothing(problem.request.terms, rules.beams),
    )
    return beams, problem.init_state()


def predict(
    problem: Problem,
    beams: Beams,
    state: SearchState,
    step: Step,
    wanted: Bool[Array, "batch #beam"],
    count: int,
) -> tuple[TopK, Beams, SearchState]:
    """Runs the model one step. No beam can supply more than `count` of the `count` best extensions."""
    live = wanted & is_possible(beams.log_probs)
    terms = problem.request.terms
    asked = proposals(terms, beams.met, problem.specials.end) if terms and beams.met else None
    best, attention, state = next_top_k(problem, beams.tokens, state, step, live, count, asked)
    if beams.coverage is not None and attention is not None:
        beams = beams._replace(coverage=beams.coverage + attention)
    return best, beams, state


def extend(beams: Beams, best: TopK, step: Step, count: int) -> tuple[Beams, Int[Array, "batch count"]]:
    """The `count` likeliest extensions, best first, and the beam that each extends."""
    batch, width, each = best.tokens.shape
    totals = jnp.maximum(beams.log_probs[..., None] + best.log_probs, IMPOSSIBLE).reshape(batch, -1)
    totals, places = jax.lax.top_k(totals, min(count, width * each))
    parents = places // each
    chosen = take_beams(beams, parents)
    new = take_beams(best.tokens.reshape(batch, -1), places)
    return chosen._replace(tokens=append(chosen.tokens, new, step), log_probs=totals), parents


def choose(
    problem: Problem, beams: Beams, best: TopK, step: Step, count: int
) -> tuple[Beams, Int[Array, "batch count"]]:
    """Picks the next beams as `extend` does, but within the threshold, and by their terms, if any."""
    if beams.met is None:
        ranked, parents = extend(beams, best, step, count)
        # Freitag and Al-Onaizan 2017, absolute threshold pruning: drops what is too far behind the first.
        near = ranked.log_probs >= ranked.log_probs[:, :1] - problem.options.beam_threshold[:, None]
        return ranked._replace(log_probs=jnp.where(near, ranked.log_probs, IMPOSSIBLE)), parents

    offers = best._replace(log_probs=jnp.maximum(beams.log_probs[..., None] + best.log_probs, IMPOSSIBLE))
    totals, places, met = allocate(problem, beams.met, offers, step, count)
    parents, new = places // best.tokens.shape[-1], take_beams(best.tokens.reshape(len(places), -1), places)
    chosen = take_beams(beams, parents)
    # A place that holds nothing may have drawn the -1 that pads the proposals, which no model can read.
    tokens = append(chosen.tokens, jnp.maximum(new, 0), step)
    return chosen._replace(tokens=tokens, log_probs=totals, met=met), parents


def finish(problem: Problem, beams: Beams, lengths: Step) -> Hypotheses:
    """The beams as they would be scored if they ended here."""
    lengths, beta = (
        jnp.broadcast_to(lengths[:, None], beams.log_probs.shape),
        problem.options.coverage_penalty,
    )
    scores = normalised(problem, beams.log_probs, lengths)
    if beams.coverage is not None and beta is not None:
        # Wu et al. 2016, equation 14: beta sum_i log(min(sum_j a_ij, 1)). It is never above 0.
        shortfalls = jnp.log(jnp.clip(beams.coverage, 1e-10, 1))
        scores += beta[:, None] * jnp.where(problem.request.source.mask[:, None], shortfalls, 0).sum(-1)
    return Hypotheses(beams.tokens, lengths, beams.log_probs, scores)


def normalised(
    problem: Problem, log_probs: Float[Array, "batch ..."], lengths: Int[Array, "batch ..."]
) -> Array:
    """Divides log-probabilities by their length penalties."""
    options, beam_axes = problem.options, range(1, log_probs.ndim)
    prompt, alpha = (jnp.expand_dims(each, beam_axes) for each in (options.prompt_length, options.alpha))
    counted = jnp.maximum(lengths - prompt, 1).astype(jnp.float32)
    return log_probs / LENGTH_PENALTIES[problem.rules.length_penalty](counted, alpha)
