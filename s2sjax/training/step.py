"""One update, as one pure function. It is written for one device, and knows a model only by the protocol."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from s2sjax.data.batches import Batch
from s2sjax.errors import UserError
from s2sjax.interface import Factorable, Seq2Seq
from s2sjax.models.modes import for_decoding, for_training
from s2sjax.models.weights import (
    Weights,
    coverage_weights,
    frozen_weights,
    hidden_matrices,
    named_weights,
    with_weights,
)
from s2sjax.noise import Noise
from s2sjax.training.config import TrainConfig
from s2sjax.training.loss import (
    coverage_loss,
    cross_entropy,
    mixed_inputs,
    summed_cross_entropy,
    symmetric_divergence,
)
from s2sjax.training.optimizer import build_optimizer, learning_rate

Scalar = Float[Array, ""]
Optimizer: TypeAlias = optax.GradientTransformation | optax.MultiSteps
Loss = Callable[
    [Float[Array, "batch target vocab"], Int[Array, "batch target"]], Float[Array, "batch target"]
]


class TrainState(NamedTuple):
    step: Int[Array, ""]  # updates made
    weights: Weights
    optimizer: optax.OptState
    average: Weights | None


class StepReport(NamedTuple):
    loss: Scalar  # for each target token
    tokens: Int[Array, ""]
    gradient_norm: Scalar


class Learner:
    """The pure train step that `s2sjax train` runs, for a loop of your own.

    Args:
        model: Any `Seq2Seq`.
        config: Keys of a config's `train` section, such as `label_smoothing`, `precision` or `accumulate`.
        start: The token that the decoder is fed first. It must be given.
        optimizer: An Optax optimiser, in place of the config's with its schedule, clipping and weight decay.
            It sees the weights as a flat dictionary, by names such as `decoder.cell.kernel`.
        loss: `loss(logits, targets)`, in place of smoothed cross-entropy. It takes `[batch, target, vocab]`
            in float32 and `[batch, target]`, and gives each token's loss. The step leaves out padding.
    """

    def __init__(
        self,
        model: Seq2Seq,
        config: TrainConfig | Mapping[str, Any] | None = None,
        start: int | None = None,
        *,
        optimizer: Optimizer | None = None,
        loss: Loss | None = None,
    ) -> None:
        if start is None:
            raise UserError("give start=, the token that the decoder is fed first")
        self.config = config if isinstance(config, TrainConfig) else TrainConfig.parse(config or {})
        self._model, self._start, self._loss = model, start, loss
        self._coverage, self._frozen = coverage_weights(model), frozen_weights(model)
        self.learning_rate = partial(learning_rate, self.config) if optimizer is None else None
        if optimizer is None:
            optimizer = build_optimizer(self.config, hidden_matrices(model))
        elif isinstance(optimizer, optax.MultiSteps):  # Optax's one optimiser that is a class of its own
            optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)  # type: ignore[arg-type]
        elif not isinstance(optimizer, optax.GradientTransformation):
            raise UserError("optimizer= takes an Optax optimiser with its settings, such as optax.lion(3e-4)")
        self._optimizer = optax.with_extra_args_support(optimizer)

    def init(self, weights: Weights | None = None) -> TrainState:
        """The state before the first update: a named tuple of `step`, `weights`, `optimizer` and `average`.

        Args:
            weights: A flat dictionary like a state's. By default they are the model's own.
        """
        weights = named_weights(self._model) if weights is None else weights
        average = weights if self.config.average_decay else None
        return TrainState(jnp.int32(0), weights, self._optimizer.init(self._trained(weights)), average)

    def step(
        self, state: TrainState, batch: Batch, axis_name: str | None = None
    ) -> tuple[TrainState, StepReport]:
        """Returns the state after one update, and its `loss`, `tokens` and `gradient_norm`.

        Args:
            state: From `init`, or from the step before.
            batch: The pairs to learn from. The loss is the mean over their target tokens.
            axis_name: Under `jax.pmap`, the axis along which the devices share the batch.
        """
        # Left unsaid, float32 is multiplied as TF32 on a GPU and as bfloat16 on a TPU.
        exact = "highest" if self.config.precision == "float32" else None
        with jax.default_matmul_precision(jax.config.jax_default_matmul_precision or exact):  # type: ignore[attr-defined]
            sums = (*self._summed_gradients(state, _seeded(batch)), batch.target.mask.sum())
        loss, grads, tokens = sums if axis_name is None else jax.lax.psum(sums, axis_name)
        loss, grads = jax.tree.map(lambda summed: summed / tokens, (loss, grads))
        # Until its step comes, coverage stays at zero.
        covering = state.step >= self.config.coverage_from
        grads |= {name: grads[name] * covering for name in self._coverage - self._frozen}
        before = self._trained(state.weights)
        updates, optimizer = self._optimizer.update(grads, state.optimizer, before, value=loss)
        trained: Any = optax.apply_updates(before, updates)
        after = TrainState(state.step + 1, state.weights | trained, optimizer, self._averaged(state, trained))
        return after, StepReport(loss, tokens, optax.tree.norm(grads))

    def model(self, state: TrainState) -> Seq2Seq:
        """The model, ready to decode: with dropout off, and with the averaged weights if there are any.

        Args:
            state: Where the weights come from.
        """
        return for_decoding(with_weights(self._model, state.average or state.weights))

    def summed_loss(self, weights: Weights, batch: Batch, step: Int[Array, ""]) -> Scalar:
        config, passes = self.config, 2 if self.config.rdrop else 1
        batch = _twice(batch) if config.rdrop else batch
        dropout, sampling, streams = Noise(batch.seeds).split(3)
        layers: dict[str, Any] = {
            "remat": config.remat,
            "scan": config.scan_layers,
            "fused_attention": config.fused_attention,
        }
        model = for_training(self._model, weights, streams, dtype=config.precision, **layers)
        encoding, decoding = dropout.split(2)
        memory, inputs = model.encode(batch.source, encoding), batch.target.shifted(self._start)
        if config.scheduled_sampling:
            share = config.scheduled_sampling * (step + 1) / config.steps
            inputs = mixed_inputs(for_decoding(model), memory, inputs, share, sampling)
        if (
            factors := not (self._loss or config.rdrop)
            and isinstance(model, Factorable)
            and model.factors(memory, inputs, decoding)
        ):
            features, table, attention = factors
            total = summed_cross_entropy(features, table, batch.target, config.label_smoothing)
        else:
            logits, attention, _ = model.teacher_force(memory, inputs, decoding)
            logits = logits.astype(jnp.float32)
            total = jnp.where(batch.target.mask, self._token_losses(logits, batch.target.ids), 0).sum()
            if config.rdrop:  # Liang et al. 2021: alpha / 2 (KL(p || q) + KL(q || p))
                pairs = logits.reshape(-1, 2, *logits.shape[1:])
                apart = symmetric_divergence(pairs[:, 0], pairs[:, 1])
                total += config.rdrop / 2 * jnp.where(batch.target.mask[::2], apart, 0).sum()
        if attention is not None and self._coverage:
            overlap = jnp.where(batch.target.mask, coverage_loss(attention), 0).sum()
            total += config.coverage_loss * (step >= config.coverage_from) * overlap
        return total / passes

    def _token_losses(self, logits: Array, targets: Array) -> Float[Array, "batch target"]:
        if self._loss is None:
            return cross_entropy(logits, targets, self.config.label_smoothing, self._model.vocab_size)
        call = f"loss(logits {logits.shape}, targets {targets.shape})"
        try:
            losses = self._loss(logits, targets)
        except (TypeError, ValueError, IndexError) as error:
            raise UserError(f"{call} raised {type(error).__name__}: {error}".partition("\n")[0]) from error
        if (shape := getattr(losses, "shape", type(losses).__name__)) != targets.shape:
            raise UserError(f"{call} returned {shape}, and should give each token's loss: {targets.shape}")
        return losses

    def _summed_gradients(self, state: TrainState, batch: Batch) -> tuple[Scalar, Weights]:
        def loss(trained: Weights, rows: Batch) -> Scalar:
            return self.summed_loss(state.weights | trained, rows, state.step)

        trained = self._trained(state.weights)
        of = partial(jax.value_and_grad(loss), trained)
        parts = self.config.accumulate
        if parts == 1:
            return of(batch)
        if len(batch.seeds) % parts:
            raise UserError(f"accumulate: {parts} does not divide a batch of {len(batch.seeds)} rows")
        # Dealt out in turn, so that on a mesh every micro-batch has rows on every device.
        micro_batches = jax.tree.map(lambda x: x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), batch)
        zeros = optax.tree.zeros_like((jnp.float32(0), trained))
        sums, _ = jax.lax.scan(
            lambda sums, rows: (optax.tree.add(sums, of(rows)), None), zeros, micro_batches
        )
        return sums

    def _trained(self, weights: Weights) -> Weights:
        """The others get no gradient and no place in the optimiser's state."""
        return {name: weight for name, weight in weights.items() if name not in self._frozen}

    def _averaged(self, state: TrainState, trained: Weights) -> Any:
        if state.average is None:
            return None
        # The decay starts low, so that the random first weights fade out quickly.
        decay = jnp.minimum(self.config.average_decay, (1 + state.step) / (10 + state.step))
        moved: Any = optax.incremental_update(trained, self._trained(state.average), 1 - decay)
        return state.average | moved


def _twice(batch: Batch) -> Batch:
    """Each row, followed by a copy with other noise. On a mesh, the two are on one device."""
    other: Any = Noise(batch.seeds).fork(3).seeds  # the step itself takes forks 0 to 2
    seeds = jnp.stack([batch.seeds, other], 1).reshape(-1)
    return jax.tree.map(partial(jnp.repeat, repeats=2, axis=0), batch)._replace(seeds=seeds)


def _seeded(batch: Batch) -> Batch:
    """With a seed for each row, where the caller gave one key for all."""
    rows = len(batch.target.ids)
    if batch.seeds.shape == (rows,) and batch.seeds.dtype == jnp.uint32:
        return batch
    return batch._replace(seeds=jax.random.bits(batch.seeds, (rows,), jnp.uint32))
