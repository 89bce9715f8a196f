"""The built-in objectives. Each is `objective(model, batch, noise)`, and gives the batch's summed loss."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from s2sjax.interface import IMPOSSIBLE, Factorable, Memory, Seq2Seq, State, Tokens
from s2sjax.models.modes import for_decoding
from s2sjax.models.weights import coverage_weights
from s2sjax.noise import Noise
from s2sjax.training.config import TrainConfig
from s2sjax.training.loss import Logits, PerToken, cross_entropy, summed_cross_entropy


class ObjectiveBatch(NamedTuple):
    """The pairs that an objective is given: one device's share of one micro-batch.

    Args:
        source: The sources.
        inputs: What the decoder is fed: each target after the start token, without its last token.
        target: What it should predict. `target.mask` is false for padding.
        step: The number of updates made so far.
    """

    source: Tokens
    inputs: Tokens
    target: Tokens
    step: Int[Array, ""]


Scalar = Float[Array, ""]
Objective = Callable[[Seq2Seq, ObjectiveBatch, Noise], Scalar]
Loss = Callable[[Logits, Int[Array, "batch target"]], PerToken]

# The forks of a step's noise.
DROPOUT, SAMPLING, FLAX_STREAMS, SECOND_PASS = range(4)


def build_objective(config: TrainConfig, loss: Loss | None = None) -> Objective:
    """Returns the objective that the config asks for. `loss` takes the place of its cross-entropy."""
    objective = (
        r_drop if config.rdrop else scheduled_sampling if config.scheduled_sampling else teacher_forcing
    )
    return partial(objective, config, loss)


def teacher_forcing(
    config: TrainConfig, loss: Loss | None, model: Seq2Seq, batch: ObjectiveBatch, noise: Noise
) -> Scalar:
    """The loss of each target token, given the source and the true tokens before it."""
    encoding, decoding = noise.fork(DROPOUT).split(2)
    return _decoder_loss(config, loss, model, model.encode(batch.source, encoding), batch, decoding)


def scheduled_sampling(
    config: TrainConfig, loss: Loss | None, model: Seq2Seq, batch: ObjectiveBatch, noise: Noise
) -> Scalar:
    """Teacher forcing in which a growing share of the inputs are the model's own (Bengio et al. 2015)."""
    encoding, decoding = noise.fork(DROPOUT).split(2)
    memory = model.encode(batch.source, encoding)
    share = config.scheduled_sampling * (batch.step + 1) / config.steps
    inputs = mixed_inputs(for_decoding(model), memory, batch.inputs, share, noise.fork(SAMPLING))
    return _decoder_loss(config, loss, model, memory, batch._replace(inputs=inputs), decoding)


def r_drop(
    config: TrainConfig, loss: Loss | None, model: Seq2Seq, batch: ObjectiveBatch, noise: Noise
) -> Scalar:
    """Two passes' losses plus alpha / 2 (KL(p || q) + KL(q || p)), halved (Liang et al. 2021)."""
    # Each row is followed by its copy, so that on a mesh the two are on one device.
    both = jax.tree.map(lambda rows: jnp.repeat(rows, 2, axis=0) if jnp.ndim(rows) else rows, batch)
    encoding, decoding = for_two_passes(noise).fork(DROPOUT).split(2)
    logits, attention, _ = model.teacher_force(model.encode(both.source, encoding), both.inputs, decoding)
    logits = logits.astype(jnp.float32)
    total = _token_loss(config, loss, model, logits, both.target)
    pairs = logits.reshape(-1, 2, *logits.shape[1:])
    total += config.rdrop / 2 * _summed(symmetric_divergence(pairs[:, 0], pairs[:, 1]), batch.target)
    return _with_coverage(config, model, total, attention, both) / 2


def for_two_passes(noise: Noise) -> Noise:
    """Follows each row's seed with another, for the row's copy."""
    seeds: Any = [noise.seeds, noise.fork(SECOND_PASS).seeds]
    return Noise(jnp.stack(seeds, 1).reshape(-1))


def _decoder_loss(
    config: TrainConfig,
    loss: Loss | None,
    model: Seq2Seq,
    memory: Memory,
    batch: ObjectiveBatch,
    noise: Noise,
) -> Scalar:
    """Runs the decoder and sums its loss. Where it can, it never makes all the logits at once."""
    if not loss and isinstance(model, Factorable) and (factors := model.factors(memory, batch.inputs, noise)):
        features, table, attention = factors
        total = summed_cross_entropy(
            features, table, batch.target, config.label_smoothing, z_loss=config.z_loss
        )
    else:
        logits, attention, _ = model.teacher_force(memory, batch.inputs, noise)
        total = _token_loss(config, loss, model, logits.astype(jnp.float32), batch.target)
    return _with_coverage(config, model, total, attention, batch)


def _token_loss(
    config: TrainConfig, loss: Loss | None, model: Seq2Seq, logits: Logits, target: Tokens
) -> Scalar:
    if loss:
        losses = loss(logits, target.ids)
    else:
        losses = cross_entropy(logits, target.ids, config.label_smoothing, model.vocab_size)
    if config.z_loss:
        losses += config.z_loss * jax.nn.logsumexp(logits, axis=-1) ** 2
    return _summed(losses, target)


def _with_coverage(
    config: TrainConfig, model: Seq2Seq, total: Scalar, attention: Array | None, batch: ObjectiveBatch
) -> Scalar:
    """Adds the coverage loss, if the model has coverage and its step has come."""
    if attention is None or not coverage_weights(model):
        return total
    weight = config.coverage_loss * (batch.step >= config.coverage_from)
    return total + weight * _summed(coverage_loss(attention), batch.target)


def _summed(losses: PerToken, target: Tokens) -> Scalar:
    return jnp.where(target.mask, losses, 0).sum()


def symmetric_divergence(first: Logits, second: Logits) -> PerToken:
    """KL(p || q) + KL(q || p) = sum_v (p_v - q_v) (log p_v - log q_v), in which the normalisers cancel."""
    first, second = jnp.maximum(first, IMPOSSIBLE), jnp.maximum(second, IMPOSSIBLE)
    return ((jax.nn.softmax(first) - jax.nn.softmax(second)) * (first - second)).sum(-1)


def coverage_loss(attention: Float[Array, "batch target source"]) -> PerToken:
    """See et al. 2017, equation 12: sum_i min(a_ti, c_ti), where c_t is the sum of earlier attention."""
    return jnp.minimum(attention, attention.cumsum(1) - attention).sum(-1)


def mixed_inputs(
    model: Seq2Seq, memory: Memory, inputs: Tokens, share: Float[Array, ""], noise: Noise
) -> Tokens:
    """Replaces each input, with probability `share`, by the model's own sample.

    No gradient flows through the choice, so teacher forcing on the result is the paper's method.
    """
    model, memory = jax.lax.stop_gradient((model, memory))
    batch, length = inputs.ids.shape

    def feed(carry: tuple[State, Array], column: tuple[Array, Array]) -> tuple[tuple[State, Array], Array]:
        (state, own), (step, given) = carry, column
        coin, pick = noise.fork(step).uniform((batch, 2)).T
        token = jnp.where(coin < share, own, given)
        prediction, state = model.step(memory, state, token[:, None])
        running = jax.nn.softmax(prediction.logits[:, 0]).cumsum(-1)
        return (state, (running > (pick * running[:, -1])[:, None]).argmax(-1)), token

    start = (model.init_state(memory, 1, length), inputs.ids[:, 0])
    _, ids = jax.lax.scan(feed, start, (jnp.arange(length), inputs.ids.T))
    return inputs._replace(ids=ids.T)
