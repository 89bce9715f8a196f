"""Exact temperature, top-k and top-p sampling that never sorts the vocabulary.

A token is in the nucleus (Holtzman et al. 2020) if the tokens ahead of it hold less than p of the
mass. That takes one pass to check, so we draw and check. A miss rules out the token drawn and all
behind it, about half of what was left outside the nucleus, so few rounds are needed. Each round
draws from a superset of the nucleus in proportion to probability, so the result is exact.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from s2sjax.search import topk

_BLOCK = 128

Blocks = Float[Array, "row blocks size"]


class _Round(NamedTuple):
    number: Int[Array, ""]
    token: Int[Array, " row"]  # the latest draw
    ahead: Float[Array, "row blocks"]  # the mass of the tokens ahead of it, in each block
    accepted: Bool[Array, " row"]


def draw(
    keys: Key[Array, " row"],
    logits: Float[Array, "row vocab"],
    temperature: float,
    top_k: int | None,
    top_p: float,
) -> Int[Array, " row"]:
    """Temperature first, then top-k, then top-p of what is left. Of equal tokens, the lower id is ahead."""
    if top_k is not None and top_k < logits.shape[-1]:
        logits, tokens = topk.top_k(logits, top_k)
        return tokens[jnp.arange(len(tokens)), draw(keys, logits, temperature, None, top_p)]

    weights = jnp.exp((logits - logits.max(-1, keepdims=True)) / temperature)
    blocks = topk.in_blocks(weights, _BLOCK, 0)
    ids, rows = jnp.arange(blocks[0].size).reshape(blocks.shape[1:]), jnp.arange(len(blocks))
    masses = blocks.sum(-1)

    def only_ahead(token: Int[Array, " row"], weights: Blocks, ids: Array) -> Blocks:
        # The token -1 stands behind all others.
        own = jnp.where(token < 0, 0, blocks[rows, token // _BLOCK, token % _BLOCK])[:, None, None]
        return jnp.where((weights > own) | ((weights == own) & (ids < token[:, None, None])), weights, 0)

    def draw_ahead(last: _Round) -> Int[Array, " row"]:
        """Picks a block, then a token in it, which spares a running sum over the vocabulary."""
        u = jax.vmap(lambda key: jax.random.uniform(jax.random.fold_in(key, last.number), (2,)))(keys)
        block = _invert(last.ahead, u[:, 0])
        inside = only_ahead(last.token, blocks[rows, block][:, None], ids[block][:, None])[:, 0]
        return block * _BLOCK + _invert(inside, u[:, 1])

    def try_again(last: _Round) -> _Round:
        token = jnp.where(last.accepted, last.token, draw_ahead(last))
        ahead = only_ahead(token, blocks, ids).sum(-1)
        # Written so that a NaN from a broken model ends the loop too.
        outside = ahead.sum(-1) >= jnp.maximum(top_p * masses.sum(-1), 1e-30)
        return _Round(last.number + 1, token, ahead, ~outside)

    start = _Round(jnp.int32(0), jnp.full(len(blocks), -1), masses, jnp.zeros(len(blocks), bool))
    if top_p == 1:
        return draw_ahead(start)
    return jax.lax.while_loop(lambda last: ~last.accepted.all(), try_again, start).token


def _invert(weights: Float[Array, "row choice"], u: Float[Array, " row"]) -> Int[Array, " row"]:
    """The choice in whose share of the running sum u falls. Rounding never picks one of no weight."""
    running = weights.cumsum(-1)
    begun = (running - weights <= u[:, None] * running[:, -1:]) & (weights > 0)
    return jnp.where(begun, jnp.arange(weights.shape[-1]), 0).max(-1)
