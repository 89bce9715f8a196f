"""The move that all beam searches share: from K partial outputs to their best one-token extensions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from s2sjax.interface import IMPOSSIBLE, State, take_beams
from s2sjax.search.constraints import Table, next_log_probs
from s2sjax.search.penalties import coverage_penalty, normalised
from s2sjax.search.problem import Hypotheses, Problem, Sentences, append, latest
from s2sjax.search.topk import top_k


class Beams(NamedTuple):
    """Partial outputs. A place that holds none has an impossible log-probability."""

    tokens: Int[Array, "batch beam max_length"]
    log_probs: Float[Array, "batch beam"]
    coverage: Float[Array, "batch beam source"] | None  # summed attention, for the coverage penalty


def first_beams(problem: Problem, sentences: Sentences) -> tuple[Beams, State]:
    """One empty output. Were there K, the first step would pick its best token K times."""
    (batch, source), width = sentences.request.source.ids.shape, problem.config.beam_size
    beams = Beams(
        jnp.zeros((batch, width, problem.max_length), jnp.int32),
        jnp.full((batch, width), IMPOSSIBLE, jnp.float32).at[:, 0].set(0),
        jnp.zeros((batch, width, source)) if problem.config.coverage_penalty else None,
    )
    return beams, problem.model.init_state(sentences.memory, width, problem.max_length)


def predict(
    problem: Problem, sentences: Sentences, beams: Beams, state: State, step: Int[Array, ""]
) -> tuple[Table, Beams, State]:
    """Runs the model one step: the log-probability of each next token in each beam."""
    inputs = latest(beams.tokens, step, problem.specials.start)
    prediction, state = problem.model.step(sentences.memory, state, inputs)
    if beams.coverage is not None and prediction.attention is not None:
        beams = beams._replace(coverage=beams.coverage + prediction.attention)
    return (
        next_log_probs(problem, prediction.logits, beams.tokens, step, sentences.request.limits),
        beams,
        state,
    )


def extend(
    beams: Beams, table: Table, step: Int[Array, ""], count: int
) -> tuple[Beams, Int[Array, "batch count"]]:
    """The `count` likeliest extensions, best first, and the beam that each extends."""
    batch, width, vocab = table.scores.shape
    # No beam can supply more than `count` of them, so the K x V table is never ranked whole.
    each = min(count, vocab)
    scores, tokens = top_k(table.scores, each)
    log_probs = scores - table.offset
    totals = jnp.maximum(beams.log_probs[..., None] + log_probs, IMPOSSIBLE).reshape(batch, -1)
    totals, places = jax.lax.top_k(totals, min(count, width * each))
    parents = places // each
    chosen = take_beams(beams, parents)
    new = take_beams(tokens.reshape(batch, -1), places)
    return chosen._replace(tokens=append(chosen.tokens, new, step), log_probs=totals), parents


def finish(problem: Problem, sentences: Sentences, beams: Beams, lengths: Int[Array, "..."]) -> Hypotheses:
    """The beams as they would be scored if they ended here."""
    config, lengths = problem.config, jnp.broadcast_to(lengths, beams.log_probs.shape)
    penalty = coverage_penalty(config.coverage_penalty, beams.coverage, sentences.request.source.mask)
    return Hypotheses(
        beams.tokens, lengths, beams.log_probs, normalised(config, beams.log_probs, lengths) + penalty
    )
