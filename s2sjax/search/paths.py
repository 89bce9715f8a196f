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
from s2sjax.search.problem import Hypotheses, Problem, Step, Strategy, append, is_possible


class PathProgress(NamedTuple):
    step: Step
    state: State
    result: Hypotheses
    ended: Bool[Array, "batch beam"]
    done: Bool[Array, " batch"]

    @property
    def live(self) -> Bool[Array, "batch beam"]:
        return ~self.ended & ~self.done[:, None]


class Choice(NamedTuple):
    tokens: Int[Array, "batch beam"]
    log_probs: Float[Array, "batch beam"]
    state: State


def _likeliest(problem: Problem, now: PathProgress) -> Choice:
    best, _, state = next_top_k(problem, now.result.tokens, now.state, now.step, now.live, 1)
    return Choice(best.tokens[..., 0], best.log_probs[..., 0], state)


def _drawn(problem: Problem, now: PathProgress) -> Choice:
    """Draws tokens, applying temperature, then top-k, then top-p. None of them changes a sample's score."""
    rules, options = problem.rules, problem.options
    asked = (problem, now.result.tokens, now.state, now.step, now.live)
    u = jax.vmap(partial(_uniform, paths=rules.beams))(problem.request.seeds, now.step)
    temperature, top_p = jax.tree.map(lambda own: own[:, None, None], (options.temperature, options.top_p))
    if options.top_k is None or rules.top_k_bound is None:
        log_probs, _, state = next_log_probs(*asked)
        model = problem.model_for(now.live)
        tokens = (model.draw if isinstance(model, Accelerated) else draw)(u, log_probs, temperature, top_p)
        return Choice(tokens, _pick(log_probs, tokens), state)
    best, _, state = next_top_k(*asked, rules.top_k_bound)
    in_top = jnp.arange(best.tokens.shape[-1]) < options.top_k[:, None, None]
    log_probs = jnp.where(in_top, best.log_probs, IMPOSSIBLE)
    places = draw(u, log_probs, temperature, top_p)
    return Choice(_pick(best.tokens, places), _pick(log_probs, places), state)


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


def _uniform(seed: UInt32[Array, " 2"], step: Int[Array, ""], paths: int) -> Float[Array, " paths"]:
    """Draws a number for each path, with its own key so that none depends on how many there are."""
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")

    def one(path: Array) -> Array:
        return jax.random.uniform(jax.random.fold_in(key, step << 8 | path), dtype=jnp.float32)

    return jax.vmap(one)(jnp.arange(paths))


def _pick(table: Array, places: Int[Array, "..."]) -> Array:
    return jnp.take_along_axis(table, places[..., None], axis=-1)[..., 0]


def _begin(problem: Problem) -> PathProgress:
    rules, batch = problem.rules, len(problem.request.limits)
    nothing = Hypotheses.none(batch, rules.beams, rules.max_length)
    return PathProgress(
        jnp.zeros(batch, jnp.int32),
        problem.model.init_state(problem.memory, rules.beams, rules.max_length),
        nothing._replace(log_probs=jnp.zeros_like(nothing.log_probs)),
        jnp.zeros((batch, rules.beams), bool),
        jnp.asarray(problem.request.limits) == 0,
    )


def _advance(
    choose: Callable[[Problem, PathProgress], Choice], problem: Problem, now: PathProgress
) -> PathProgress:
    (tokens, log_probs, state), so_far = choose(problem, now), now.result
    result = so_far._replace(
        tokens=append(so_far.tokens, tokens.astype(jnp.int32), now.step),
        lengths=so_far.lengths + now.live,
        log_probs=so_far.log_probs + jnp.where(now.live, log_probs, 0),
    )
    step, ended = now.step + ~now.done, now.ended | (tokens == problem.specials.end) | ~is_possible(log_probs)
    return PathProgress(
        step, state, result, ended, now.done | ended.all(1) | (step >= problem.request.limits)
    )


def _outputs(problem: Problem, last: PathProgress) -> Hypotheses:
    found = last.result
    return found._replace(scores=normalised(problem, found.log_probs, found.lengths)).only(found.lengths > 0)


GREEDY = Strategy(_begin, partial(_advance, _likeliest), _outputs)
SAMPLING = Strategy(_begin, partial(_advance, _drawn), _outputs)
