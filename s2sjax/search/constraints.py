"""Which tokens may come next, and at what cost. Every strategy gets its log-probabilities here."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import IMPOSSIBLE
from s2sjax.search.problem import Problem, is_possible

Scores = Float[Array, "batch beam vocab"]
History = Int[Array, "batch beam max_length"]
Step = Int[Array, ""]


class Table(NamedTuple):
    """The log-probability of each next token is `scores - offset`.

    Ranking a beam's tokens needs only the scores, so a search subtracts for the few that it keeps.
    """

    scores: Scores
    offset: Float[Array, "batch beam 1"]

    @staticmethod
    def of(log_probs: Scores) -> "Table":
        return Table(log_probs, jnp.zeros_like(log_probs[..., :1]))

    @property
    def log_probs(self) -> Scores:
        return self.scores - self.offset


def next_log_probs(
    problem: Problem, logits: Scores, history: History, step: Step, limits: Int[Array, " batch"]
) -> Table:
    """The model's log-probabilities, with what is ruled out set to impossible."""
    config, seen = problem.config, _seen(problem, history)
    # As in transformers: a search that follows one path penalises logits, one that compares paths log P.
    penalise_logits = config.strategy in ("greedy", "sample")
    if penalise_logits:
        logits = _penalise_repeats(logits, seen, step, config.repetition_penalty)
    unconstrained = table = Table(logits, jax.nn.logsumexp(logits, -1, keepdims=True))
    if not penalise_logits and config.repetition_penalty != 1:
        table = Table.of(_penalise_repeats(table.log_probs, seen, step, config.repetition_penalty))

    table = table._replace(scores=_rule_out(problem, table.scores, seen, step))
    if config.renormalize:
        total = jax.nn.logsumexp(table.scores, -1, keepdims=True)
        table = table._replace(offset=jnp.where(is_possible(total), total, 0))

    forced = _forced_token(problem, step, limits)
    if forced is None:
        return table
    cost = 0.0 if config.beam_rule == "transformers" else unconstrained.log_probs
    forced, vocab = forced[:, None, None], jnp.arange(logits.shape[-1])
    return Table.of(jnp.where(forced < 0, table.log_probs, jnp.where(vocab == forced, cost, IMPOSSIBLE)))


def _rule_out(problem: Problem, scores: Scores, seen: History, step: Step) -> Scores:
    config, vocab = problem.config, np.arange(scores.shape[-1])
    if config.no_repeat_ngram:
        scores = _set(scores, seen, _repeating_ngrams(seen, step, config.no_repeat_ngram), IMPOSSIBLE)
    if config.banned_tokens:
        scores = jnp.where(np.isin(vocab, config.banned_tokens), IMPOSSIBLE, scores)
    if config.min_length:
        scores = jnp.where((step < config.min_length) & (vocab == problem.specials.end), IMPOSSIBLE, scores)
    return scores


def _forced_token(problem: Problem, step: Step, limits: Int[Array, " batch"]) -> Int[Array, " batch"] | None:
    """-1 where the choice is free."""
    config = problem.config
    first = () if config.forced_first_token is None else (config.forced_first_token,)
    opening = first + config.forced_prefix
    if not opening and config.forced_last_token is None:
        return None
    forced = jnp.full_like(limits, jnp.array([*opening, -1])[jnp.minimum(step, len(opening))])
    if config.forced_last_token is not None:
        forced = jnp.where(step + 1 == limits, config.forced_last_token, forced)
    return forced


def _seen(problem: Problem, history: History) -> History:
    """The decoder's inputs so far. As in transformers, the start token is among them."""
    return jnp.roll(history, 1, axis=-1).at[..., 0].set(problem.specials.start)


def _penalise_repeats(table: Scores, seen: History, step: Step, penalty: float) -> Scores:
    """Keskar et al. 2019, section 4.1, for every token written so far."""
    if penalty == 1:
        return table
    old = jnp.take_along_axis(table, seen, axis=-1)
    written = jnp.arange(seen.shape[-1]) <= step
    return _set(table, seen, written, jnp.where(old < 0, old * penalty, old / penalty))


def _repeating_ngrams(seen: History, step: Step, n: int) -> Bool[Array, "..."]:
    """Marks each earlier token that followed the same n - 1 tokens as the next one will."""
    places = jnp.arange(seen.shape[-1])
    matches = (places >= n - 1) & (places <= step)
    for back in range(1, min(n, seen.shape[-1])):
        matches &= jnp.roll(seen, back, axis=-1) == seen[..., step + 1 - back, None]
    return matches


def _set(table: Scores, tokens: History, where: Bool[Array, "..."], values: Array | float) -> Scores:
    batch, beams, vocab = table.shape
    index = (jnp.arange(batch)[:, None, None], jnp.arange(beams)[:, None], jnp.where(where, tokens, vocab))
    return table.at[index].set(values, mode="drop")
