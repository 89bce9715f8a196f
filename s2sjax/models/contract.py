"""Checks that a model follows `Seq2Seq`, and names what is wrong if it does not."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from s2sjax.errors import UserError
from s2sjax.forks import check_not_forked
from s2sjax.interface import Prediction, Seq2Seq, Tokens, shown
from s2sjax.models.modes import for_decoding, for_training
from s2sjax.models.weights import named, named_weights, nodes_of
from s2sjax.noise import Noise
from s2sjax.settings import Settings

_METHODS = ("encode", "teacher_force", "init_state", "step", "reorder")
# All different, so that no two axes can be swapped unseen.
_BATCH, _BEAMS, _SOURCE, _TARGET = 3, 2, 7, 5

Builder = Callable[..., Seq2Seq]


class CustomModel(Settings):
    """What a `ModelConfig` tells of a built-in model, for one that the caller builds."""

    has_attention: bool
    pointer: bool = False
    source_limit: int | None = None
    target_limit: int | None = None


def custom_model(build: Builder, vocab_size: int, seed: int) -> tuple[Seq2Seq, CustomModel]:
    """Builds the caller's model, checks its shapes, and sets it up to decode."""
    if not callable(build) or (hasattr(build, "teacher_force") and not isinstance(build, type)):
        raise UserError(
            "model= takes a function or a class that builds the model: build(vocab_size, rngs=rngs)"
        )
    try:
        model = build(vocab_size, rngs=nnx.Rngs(seed))
    except TypeError as error:
        raise UserError(f"model= is called as build(vocab_size, rngs=rngs), which raised: {error}") from error
    prediction, title = check_shapes(model), _title(model)
    if model.vocab_size != vocab_size:
        raise UserError(
            f"{title}.vocab_size is {model.vocab_size}, and the tokenizer has {vocab_size} tokens"
        )
    if prediction.logits.shape[-1] != vocab_size:
        raise UserError(f"{title} scores ids beyond the vocabulary, and only built-in models can copy")
    return for_decoding(model), CustomModel(has_attention=prediction.attention is not None)


def check_model(model: Seq2Seq, *, packed: bool = False, tolerance: float = 1e-3) -> None:
    """Runs the contract suite of `Seq2Seq` on a model, and raises a `UserError` for its first fault.

    It checks the shapes of all five methods; that `step` and `reorder` give each beam the logits
    that `teacher_force` gives its history; and that padding and the other rows of a batch change nothing.

    Args:
        model: The model. Small and random weights serve, unless they are zero.
        packed: Also check that sentences which share a row do not see each other, as `train.pack` needs.
        tolerance: How far two ways to the same logit may differ, as a share of the largest logit.
    """
    check_not_forked()
    check_shapes(model)
    model = for_decoding(model)
    with jax.default_matmul_precision("highest"):
        _check_steps(model, tolerance)
        _check_padding(model, tolerance)
    if packed:
        check_packing(model, tolerance)


def check_shapes(model: Seq2Seq) -> Prediction:
    """Runs the checks that compile nothing, and returns the shapes of a teacher-forced prediction."""
    _check_parts(model)
    title, source, target = _title(model), _sentences(model, _SOURCE), _sentences(model, _TARGET)
    beams = np.zeros((_BATCH, _BEAMS), np.int32)

    def trace(model: Seq2Seq) -> Prediction:
        memory = _call(model, "encode", source)
        whole = _call(model, "teacher_force", memory, target)
        _check_prediction(model, "teacher_force", whole, _TARGET, "target")
        first = _call(model, "init_state", memory, _BEAMS, _TARGET)
        stepped = _call(model, "step", memory, first, jnp.asarray(beams))
        if isinstance(stepped, Prediction) or not isinstance(stepped, tuple) or len(stepped) != 2:
            raise UserError(f"{title}.step returned {shown(stepped)}, and should return (Prediction, state)")
        _check_prediction(model, "step", stepped[0], _BEAMS, "beam")
        reordered = _call(model, "reorder", first, jnp.asarray(beams))
        for method, state in (("step", stepped[1]), ("reorder", reordered)):
            if shown(state) != shown(first):
                raise UserError(
                    f"{title}.{method} returned the state {shown(state)}, and should keep the shapes "
                    f"and types that init_state gave it: {shown(first)}"
                )
        _check_training(model, source, target)
        return whole

    return jax.eval_shape(trace, for_decoding(model))


def check_packing(model: Seq2Seq, tolerance: float = 1e-2) -> None:
    source, target = _sentences(model, _SOURCE), _sentences(model, _TARGET)

    def one_row(rows: Tokens) -> Tokens:
        segments = rows.segments * np.arange(1, _BATCH + 1)[:, None]
        return Tokens(rows.ids[rows.mask][None], segments[rows.mask][None])

    apart = _logits(model, source, target)[target.mask]
    fault = "encode or teacher_force lets sentences in one row see each other, so train.pack cannot be used"
    _compare(model, _logits(model, one_row(source), one_row(target))[0], apart, tolerance, fault)


def _check_parts(model: Any) -> None:
    title = _title(model)
    if missing := [name for name in ("vocab_size", *_METHODS) if not hasattr(model, name)]:
        raise UserError(f"{title} is no Seq2Seq model: it has no {', '.join(missing)}")
    if not named_weights(model):
        raise UserError(f"{title} shows JAX no weights; make it an nnx.Module, or another pytree of arrays")
    for name, leaf in named(model).items():
        if not hasattr(leaf, "shape"):
            raise UserError(f"{title}.{name} is a leaf of the pytree but no array; make it a static field")
    seen: dict[int, str] = {}
    for name, node in nodes_of(model, nnx.Param).items():
        if (first := seen.setdefault(id(node), name)) != name:
            raise UserError(
                f"{title} holds one weight as {first} and as {name}, which would drift apart; hold it once"
            )


