"""One update, as one pure function. It is written for one device, and knows a model only by the protocol."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Int

from s2sjax.data.batches import Batch
from s2sjax.errors import UserError, first_line
from s2sjax.interface import Seq2Seq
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
from s2sjax.training.objectives import (
    FLAX_STREAMS,
    Loss,
    Objective,
    ObjectiveBatch,
    Scalar,
    build_objective,
    for_two_passes,
)
from s2sjax.training.optimizer import build_optimizer, learning_rate

Optimizer: TypeAlias = optax.GradientTransformation | optax.MultiSteps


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
        objective: `objective(model, batch, noise)`, in place of the whole loss. It takes the model with
            dropout on, an `ObjectiveBatch` and a `Noise`, and gives the loss summed over the batch, without
            padding. The step divides it by the number of target tokens.
    """

    def __init__(
        self,
        model: Seq2Seq,
        config: TrainConfig | Mapping[str, Any] | None = None,
        start: int | None = None,
        *,
        optimizer: Optimizer | None = None,
        loss: Loss | None = None,
        objective: Objective | None = None,
    ) -> None:
        if start is None:
            raise UserError("give start=, the token that the decoder is fed first")
        if loss is not None and objective is not None:
            raise UserError("objective= is the whole loss, so loss= would not be used; give one of them")
        self.config = config if isinstance(config, TrainConfig) else TrainConfig.parse(config or {})
        self._model, self._start = model, start
        self._loss = loss and partial(_checked_loss, loss)
        self._objective = objective and partial(_checked_objective, objective)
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
            summed = self._in_stage(state.step, self._summed_gradients, state, _seeded(batch))
        sums = (*summed, batch.target.mask.sum())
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
        """The objective's value for the model with these weights, set up for training."""
        return self._in_stage(step, self._summed_loss, weights, batch, step)

    def _in_stage(self, step: Int[Array, ""], compute: Callable[..., Any], *operands: Any) -> Any:
        """Returns `compute(config, *operands)`, with R-Drop off in the config until its step comes."""
        config = self.config
        if not config.rdrop_from:
            return compute(config, *operands)
        before = config.model_copy(update={"rdrop": 0.0})
        return jax.lax.cond(
            step < config.rdrop_from, partial(compute, before), partial(compute, config), *operands
        )

    def _summed_loss(
        self, config: TrainConfig, weights: Weights, batch: Batch, step: Int[Array, ""]
    ) -> Scalar:
        noise = Noise(batch.seeds)
        model = for_training(
            self._model,
            weights,
            (for_two_passes(noise) if config.rdrop else noise).fork(FLAX_STREAMS),
            dtype=config.precision,
            remat=config.remat,
            scan=config.scan_layers,
            fused_attention=config.fused_attention,
        )
        inputs = batch.target.shifted(self._start)
        objective = self._objective or build_objective(config, self._loss)
        return objective(model, ObjectiveBatch(batch.source, inputs, batch.target, step), noise)

    def _summed_gradients(
        self, config: TrainConfig, state: TrainState, batch: Batch
    ) -> tuple[Scalar, Weights]:
        """Returns the loss and its gradients, summed over the micro-batches."""

        def loss(trained: Weights, rows: Batch) -> Scalar:
            return self._summed_loss(config, state.weights | trained, rows, state.step)

        trained = self._trained(state.weights)
        of = partial(jax.value_and_grad(loss), trained)
        parts = config.accumulate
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
        """Leaves out the frozen weights, which get no gradient and no place in the optimiser's state."""
        return {name: weight for name, weight in weights.items() if name not in self._frozen}

    def _averaged(self, state: TrainState, trained: Weights) -> Any:
        if state.average is None:
            return None
        # The decay starts low, so that the random first weights fade out quickly.
        decay = jnp.minimum(self.config.average_decay, (1 + state.step) / (10 + state.step))
        moved: Any = optax.incremental_update(trained, self._trained(state.average), 1 - decay)
        return state.average | moved


def _checked_loss(loss: Loss, logits: Array, targets: Array) -> Array:
    call = f"loss(logits {logits.shape}, targets {targets.shape})"
    return _checked(partial(loss, logits, targets), call, targets.shape, "each token's loss")


def _checked_objective(objective: Objective, *arguments: Any) -> Scalar:
    return _checked(partial(objective, *arguments), "objective(model, batch, noise)", (), "the summed loss")


def _checked(compute: Callable[[], Array], call: str, wanted: tuple[int, ...], meaning: str) -> Array:
    """Runs the caller's own function, and turns an error or a wrong shape into one line about `call`."""
    try:
        result = compute()
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise UserError(f"{call} raised {first_line(error)}") from error
    if (shape := getattr(result, "shape", type(result).__name__)) != wanted:
        raise UserError(f"{call} returned {shape}, and should give {meaning}: {wanted}")
    return result


def _seeded(batch: Batch) -> Batch:
    """Gives each row a seed, where the caller gave one key for all."""
    rows = len(batch.target.ids)
    if batch.seeds.shape == (rows,) and batch.seeds.dtype == jnp.uint32:
        return batch
    return batch._replace(seeds=jax.random.bits(batch.seeds, (rows,), jnp.uint32))
