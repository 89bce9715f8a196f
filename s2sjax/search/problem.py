"""What goes into a search, and what comes out."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from s2sjax.interface import (
    IMPOSSIBLE,
    Accelerated,
    Memory,
    Seq2Seq,
    Specials,
    State,
    Tokens,
    TopK,
    put_rows,
    take_beams,
)
from s2sjax.search.rules import Options, Rules
from s2sjax.search.trie import Nodes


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
    indices: Int[Array, " batch"] | None = None  # among the caller's texts, for the caller's constraint


Step = Int[Array, " batch"]  # how many tokens each sentence's live outputs have


class SearchState(NamedTuple):
    """What follows a beam from step to step."""

    model: State
    nodes: Nodes | None  # in the trie of allowed outputs, before the beam's latest token


class Problem(NamedTuple):
    """All that no step of a search changes."""

    model: Seq2Seq
    memory: Memory
    request: Request
    rules: Rules
    specials: Specials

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

    @property
    def end_tokens(self) -> Int[Array, " ends"]:
        return jnp.array([self.specials.end, *self.rules.end_tokens], jnp.int32)

    def ends(self, tokens: Int[Array, "..."]) -> Bool[Array, "..."]:
        """Which of the tokens end an output."""
        return (tokens[..., None] == self.end_tokens).any(-1)

    def model_for(self, live: Bool[Array, "batch beam"]) -> Any:
        """The model, told which beams matter if it can make use of that."""
        return self.model.only(live) if isinstance(self.model, Accelerated) else self.model

    def top_k(
        self, scores: Float[Array, "batch beam vocab"], live: Bool[Array, "batch beam"], count: int
    ) -> TopK:
        """The highest scores of each live beam, and their tokens."""
        model = self.model_for(live)
        return TopK(*(model.top_k if isinstance(model, Accelerated) else jax.lax.top_k)(scores, count))

    def init_state(self) -> SearchState:
        rules, batch = self.rules, len(self.request.limits)
        roots = None if rules.allowed is None else jnp.zeros((batch, rules.beams), jnp.int32)
        return SearchState(self.model.init_state(self.memory, rules.beams, rules.max_length), roots)

    def reorder(self, state: SearchState, parents: Int[Array, "batch beam"]) -> SearchState:
        return SearchState(self.model.reorder(state.model, parents), take_beams(state.nodes, parents))

    def refill(self, state: SearchState, rows: Int[Array, " new"], fresh: SearchState) -> SearchState:
        """Starts these rows anew, in a model that is `Refillable`."""
        model: Any = self.model
        return SearchState(
            model.refill(state.model, rows, fresh.model), put_rows(state.nodes, rows, fresh.nodes)
        )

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

    def matches(self, others: "Hypotheses") -> Bool[Array, "batch beam other"]:
        """Which of the others each is. Tokens past an output's end must be 0."""
        same = (self.tokens[:, :, None] == others.tokens[:, None]).all(-1)
        return same & (self.lengths[..., None] == others.lengths[:, None])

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
    outputs: Callable[[Problem, Any], Any]  # `Hypotheses`, or a named tuple that starts as they do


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
