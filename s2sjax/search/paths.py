"""Searches that follow independent paths, one token at a time: greedy search and sampling."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from s2sjax.interface import IMPOSSIBLE, Accelerated, State
from s2sjax.search.constraints import next_log_probs, next_top_k
from s2sjax.search.expansion import normalised
from s2sjax.search.problem import Hypotheses, Problem, append, is_possible


class PathProgress(NamedTuple):
    step: Int[Array, ""]
    state: State
    result: Hypotheses
    ended: Bool[Array, "batch beam"]


class Choice(NamedTuple):
    tokens: Int[Array, "batch beam"]
    log_probs: Float[Array, "batch beam"]
    state: State


def greedy_search(problem: Problem) -> Hypotheses:
    def choose(now: PathProgress) -> Choice:
        best, _, state = next_top_k(problem, now.result.tokens, now.state, now.step, ~now.ended, 1)
        return Choice(best.tokens[..., 0], best.log_probs[..., 0], state)

    return _follow(problem, choose)


def sample(problem: Problem) -> Hypotheses:
    """Draws outputs, applying temperature, then top-k, then top-p. None of them changes a sample's score."""
    rules = problem.rules
    chances = jax.vmap(partial(_uniform, paths=rules.beams, steps=rules.max_length))(problem.request.seeds)

    def choose(now: PathProgress) -> Choice:
        asked, u = (problem, now.result.tokens, now.state, now.step, ~now.ended), chances[:, now.step]
        if rules.top_k is None or rules.top_k_bound is None:
            log_probs, _, state = next_log_probs(*asked)
            model = problem.model_for(~now.ended)
            drawing = model.draw if isinstance(model, Accelerated) else draw
            tokens = drawing(u, log_probs, rules.temperature, rules.top_p)
            return Choice(tokens, _pick(log_probs, tokens), state)
        best, _, state = next_top_k(*asked, rules.top_k_bound)
        log_probs = jnp.where(jnp.arange(best.tokens.shape[-1]) < rules.top_k, best.log_probs, IMPOSSIBLE)
        places = draw(u, log_probs, rules.temperature, rules.top_p)
        return Choice(_pick(best.tokens, places), _pick(log_probs, places), state)

    return _follow(problem, choose)


def draw(
    u: Float[Array, "..."], logits: Float[Array, "... vocab"], temperature: Array, top_p: Array | None
) -> Int[Array, "..."]:
    """The token in whose share of the probability u falls. Of equal tokens, the lower id is ahead."""
    tokens = jnp.broadcast_to(jnp.arange(logits.shape[-1]), logits.shape)
    if top_p is not None:
        logits, tokens = jax.lax.top_k(logits, logits.shape[-1])
    weights = jnp.where(
        is_possible(logits), jnp.exp((logits - logits.max(-1, keepdims=True)) / temperature), 0
    )
    ahead, places = weights.cumsum(-1) - weights, jnp.arange(logits.shape[-1])
    if top_p is not None:  # the nucleus (Holtzman et al. 2020): those with less than p of the mass ahead
        weights = jnp.where((ahead < top_p * weights.sum(-1, keepdims=True)) | (places == 0), weights, 0)
    begun = (ahead <= u[..., None] * weights.sum(-1, keepdims=True)) & (weights > 0)
    return _pick(tokens, jnp.where(begun, places, 0).max(-1))


def _uniform(seed: UInt32[Array, " 2"], paths: int, steps: int) -> Float[Array, "steps paths"]:
    """Draws a number for each step and path, with its own key so that none depends on how many there are."""
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")

    def one(step: Array, path: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(key, step << 8 | path), dtype=jnp.float32)

    return jax.vmap(jax.vmap(one, (None, 0)), (0, None))(jnp.arange(steps), jnp.arange(paths))


def _pick(table: Array, places: Int[Array, "..."]) -> Array:
    return jnp.take_along_axis(table, places[..., None], axis=-1)[..., 0]


def _follow(problem: Problem, choose: Callable[[PathProgress], Choice]) -> Hypotheses:
    rules, limits = problem.rules, jnp.asarray(problem.request.limits)[:, None]

    def advance(now: PathProgress) -> PathProgress:
        (tokens, log_probs, state), so_far = choose(now), now.result
        result = so_far._replace(
            tokens=append(so_far.tokens, tokens.astype(jnp.int32), now.step),
            lengths=so_far.lengths + ~now.ended,
            log_probs=so_far.log_probs + jnp.where(now.ended, 0, log_probs),
        )
        ends = (tokens == problem.specials.end) | (now.step + 1 >= limits) | ~is_possible(log_probs)
        return PathProgress(now.step + 1, state, result, now.ended | ends)

    nothing = Hypotheses.none(len(limits), rules.beams, rules.max_length)
    start = PathProgress(
        jnp.int32(0),
        problem.model.init_state(problem.memory, rules.beams, rules.max_length),
        nothing._replace(log_probs=jnp.zeros_like(nothing.log_probs)),
        (limits == 0).repeat(rules.beams, axis=1),
    )
    result = problem.loop(lambda now: ~now.ended.all(), advance, start).result
    return result._replace(scores=normalised(rules, result.log_probs, result.lengths)).only(
        result.lengths > 0
    )
