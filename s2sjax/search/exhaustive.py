"""Exhaustive search: the score of every output up to the length limit."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from s2sjax.errors import UserError
from s2sjax.interface import IMPOSSIBLE, State, TopK
from s2sjax.search.constraints import next_log_probs
from s2sjax.search.expansion import Beams, extend, finish
from s2sjax.search.problem import Hypotheses, Problem, is_possible

MAX_OUTPUTS = 1_000_000
_PATHS_AT_ONCE = 64


class _Walk(NamedTuple):
    state: State
    paths: Beams
    best: Hypotheses


def check_size(vocab: int, max_length: int) -> None:
    if vocab**max_length > MAX_OUTPUTS:
        raise UserError(
            f"exhaustive search would score {vocab}^{max_length} outputs, and its limit is {MAX_OUTPUTS:,}; "
            "lower max_length, or use beam search"
        )


def exhaustive_search(problem: Problem) -> Hypotheses:
    """Walks every string of max_length - 1 tokens, numbered in base V, and tries each way to end it."""
    model, length, batch = problem.model, problem.rules.max_length, len(problem.request.limits)
    one_step = partial(model.step, problem.memory, model.init_state(problem.memory, 1, 1))
    vocab = jax.eval_shape(one_step, jnp.zeros((batch, 1), jnp.int32))[0].logits.shape[-1]
    check_size(vocab, length)
    strings = vocab ** (length - 1)
    width = min(strings, _PATHS_AT_ONCE)

    def walk_chunk(chunk: Array, best: Hypotheses) -> Hypotheses:
        numbers = chunk * width + jnp.arange(width)
        # The first token is the lowest digit, so the strings below V^t differ in their first t tokens.
        digits = numbers[:, None] // vocab ** jnp.arange(length) % vocab
        paths = Beams(jnp.broadcast_to(digits, (batch, width, length)), jnp.zeros((batch, width)), None)
        start = _Walk(model.init_state(problem.memory, width, length), paths, best)
        return jax.lax.fori_loop(0, length, partial(_advance, problem, numbers), start).best

    nothing = Hypotheses.none(batch, problem.rules.n_best, length)
    return jax.lax.fori_loop(0, -(-strings // width), walk_chunk, nothing)


def _advance(problem: Problem, numbers: Int[Array, " beam"], step: Int[Array, ""], now: _Walk) -> _Walk:
    paths, steps = now.paths, jnp.full(len(problem.request.limits), step)
    log_probs, _, state = next_log_probs(
        problem, paths.tokens, now.state, steps, is_possible(paths.log_probs)
    )
    vocab, limits = log_probs.shape[-1], problem.request.limits[:, None, None]
    ends = (jnp.arange(vocab) == problem.specials.end) | (step + 1 >= limits)
    first_with_prefix = (numbers < vocab**step)[:, None]
    endings = jnp.where(ends & first_with_prefix & (step < limits), log_probs, IMPOSSIBLE)
    best_endings = TopK(*jax.lax.top_k(endings, min(problem.rules.n_best, vocab)))
    candidates, _ = extend(paths, best_endings, steps, problem.rules.n_best)
    best = now.best.admit(finish(problem, candidates, steps + 1).only(jnp.bool(True)))

    onward = jnp.take_along_axis(
        jnp.where(ends, IMPOSSIBLE, log_probs), paths.tokens[..., step, None], axis=-1
    )
    return _Walk(state, paths._replace(log_probs=paths.log_probs + onward[..., 0]), best)
