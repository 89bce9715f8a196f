"""Optax optimisers and learning-rate schedules, from the config."""

from collections import defaultdict
from collections.abc import Container
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from s2sjax.models.weights import Weights
from s2sjax.parallel.axes import dealt, undealt
from s2sjax.training.config import TrainConfig

# Liu et al. 2025, section 2.2: updates of this root mean square let Muon share Adam's learning rate.
_ADAM_RMS = 0.2


def learning_rate(config: TrainConfig, done: Array | int) -> Array:
    """The rate after `done` updates: a linear rise to the peak, then the schedule's decay."""
    warmup = max(config.warmup_steps, 1)
    peak = max(warmup, config.decay_from)  # the last update at the full rate
    decayed = jnp.clip((done + 1 - peak) / max(config.steps + 1 - peak, 1), 0, 1)
    decay = {
        "linear": 1 - decayed,
        "cosine": (1 + jnp.cos(jnp.pi * decayed)) / 2,
        "inverse-sqrt": jnp.sqrt(warmup / (done + 1)),  # Vaswani et al. 2017, equation 3
        "constant": jnp.ones(()),
        "halving": 0.5 ** jnp.maximum((done - config.halve_after) // config.halve_every + 1, 0),
    }[config.schedule]
    return config.learning_rate * jnp.where(done < warmup, (done + 1) / warmup, decay)


def build_optimizer(config: TrainConfig, hidden: Container[str]) -> optax.GradientTransformation:
    """Chains clipping, the optimiser, weight decay and the schedule. Muon takes the `hidden` matrices."""
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        _direction(config, hidden),
        optax.add_decayed_weights(config.weight_decay, _matrices)
        if config.weight_decay
        else optax.identity(),
        optax.scale_by_learning_rate(lambda done: learning_rate(config, done)),
    )


def _direction(config: TrainConfig, hidden: Container[str]) -> optax.GradientTransformation:
    adam = optax.scale_by_adam(*config.betas, eps=config.epsilon)
    return {
        "adam": adam,
        "muon": optax.partition(
            {True: scale_by_muon(), False: adam}, lambda weights: {name: name in hidden for name in weights}
        ),
        "sgd": optax.identity(),
        "adagrad": optax.scale_by_rss(eps=config.epsilon),
        "adadelta": optax.scale_by_adadelta(config.betas[0], config.epsilon),
        # `adafactor` turns its update downhill itself, and so does the end of our chain.
        "adafactor": optax.chain(optax.adafactor(), optax.scale(-1)),
    }[config.optimizer]


def _matrices(weights: Weights) -> dict[str, bool]:
    return {name: weight.ndim >= 2 for name, weight in weights.items()}


def scale_by_muon() -> optax.GradientTransformation:
    """Optax's Muon (Jordan et al. 2024), given a stack of matrices for each shape.

    A few stacks compile and run much faster than a hundred small loops, and a mesh can deal them out.
    """
    inner = optax.contrib.scale_by_muon(weight_dimension_numbers=_matrix_axes)

    def update(grads: Weights, state: Any, weights: Any = None) -> tuple[Weights, Any]:
        momentum = {key: dealt(stack, is_stored=True) for key, stack in state.mu.items()}
        stacks, state = inner.update(jax.tree.map(dealt, _stack(grads)), state._replace(mu=momentum))
        updates, momentum = dict(grads), {}
        for key, names in _groups(grads).items():
            momentum[key] = undealt(state.mu[key], len(names), is_stored=True)
            stack = _ADAM_RMS * max(stacks[key].shape[1:]) ** 0.5 * undealt(stacks[key], len(names))
            updates |= {name: stack[i] for i, name in enumerate(names)}
        return updates, state._replace(mu=momentum)

    return optax.GradientTransformation(lambda weights: inner.init(_stack(weights)), update)


def _matrix_axes(stacks: Weights) -> dict[str, Any]:
    return dict.fromkeys(stacks, optax.contrib.MuonDimensionNumbers(reduction_axis=2, output_axis=1))


def _groups(weights: Weights) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name, weight in sorted(weights.items()):
        if not isinstance(weight, optax.MaskedNode):
            groups["x".join(map(str, weight.shape))].append(name)
    return groups


def _stack(weights: Weights) -> Weights:
    return {key: jnp.stack([weights[name] for name in names]) for key, names in _groups(weights).items()}
