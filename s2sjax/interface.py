"""The model protocol. Every model implements it; the trainer and every search use nothing else.

Axis names are the same everywhere: `batch`, `beam`, `source`, `target`, `vocab`, `width`, `heads`.
"""

from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from s2sjax.noise import NO_NOISE, Noise

# Stands for log(0). Being finite, it keeps a fully masked softmax, and its gradient, free of NaN.
IMPOSSIBLE = -1e30

# Both are pytrees that only their model reads. The memory has no beam axis.
Memory: TypeAlias = Any
State: TypeAlias = Any


class Specials(NamedTuple):
    """The ids that a vocabulary reserves."""

    pad: int
    unknown: int
    start: int
    end: int


class Tokens(NamedTuple):
    """Rows of token ids, padded on the right.

    Args:
        ids: `[batch, length]`. For a copying model, `vocab_size + i` is a source's i-th unknown word.
        segments: `[batch, length]`. It is 0 on padding, and numbers the sentences of a row from 1. Only
            packed training batches hold more than one.
    """

    ids: Int[Array, "batch length"]
    segments: Int[Array, "batch length"]

    @property
    def mask(self) -> Bool[Array, "batch length"]:
        """True on tokens, and false on padding."""
        return self.segments > 0

    @property
    def positions(self) -> Int[Array, "batch length"]:
        """Each token's place in its own sentence."""
        places = jnp.arange(self.ids.shape[1])
        opens = self.segments != jnp.roll(self.segments, 1, axis=1)
        return places - jax.lax.cummax(jnp.where(opens, places, 0), axis=1)

    def shifted(self, start: int) -> "Tokens":
        """The decoder's inputs for these targets: each sentence one place later, after `start`.

        Args:
            start: The token that opens each sentence.
        """
        return Tokens(jnp.where(self.positions == 0, start, jnp.roll(self.ids, 1, axis=1)), self.segments)


class Prediction(NamedTuple):
    """A model's view of the next token. `query` is `target` when teacher-forced, `beam` in a step.

    Args:
        logits: `[batch, query, vocab]`, which need not be normalised.
        attention: `[batch, query, source]`, if the model has any to show or to be steered by.
        copy: `[batch, query]`: in a copying model, the probability of copying.
    """

    logits: Float[Array, "batch query vocab"]
    attention: Float[Array, "batch query source"] | None = None
    copy: Float[Array, "batch query"] | None = None


class Seq2Seq(Protocol):
    """A sequence-to-sequence model: an immutable pytree with pure methods.

    An `nnx.Module` is one, and its weights are its `nnx.Param`s. In any other pytree they are the arrays of
    floats. A model need not inherit from this class, and `check_model` tests it.
    """

    @property
    def vocab_size(self) -> int:
        """The number of tokens. A copying model scores `source` more ids than this."""

    def encode(self, source: Tokens, noise: Noise = NO_NOISE) -> Memory:
        """Does all the work that no target token can change, and returns it as any pytree: the memory.

        Args:
            source: A sentence in each row.
            noise: The randomness of training. Decoding does not pass it, so it needs a default.
        """

    def teacher_force(self, memory: Memory, inputs: Tokens, noise: Noise = NO_NOISE) -> Prediction:
        """Predicts the token after each of `inputs`, all at once.

        Args:
            memory: What `encode` returned.
            inputs: The start token, and then all of the target but its last token.
            noise: The randomness of training. Decoding does not pass it, so it needs a default.
        """

    def init_state(self, memory: Memory, beams: int, max_length: int) -> State:
        """The state of empty outputs, as any pytree. `step` and `reorder` must keep its shapes and types.

        Args:
            memory: What `encode` returned.
            beams: How many outputs each sentence has under way.
            max_length: The most steps that will be taken.
        """

    def step(
        self, memory: Memory, state: State, tokens: Int[Array, "batch beam"]
    ) -> tuple[Prediction, State]:
        """Appends one token to each beam. Returns the `Prediction` of the next, and the new state.

        Args:
            memory: What `encode` returned.
            state: From `init_state`, `step` or `reorder`.
            tokens: `[batch, beam]`.
        """

    def reorder(self, state: State, parents: Int[Array, "batch beam"]) -> State:
        """The state in which beam k continues what was beam `parents[:, k]`.

        Args:
            state: From `step`.
            parents: `[batch, beam]`. A beam may have several children, or none.
        """


class Factors(NamedTuple):
    """A teacher-forced prediction whose logits, features . table, have not been multiplied out."""

    features: Float[Array, "batch target width"]
    table: Float[Array, "vocab width"]
    attention: Float[Array, "batch target source"] | None


