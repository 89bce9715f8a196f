"""The distribution that a token is drawn from: epsilon and top-k, then the temperature, then top-p.

None of them changes an output's score.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from s2sjax.interface import IMPOSSIBLE
from s2sjax.search.constraints import History, Live, next_log_probs, next_top_k
from s2sjax.search.problem import Problem, SearchState, Step, is_possible


def candidates(
    problem: Problem, history: History, state: SearchState, step: Step, live: Live
) -> tuple[Float[Array, "batch beam count"], Int[Array, "batch beam count"] | None, SearchState]:
    """Runs the model one step, and gives the log-probabilities that epsilon and top-k leave.

    Their tokens come with them, or None if they are the whole vocabulary's.
    """
    options, count = problem.options, problem.rules.top_k_bound
    if count is None:
        (log_probs, _, state), tokens = next_log_probs(problem, history, state, step, live), None
    else:
        (log_probs, tokens), _, state = next_top_k(problem, history, state, step, live, count)
    if options.top_k is not None:
        in_top = jnp.arange(log_probs.shape[-1]) < options.top_k[:, None, None]
        log_probs = jnp.where(in_top, log_probs, IMPOSSIBLE)
    if options.epsilon is not None:  # Hewitt et al. 2022. The likeliest token stays in any case.
        least = jnp.minimum(jnp.log(options.epsilon)[:, None, None], log_probs.max(-1, keepdims=True))
        log_probs = jnp.where(log_probs >= least, log_probs, IMPOSSIBLE)
    return log_probs, tokens, state


def weighed(
    logits: Float[Array, "... vocab"], temperature: Array, top_p: Array | None
) -> tuple[Float[Array, "... vocab"], Int[Array, "... vocab"]]:
    """Weights in proportion to the chances of being drawn, and their tokens, which top-p sorts."""
    tokens = jnp.broadcast_to(jnp.arange(logits.shape[-1]), logits.shape)
    if top_p is not None:
        logits, tokens = jax.lax.top_k(logits, logits.shape[-1])
    weights = jnp.where(
        is_possible(logits), jnp.exp((logits - logits.max(-1, keepdims=True)) / temperature), 0
    )
    if top_p is not None:  # the nucleus (Holtzman et al. 2020): those with less than p of the mass ahead
        inside = weights.cumsum(-1) - weights < top_p * weights.sum(-1, keepdims=True)
        weights = jnp.where(inside | (jnp.arange(logits.shape[-1]) == 0), weights, 0)
    return weights, tokens


def draw(
    u: Float[Array, "..."], logits: Float[Array, "... vocab"], temperature: Array, top_p: Array | None
) -> Int[Array, "..."]:
    """The token in whose share of the probability u falls. Of equal tokens, the lower id is ahead."""
    weights, tokens = weighed(logits, temperature, top_p)
    begun = (weights.cumsum(-1) - weights <= u[..., None] * weights.sum(-1, keepdims=True)) & (weights > 0)
    return pick(tokens, jnp.where(begun, jnp.arange(logits.shape[-1]), 0).max(-1))


def path_keys(seeds: UInt32[Array, "batch 2"], step: Step, paths: int) -> Array:
    """A PRNG key for each path at this step, which does not depend on how many paths there are."""

    def one(seed: Array, step: Array, path: Array) -> Array:
        key = jax.random.wrap_key_data(seed, impl="threefry2x32")
        # The path's low byte lies below the step, and the rest of it above.
        return jax.random.fold_in(key, path >> 8 << 28 | step << 8 | path & 255)

    return jax.vmap(jax.vmap(one, (None, None, 0)), (0, 0, None))(seeds, step, jnp.arange(paths))


def pick(table: Array, places: Int[Array, "..."]) -> Array:
    return jnp.take_along_axis(table, places[..., None], axis=-1)[..., 0]
