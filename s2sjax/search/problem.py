"""What goes into a search, and what comes out."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from s2sjax.interface import IMPOSSIBLE, Accelerated, Memory, Seq2Seq, Specials, Tokens, take_beams
from s2sjax.search.rules import Options, Rules


class Terms(NamedTuple):
    """Each sentence's terms, end to end, with a slot for each token."""

    tokens: Int[Array, "batch slot"]  # -1 in an empty slot
    places: Int[Array, "batch slot"]  # in its term, from 0
    lasts: Int[Array, "batch slot"]  # the last slot of its term
    times: Int[Array, "batch slot"]  # how often its term must appear

    @staticmethod
    def of(sentences: Sequence[Sequence[tuple[int, ...]]], rows: int, slots: int) -> "Terms":
        terms = Terms(*(np.full((rows, slots), empty, np.int32) for empty in (-1, 0, 0, 0)))  # type: ignore[arg-type]
        for row, wanted in enumerate(sentences):
            end = 0
            for term, times in Counter(wanted).items():
                start, end = end, end + len(term)
                for field, value in zip(terms, (term, range(len(term)), end - 1, times), strict=True):
                    field[row, start:end] = value
        return terms


class Request(NamedTuple):
    """A batch of sentences. Each has its own limit, seed and options, so none depends on the others."""

    source: Tokens
    limits: Int[Array, " batch"]  # the most tokens to write, end token included; 0 for a filler row
    seeds: UInt32[Array, "batch 2"]  # for sampling
    terms: Terms | None = None  # that each output must hold, in a beam search
    options: Options | None = None  # in place of those of the rules


Step = Int[Array, " batch"]  # how many tokens each sentence's live outputs have


# The caller's own constraint: from log-probabilities, the outputs so far and their length, to new ones.
Process = Callable[
    [Float[Array, "rows vocab"], Int[Array, "rows max_length"], Int[Array, ""]], Float[Array, "rows vocab"]
]


class Problem(NamedTuple):
    """All that no step of a search changes."""

    model: Seq2Seq
    memory: Memory
    request: Request
    rules: Rules
    specials: Specials
    process: Process | None = None

    @staticmethod
    def encoded(model: Seq2Seq, request: Request, rules: Rules, specials: Specials) -> "Problem":
        return Problem(model, model.encode(request.source), request, rules, specials)

    @property
    def options(self) -> Options:
        """Each sentence's options."""
        if self.request.options is not None:
            return self.request.options
        batch = len(self.request.limits)
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (batch, *jnp.shape(x))), self.rules.options)

    def model_for(self, live: Bool[Array, "batch beam"]) -> Any:
        """The model, told which beams matter if it can make use of that."""
        return self.model.only(live) if isinstance(self.model, Accelerated) else self.model

    def loop(self, going_on: Callable[[Any], Array], advance: Callable[[Any], Any], start: Any) -> Any:
        """The search's one loop."""
        # Under `shard_map`, what will differ between devices must depend on their data from the start.
        own = self.request.limits[0] >= 0
        return jax.lax.while_loop(going_on, advance, jax.tree.map(lambda x: jnp.where(own, x, x), start))


class Hypotheses(NamedTuple):
    """Finished outputs. A place that holds none has a length of 0 and an impossible score.

    Attributes:
        tokens: `[batch, outputs, max_length]`.
        lengths: `[batch, outputs]`. They count the end token, which an output cut at the limit lacks.
        log_probs: `[batch, outputs]`.
        scores: `[batch, outputs]`. What they are ranked by.
    """

    tokens: Int[Array, "batch beam max_length"]
    lengths: Int[Array, "batch beam"]
    log_probs: Float[Array, "batch beam"]
    scores: Float[Array, "batch beam"]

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


class Strategy(NamedTuple):
    """A search in three parts. Its progress is a named tuple with a `step`, a `state` and a `done`.

    Every leaf of the progress, but for the model's state, has the batch as its first axis.
    """

    begin: Callable[[Problem], Any]
    advance: Callable[[Problem, Any], Any]  # one step, which leaves a sentence that is done as it is
    outputs: Callable[[Problem, Any], Hypotheses]


def is_possible(log_probs: Array) -> Array:
    return log_probs > IMPOSSIBLE / 1e6


def append(
    tokens: Int[Array, "batch beam max_length"], new: Int[Array, "batch beam"], step: Step
) -> Int[Array, "batch beam max_length"]:
    return jnp.where(jnp.arange(tokens.shape[-1]) == step[:, None, None], new[..., None], tokens)


def token_at(tokens: Int[Array, "batch beam max_length"], step: Step) -> Int[Array, "batch beam"]:
    return jnp.take_along_axis(tokens, step[:, None, None], axis=-1, mode="clip")[..., 0]


def latest(tokens: Int[Array, "batch beam max_length"], step: Step, start: int) -> Int[Array, "batch beam"]:
    """The model's input at `step`."""
    return jnp.where(step[:, None] == 0, start, token_at(tokens, jnp.maximum(step - 1, 0)))
