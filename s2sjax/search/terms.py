"""Terms that an output must hold: dynamic beam allocation (Post and Vilar 2018).

Hypotheses fall into banks by how many of the terms' tokens they still lack, and the banks share the one
beam. So the model does the same work at each step however many terms there are.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import IMPOSSIBLE, TopK, take_beams
from s2sjax.search.problem import Problem, Step, Terms, is_possible

_PROPOSALS = 8  # how many terms a hypothesis may take up at one step: the earliest that it lacks
# These three are log-probabilities.
_TOKEN_LACKING = 3.0  # what a hypothesis is expected to pay for each token that it lacks
_RIVAL_AHEAD = 2.0  # its handicap for each likelier one in its own bank
_GRACE = 2.0  # how far it may fall behind one that would have ended


class Met(NamedTuple):
    """How far each hypothesis has come. All partial matches are followed, so overlaps need no unwinding."""

    matched: Bool[Array, "batch beam slot"]  # whether it ends with the slot's term, as far as that slot
    owed: Int[Array, "batch beam slot"]  # how many more times the slot's term must appear
    # The log-probability of the likeliest hypothesis that would have ended, in each bank or a better one.
    # A sentence's beams all hold the same.
    endings: Float[Array, "batch beam slot"]

    @staticmethod
    def nothing(terms: Terms, beams: int) -> "Met":
        owed = jnp.repeat(terms.times[:, None], beams, axis=1)
        return Met(jnp.zeros(owed.shape, bool), owed, jnp.full(owed.shape, IMPOSSIBLE, jnp.float32))


def _for_each_beam(function: Callable[..., Any], terms: Terms, *arguments: Any) -> Any:
    return jax.vmap(lambda own, *rest: jax.vmap(partial(function, own))(*rest))(terms, *arguments)


def _is_next(terms: Terms, met: Met) -> Bool[Array, " slot"]:
    return (terms.places == 0) | jnp.roll(met.matched, 1)


def _after(terms: Terms, met: Met, token: Int[Array, ""], joins: Bool[Array, ""]) -> Met:
    """Advances a hypothesis by a token. A term counts at its end, unless the next token `joins` its word."""
    is_next = _is_next(terms, met)
    completed = is_next[terms.lasts] & (terms.tokens[terms.lasts] == token)
    spoilt = met.matched[terms.lasts] & joins & (terms.times > 0)
    return met._replace(matched=is_next & (terms.tokens == token), owed=met.owed - completed + spoilt)


def _bank(terms: Terms, met: Met) -> Int[Array, ""]:
    """How many tokens a hypothesis lacks: those of the terms owed, less what it has of one under way."""
    under_way = met.matched & (met.owed > 0) & (terms.lasts != jnp.arange(len(terms.lasts)))
    return jnp.maximum(met.owed, 0).sum() - jnp.where(under_way, terms.places + 1, 0).max()


def _banks_after(terms: Terms, met: Met, tokens: Array, joins: Array) -> Int[Array, " each"]:
    return jax.vmap(lambda *token: _bank(terms, _after(terms, met, *token)))(tokens, joins)


def proposals(terms: Terms, met: Met, end: int) -> Int[Array, "batch beam asked"]:
    """The tokens to try however unlikely: those that go on with a term or start one, and the end. -1 pads."""

    def propose(terms: Terms, met: Met) -> Array:
        urgency = jnp.where(_is_next(terms, met) & (met.owed > 0), terms.places, -1).astype(jnp.float32)
        urgency, slots = jax.lax.top_k(urgency, min(_PROPOSALS, len(urgency)))
        return jnp.append(jnp.where(urgency < 0, -1, terms.tokens[slots]), jnp.int32(end))

    return _for_each_beam(propose, terms, met)


def allocate(
    problem: Problem, met: Met, offers: TopK, step: Step, count: int
) -> tuple[Float[Array, "batch count"], Int[Array, "batch count"], Met]:
    """Chooses among each beam's `offers`, whose log-probabilities are those of the whole outputs.

    Returns the log-probabilities of the chosen, their places among a sentence's offers, and what they meet.
    """
    (totals, tokens), (batch, _, each), terms = offers, offers.tokens.shape, problem.request.terms
    assert terms is not None
    # A copied word is past the vocabulary, and joins nothing.
    joins = jnp.asarray(problem.rules.joining).at[tokens].get(mode="fill", fill_value=False)
    banks, is_end = _for_each_beam(_banks_after, terms, met, tokens, joins), problem.ends(tokens)
    met = _with_endings(met, jnp.where(is_end[..., 0], totals[..., 0], IMPOSSIBLE), banks[..., 0])

    same = (tokens[..., None] == tokens[..., None, :]) & is_possible(totals)[..., None, :]
    repeated = (same & jnp.tri(each, k=-1, dtype=bool)).any(-1)
    ends = is_end | (step + 1 >= problem.request.limits)[:, None, None]
    totals = jnp.where(repeated | (ends & (banks > 0)), IMPOSSIBLE, totals)

    # A model that may not end rambles, cheaply enough for a length penalty to prefer it. So once a
    # hypothesis would have ended, a full beam keeps no worse one unless that is writing a term.
    full = (is_possible(totals) & ~ends).sum((1, 2)) > problem.rules.beams
    idle = ~ends & (banks >= _for_each_beam(_bank, terms, met)[..., None])
    late = totals < jnp.take_along_axis(met.endings, banks, -1, mode="clip") - _GRACE
    totals = jnp.where((full & terms.times.any(1))[:, None, None] & idle & late, IMPOSSIBLE, totals)

    totals, banks, tokens, joins = (table.reshape(batch, -1) for table in (totals, banks, tokens, joins))
    totals, places = _share_out(totals, banks, problem.options.beam_threshold[:, None], count)
    met = _for_each_beam(_after, terms, take_beams(met, places // each), *take_beams((tokens, joins), places))
    return totals, places, met


def _with_endings(met: Met, log_probs: Float[Array, "batch beam"], banks: Int[Array, "batch beam"]) -> Met:
    counts = banks[..., None] <= jnp.arange(met.endings.shape[-1])
    best = jnp.where(counts, log_probs[..., None], IMPOSSIBLE).max(1, keepdims=True)
    return met._replace(endings=jnp.maximum(met.endings, best))


def _share_out(totals: Array, banks: Array, threshold: Array, count: int) -> tuple[Array, Array]:
    """Shares the beam among the banks, and returns the chosen log-probabilities and their places.

    The paper gives the banks equal shares, which takes a beam as wide as the terms are long. Here the
    leader of the best bank has a place, so that some output meets the terms, and the rest compete.
    """
    order = jnp.broadcast_to(jnp.arange(totals.shape[1]), totals.shape)
    banks = jnp.where(is_possible(totals), banks, 2**20)
    banks, costs, places = jax.lax.sort((banks, -totals, order), num_keys=2)
    leaders = jax.lax.cummax(jnp.where(banks != jnp.roll(banks, 1, axis=1), order, 0), axis=1)
    totals = jnp.where(costs <= take_beams(costs, leaders) + threshold, -costs, IMPOSSIBLE)
    claims = jnp.where(order == 0, 0, totals - _TOKEN_LACKING * banks - _RIVAL_AHEAD * (order - leaders))
    return take_beams((totals, places), jax.lax.top_k(claims, min(count, totals.shape[1]))[1])
