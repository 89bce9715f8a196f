"""How outputs of different lengths are compared: score = log P / length penalty + coverage penalty."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from s2sjax.search.config import SearchConfig

LENGTH_PENALTIES: dict[str, Callable[[Array, float], Array]] = {
    "power": lambda length, alpha: length**alpha,
    "gnmt": lambda length, alpha: ((5 + length) / 6) ** alpha,  # Wu et al. 2016, equation 14
    "none": lambda length, alpha: jnp.ones_like(length),
}


def normalised(config: SearchConfig, log_probs: Float[Array, "..."], lengths: Int[Array, "..."]) -> Array:
    if config.beam_rule == "transformers" and config.forced_prefix:
        # There a prefix is a prompt, and no part of the output's length.
        lengths = lengths - len(config.forced_prefix) - (config.forced_first_token is not None)
    counted = jnp.maximum(lengths, 1).astype(jnp.float32)
    return log_probs / LENGTH_PENALTIES[config.length_penalty](counted, config.alpha)


def best_reachable(
    config: SearchConfig,
    log_probs: Float[Array, "..."],
    lengths: Int[Array, "..."],
    limits: Int[Array, "..."],
) -> Array:
    """No continuation scores higher: log P only falls, and every length penalty is monotonic."""
    return jnp.maximum(normalised(config, log_probs, lengths + 1), normalised(config, log_probs, limits))


def coverage_penalty(
    beta: float, coverage: Float[Array, "batch beam source"] | None, mask: Bool[Array, "batch source"]
) -> Float[Array, "batch beam"] | float:
    """Wu et al. 2016, equation 14: beta sum_i log(min(sum_j a_ij, 1)). It is never above 0."""
    if coverage is None:
        return 0.0
    return beta * jnp.where(mask[:, None], jnp.log(jnp.clip(coverage, 1e-10, 1)), 0).sum(-1)