def _check_prediction(model: Seq2Seq, method: str, prediction: Any, queries: int, axis: str) -> None:
    said = f"{_title(model)}.{method} returned"
    if not isinstance(prediction, Prediction):
        raise UserError(f"{said} {shown(prediction)}, where there should be an s2sjax.Prediction(logits)")
    logits, attention = jnp.shape(prediction.logits), prediction.attention
    rows = (_BATCH, queries)
    if logits not in [(*rows, model.vocab_size + copied) for copied in (0, _SOURCE)]:
        raise UserError(
            f"{said} logits of shape {logits}; [batch, {axis}, vocab] is {(*rows, model.vocab_size)}"
        )
    if attention is not None and attention.shape != (*rows, _SOURCE):
        raise UserError(
            f"{said} attention of shape {attention.shape}; [batch, {axis}, source] is {(*rows, _SOURCE)}"
        )


def _check_training(model: Seq2Seq, source: Tokens, target: Tokens) -> None:
    """Checks that a training pass mutates nothing, since a step carries only the weights to the next."""
    noise = Noise(jnp.zeros(_BATCH, jnp.uint32))
    model = for_training(model, named_weights(model), noise, dtype=jnp.float32)
    before = named(model)
    _call(model, "teacher_force", _call(model, "encode", source, noise), target, noise)
    keys = tuple(f"{name}." for name in nodes_of(model, nnx.RngState))
    for name, leaf in named(model).items():
        if leaf is not before.get(name) and not name.startswith(keys):
            raise UserError(
                f"{_title(model)} changes {name.removesuffix('.value')} as it runs, which training loses; "
                "a model's methods must be pure (for BatchNorm, use LayerNorm)"
            )


def _check_steps(model: Seq2Seq, tolerance: float) -> None:
    random, shape, rows = np.random.default_rng(0), (_TARGET, _BATCH, _BEAMS), np.arange(_BATCH)
    source, tokens = _sentences(model, _SOURCE), random.integers(model.vocab_size, size=shape)
    faults = {
        "step and teacher_force disagree on the same tokens": np.broadcast_to(np.arange(_BEAMS), shape),
        "reorder does not give each beam its parent's state": random.integers(_BEAMS, size=shape),
    }
    for (fault, parents), last in itertools.product(faults.items(), range(_BEAMS)):
        beams = [np.full(_BATCH, last)]
        for step in range(_TARGET - 1, 0, -1):
            beams.insert(0, parents[step, rows, beams[0]])
        history = (np.arange(_TARGET), rows[:, None], np.array(beams).T)
        whole = _logits(model, source, Tokens(jnp.asarray(tokens[history]), jnp.ones((_BATCH, _TARGET), int)))
        stepped = np.asarray(_stepped(model, source, tokens, parents))[history]
        _compare(model, stepped[..., : model.vocab_size], whole, tolerance, fault)


def _check_padding(model: Seq2Seq, tolerance: float) -> None:
    source, target = _sentences(model, _SOURCE), _sentences(model, _TARGET)
    last = (Tokens(*(part[-1:, : rows.mask[-1].sum()] for part in rows)) for rows in (source, target))
    together = _logits(model, source, target)[-1, target.mask[-1]]
    fault = (
        "encode or teacher_force gives a sentence other logits when it is padded and in a batch; use the mask"
    )
    _compare(model, _logits(model, *last)[0], together, tolerance, fault)


@jax.jit
def _stepped(model: Seq2Seq, source: Tokens, tokens: jax.Array, parents: jax.Array) -> jax.Array:
    memory = model.encode(source)

    def advance(state: Any, inputs: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
        prediction, state = model.step(memory, model.reorder(state, inputs[1]), inputs[0])
        return state, prediction.logits

    return jax.lax.scan(advance, model.init_state(memory, _BEAMS, _TARGET), (tokens, parents))[1]


@jax.jit
def _teacher_forced(model: Seq2Seq, source: Tokens, inputs: Tokens) -> jax.Array:
    return model.teacher_force(model.encode(source), inputs).logits[..., : model.vocab_size]


def _logits(model: Seq2Seq, source: Tokens, inputs: Tokens) -> np.ndarray:
    return np.asarray(_teacher_forced(model, source, inputs), np.float32)


def _compare(model: Seq2Seq, found: np.ndarray, expected: np.ndarray, tolerance: float, fault: str) -> None:
    if not np.isfinite(expected).all():
        raise UserError(f"{_title(model)}.teacher_force gives logits that are not finite")
    if not (gap := np.abs(found - expected).max()) <= tolerance * np.abs(expected).max():
        raise UserError(f"{_title(model)}.{fault} (logits differ by {gap:.2g})")


def _sentences(model: Seq2Seq, length: int) -> Any:
    """Makes a batch of random sentences, each one token shorter than the one before."""
    mask = np.arange(length) < length - np.arange(_BATCH)[:, None]
    ids = np.random.default_rng(length).integers(model.vocab_size, size=mask.shape)
    return Tokens((ids * mask).astype(np.int32), mask.astype(np.int32))  # type: ignore[arg-type]


def _call(model: Seq2Seq, method: str, *arguments: Any) -> Any:
    arguments = tuple(jax.tree.map(jnp.asarray, x) if isinstance(x, Tokens) else x for x in arguments)
    try:
        return getattr(model, method)(*arguments)
    except Exception as error:
        given, reason = ", ".join(map(shown, arguments)), str(error).strip().partition("\n")[0]
        raise UserError(
            f"{_title(model)}.{method}({given}) raised {type(error).__name__}: {reason}"
        ) from error


def _title(model: Any) -> str:
    return type(model).__name__
