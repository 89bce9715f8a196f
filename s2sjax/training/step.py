"""One update, as one pure function.

All it knows of devices is `total`, a sum over them, and `gathered`, which brings each the weights it uses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from s2sjax.data.batches import Batch
from s2sjax.interface import Factorable, Seq2Seq
from s2sjax.models.transformer.stack import arranged
from s2sjax.models.weights import Weights, with_weights
from s2sjax.noise import Noise
from s2sjax.training.config import TrainConfig
from s2sjax.training.loss import coverage_loss, cross_entropy, factored_cross_entropy
from s2sjax.training.optimizer import build_optimizer
from s2sjax.training.scheduled_sampling import mixed_inputs

Scalar = Float[Array, ""]


class TrainState(NamedTuple):
    step: Int[Array, ""]  # updates made
    weights: Weights
    optimizer: optax.OptState
    average: Weights | None


class StepReport(NamedTuple):
    loss: Scalar  # for each target token
    tokens: Int[Array, ""]
    gradient_norm: Scalar


@dataclass(frozen=True, eq=False)
class Learner:
    outline: Seq2Seq  # the model, with shapes for weights
    config: TrainConfig
    start_token: int

    def init(self, weights: Weights) -> TrainState:
        average = weights if self.config.average_decay else None
        return TrainState(jnp.int32(0), weights, build_optimizer(self.config).init(weights), average)

    def step(
        self,
        state: TrainState,
        batch: Batch,
        total: Callable[[Any], Any] = lambda local: local,
        gathered: Callable[[Weights], Weights] = lambda weights: weights,
    ) -> tuple[TrainState, StepReport]:
        sums = self._summed_gradients(state, batch, gathered)
        loss, grads, tokens = total((*sums, batch.target.mask.sum()))
        loss, grads = jax.tree.map(lambda summed: summed / tokens, (loss, grads))
        # Until its step comes, coverage's weight stays at zero, where it has no effect.
        covering = state.step >= self.config.coverage_from
        grads = {name: grad * covering if _is_coverage(name) else grad for name, grad in grads.items()}
        updates, optimizer = build_optimizer(self.config).update(grads, state.optimizer, state.weights)
        weights = {name: weight + updates[name] for name, weight in state.weights.items()}  # type: ignore[index]
        after = TrainState(state.step + 1, weights, optimizer, self._averaged(state, weights))
        return after, StepReport(loss, tokens, optax.tree.norm(grads))

    def summed_loss(self, weights: Weights, batch: Batch, step: Int[Array, ""]) -> Scalar:
        config = self.config
        model = with_weights(self.outline, optax.tree.cast(weights, config.precision))  # type: ignore[arg-type]
        model = arranged(
            model, remat=config.remat, scan=config.scan_layers, fused_attention=config.fused_attention
        )
        dropout, sampling = Noise(batch.seeds).split(2)
        memory, inputs = model.encode(batch.source, dropout), batch.target.shifted(self.start_token)
        if config.scheduled_sampling:
            inputs = mixed_inputs(
                model, memory, inputs, config.scheduled_sampling * (step + 1) / config.steps, sampling
            )
        targets, smoothing = batch.target.ids, config.label_smoothing
        if factors := isinstance(model, Factorable) and model.factors(memory, inputs, dropout):
            features, table, attention = factors
            losses = factored_cross_entropy(features, table, targets, smoothing)
        else:
            logits, attention, _ = model.teacher_force(memory, inputs, dropout)
            losses = cross_entropy(logits, targets, smoothing, model.vocab_size)
        if attention is not None and any(map(_is_coverage, weights)):
            losses += config.coverage_loss * (step >= config.coverage_from) * coverage_loss(attention)
        return jnp.where(batch.target.mask, losses, 0).sum()

    def _summed_gradients(
        self, state: TrainState, batch: Batch, gathered: Callable[[Weights], Weights]
    ) -> tuple[Scalar, Weights]:
        def loss(weights: Weights, rows: Batch) -> Scalar:
            return self.summed_loss(gathered(weights), rows, state.step)

        def of(rows: Batch) -> tuple[Scalar, Weights]:
            return jax.value_and_grad(loss)(state.weights, rows)

        parts = self.config.accumulate
        if parts == 1:
            return of(batch)
        # Dealt out in turn, so that on a mesh every micro-batch has rows on every device.
        micro_batches = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), batch)
        zeros = optax.tree.zeros_like((jnp.float32(0), state.weights))
        sums, _ = jax.lax.scan(
            lambda sums, rows: (optax.tree.add(sums, of(rows)), None), zeros, micro_batches
        )
        return sums

    def _averaged(self, state: TrainState, weights: Weights) -> Any:
        if state.average is None:
            return None
        # The decay starts low, so that the random first weights fade out quickly.
        decay = jnp.minimum(self.config.average_decay, (1 + state.step) / (10 + state.step))
        return optax.incremental_update(weights, state.average, 1 - decay)


def _is_coverage(name: str) -> bool:
    return name.endswith(".coverage_weight")
