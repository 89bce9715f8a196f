"""What goes into a search, and what comes out."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, UInt32

from s2sjax.interface import IMPOSSIBLE, Memory, Seq2Seq, Specials, Tokens, take_beams
from s2sjax.search.config import SearchConfig


class Request(NamedTuple):
    """A batch of sentences. Each brings its own limit and seed, so none depends on its batch mates."""

    source: Tokens
    limits: Int[Array, " batch"]  # the most tokens to write, end token included; 0 for a filler row
    seeds: UInt32[Array, "batch 2"]  # for sampling


class Sentences(NamedTuple):
    """A request once encoded: the part of a search's state that no step changes."""

    memory: Memory
    request: Request


class Problem(NamedTuple):
    """What all sentences share."""

    model: Seq2Seq
    config: SearchConfig
    specials: Specials
    max_length: int
    shrink: bool  # whether to compile the step at several sizes, so as to spend no rows on idle beams


class Hypotheses(NamedTuple):
    """Finished outputs. A place that holds none has a length of 0 and an impossible score."""

    tokens: Int[Array, "batch beam max_length"]
    lengths: Int[Array, "batch beam"]  # with the end token, which an output cut at the limit lacks
    log_probs: Float[Array, "batch beam"]
    scores: Float[Array, "batch beam"]  # what they are ranked by

    @staticmethod
    def none(batch: int, count: int, max_length: int) -> "Hypotheses":
        tokens, impossible = (
            jnp.zeros((batch, count, max_length), jnp.int32),
            jnp.full((batch, count), IMPOSSIBLE),
        )
        return Hypotheses(
            tokens, tokens[..., 0], impossible.astype(jnp.float32), impossible.astype(jnp.float32)
        )

    def only(self, keep: Array) -> "Hypotheses":
        keep &= is_possible(self.log_probs)
        return self._replace(
            lengths=jnp.where(keep, self.lengths, 0), scores=jnp.where(keep, self.scores, IMPOSSIBLE)
        )

    def best(self, count: int) -> "Hypotheses":
        return take_beams(self, jax.lax.top_k(self.scores, count)[1])

    def admit(self, others: "Hypotheses") -> "Hypotheses":
        """The best of both, as many as there were. On a tie the older one stays ahead."""
        both = jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=1), self, others)
        return both.best(self.scores.shape[1])


def is_possible(log_probs: Array) -> Array:
    return log_probs > IMPOSSIBLE / 1e6


def append(
    tokens: Int[Array, "batch beam max_length"], new: Int[Array, "batch beam"], step: Int[Array, ""]
) -> Int[Array, "batch beam max_length"]:
    return jnp.where(jnp.arange(tokens.shape[-1]) == step, new[..., None], tokens)


def latest(
    tokens: Int[Array, "batch beam max_length"], step: Int[Array, ""], start: int
) -> Int[Array, "batch beam"]:
    """The model's input at `step`."""
    return jnp.where(step == 0, start, tokens[..., jnp.maximum(step - 1, 0)])