@runtime_checkable
class Factorable(Protocol):
    """What a model may offer besides, to be trained faster."""

    def factors(self, memory: Memory, inputs: Tokens, noise: Noise) -> Factors | None:
        """As `teacher_force`. None if the logits are more than one product."""


@runtime_checkable
class Refillable(Protocol):
    """What a model may offer besides, so that new sentences can take the rows of finished ones in a search.

    Every leaf of its memory and its state has the batch as its first axis, and zeros can pad a memory to
    that of longer sources.
    """

    def refill(self, state: State, rows: Int[Array, " new"], fresh: State) -> State:
        """Starts these rows anew, from the result of `init_state`. A row past the batch's end is ignored."""

    def resize(self, state: State, rows: Int[Array, " batch"], empty: State) -> State:
        """Moves these rows into the shapes of `empty`, a result of `init_state` that has room for them."""


def can_refill(model: Any) -> bool:
    """Whether a model is `Refillable`, as an ensemble is only if all its members are."""
    return all(isinstance(member, Refillable) for member in (model, *getattr(model, "members", ())))


class TopK(NamedTuple):
    """The likeliest next tokens of each beam, best first."""

    log_probs: Float[Array, "batch beam count"]
    tokens: Int[Array, "batch beam count"]

    def then(self, log_probs: Array, tokens: Array) -> "TopK":
        """Appends other tokens after these."""
        return TopK(jnp.append(self.log_probs, log_probs, -1), jnp.append(self.tokens, tokens, -1))


class Scan(NamedTuple):
    """Asks, in place of a beam's likeliest tokens, for the first by id that are likely enough."""

    start: Int[Array, "batch beam"]  # the least id, or -1 for a beam that wants its likeliest
    floor: Float[Array, "batch beam"]  # the log-probability that a token must pass


@runtime_checkable
class Accelerated(Protocol):
    """What a model may offer besides, to be searched faster. Each method has a plain twin in `search`."""

    def only(self, live: Bool[Array, "batch beam"]) -> Any:
        """A copy that may skip the other beams. What it gives for them is finite, and means nothing."""

    def step_top_k(
        self,
        memory: Memory,
        state: State,
        tokens: Int[Array, "batch beam"],
        count: int,
        banned: Bool[Array, " vocab"],
        forced: Int[Array, " batch"],
        barred: Int[Array, " batch"],
        asked: Int[Array, "batch beam asked"] | None = None,
        allowed: UInt32[Array, "batch beam words"] | None = None,
        scan: Scan | None = None,
    ) -> tuple[TopK, Float[Array, "batch beam source"] | None, State]:
        """`step`, the log-softmax and its top-k, with the attention.

        A sentence must write its `forced` token and may not write its `barred` one; -1 is neither. The
        tokens that are `asked` for follow the top-k, whatever their rank. A beam may write only the tokens
        whose bits are set in `allowed`, even if another is forced.
        """

    def top_k(self, log_probs: Float[Array, "batch beam vocab"], count: int) -> TopK: ...

    def draw(
        self, u: Float[Array, "batch beam"], logits: Array, temperature: Array, top_p: Array | None
    ) -> Int[Array, "batch beam"]: ...


def take_beams(tree: Any, beams: Int[Array, "batch chosen"]) -> Any:
    """Picks along the second axis of every leaf, for each sentence. A leaf without one passes through."""
    rows = jnp.arange(len(beams))[:, None]
    return jax.tree.map(lambda leaf: leaf[rows, beams] if leaf.ndim > 1 else leaf, tree)


def take_rows(tree: Any, rows: Int[Array, " batch"], base: Any) -> Any:
    """Picks rows from every leaf, and cuts them to the shapes of `base` or completes them from it."""
    return jax.tree.map(lambda leaf, own: _laid_over(jnp.asarray(leaf)[rows], own), tree, base)


def put_rows(tree: Any, rows: Int[Array, " new"], new: Any) -> Any:
    """Replaces rows of every leaf, padding the new ones with zeros. A row past the end is left out."""

    def put(leaf: Array, own: Array) -> Array:
        padded = _laid_over(own, jnp.zeros((len(own), *leaf.shape[1:]), leaf.dtype))
        return jnp.asarray(leaf).at[rows].set(padded, mode="drop")

    return jax.tree.map(put, tree, new)


def _laid_over(top: Array, base: Array) -> Array:
    shared = tuple(slice(min(sizes)) for sizes in zip(top.shape, base.shape, strict=True))
    return jax.lax.dynamic_update_slice(base, top[shared], (0,) * base.ndim)


def shown(tree: Any) -> str:
    """Writes a tree's shapes for a message, such as `(float32[3, 2], 5)`."""
    leaves = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}" if hasattr(x, "dtype") else x, tree)
    return " ".join(repr(leaves).replace("'", "").split())
