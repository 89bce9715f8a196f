"""Diverse beam search (Vijayakumar et al. 2018): groups choose in turn, each avoiding the earlier ones."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from s2sjax.interface import IMPOSSIBLE, TopK, take_beams
from s2sjax.search.expansion import Beams
from s2sjax.search.problem import Problem, Step, append, is_possible


def choose_in_groups(
    problem: Problem, beams: Beams, best: TopK, step: Step, had_ended: Bool[Array, "batch beam"]
) -> tuple[Beams, Int[Array, "batch beam"]]:
    """Picks each group's next beams from its own extensions, and returns them with their parents.

    A token costs lambda for each beam of an earlier group that has just taken it, which is Hamming diversity.
    As in the paper, that cost steers this step's choice, and is no part of a log-probability.
    """
    (batch, width, each), groups, options = best.tokens.shape, problem.rules.groups, problem.options
    size = width // groups
    totals = jnp.maximum(beams.log_probs[..., None] + best.log_probs, IMPOSSIBLE)
    written = jnp.where(had_ended[..., None] | ~is_possible(totals), -1, best.tokens)

    def choose(
        taken: Int[Array, "batch beam"], group: tuple[Array, ...]
    ) -> tuple[Array, tuple[Array, Array]]:
        first, totals, written = group
        repeats = ((written[..., None] == taken[:, None]) & (taken[:, None] >= 0)).sum(-1)
        keys, places = jax.lax.top_k(totals - options.diversity_penalty[:, None] * repeats, size)
        near = keys >= keys[:, :1] - options.beam_threshold[:, None]
        totals, written = take_beams((totals, written), places)
        taken = jax.lax.dynamic_update_slice_in_dim(taken, jnp.where(near, written, -1), first, axis=1)
        return taken, (jnp.where(near, totals, IMPOSSIBLE), first * each + places)

    by_group = (table.reshape(batch, groups, -1).swapaxes(0, 1) for table in (totals, written))
    nothing = jnp.full_like(written[..., 0], -1)
    _, chosen = jax.lax.scan(choose, nothing, (jnp.arange(0, width, size), *by_group))
    totals, places = (table.swapaxes(0, 1).reshape(batch, width) for table in chosen)
    kept, new = take_beams(beams, places // each), take_beams(best.tokens.reshape(batch, -1), places)
    return kept._replace(tokens=append(kept.tokens, new, step), log_probs=totals), places // each
