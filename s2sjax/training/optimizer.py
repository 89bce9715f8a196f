"""Optax optimisers and learning-rate schedules, from the config."""

import jax.numpy as jnp
import optax
from jaxtyping import Array

from s2sjax.models.weights import Weights
from s2sjax.training.config import TrainConfig
from s2sjax.training.muon import scale_by_muon


def learning_rate(config: TrainConfig, done: Array | int) -> Array:
    """The rate after `done` updates: a linear rise to the peak, then the schedule's decay."""
    warmup = max(config.warmup_steps, 1)
    decayed = jnp.clip((done + 1 - warmup) / max(config.steps + 1 - warmup, 1), 0, 1)
    decay = {
        "linear": 1 - decayed,
        "cosine": (1 + jnp.cos(jnp.pi * decayed)) / 2,
        "inverse-sqrt": jnp.sqrt(warmup / (done + 1)),  # Vaswani et al. 2017, equation 3
        "constant": jnp.ones(()),
        "halving": 0.5 ** jnp.maximum((done - config.halve_after) // config.halve_every + 1, 0),
    }[config.schedule]
    return config.learning_rate * jnp.where(done < warmup, (done + 1) / warmup, decay)


def build_optimizer(config: TrainConfig) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        _direction(config),
        optax.add_decayed_weights(config.weight_decay, _matrices)
        if config.weight_decay
        else optax.identity(),
        optax.scale_by_learning_rate(lambda done: learning_rate(config, done)),
    )


def _direction(config: TrainConfig) -> optax.GradientTransformation:
    adam = optax.scale_by_adam(*config.betas, eps=config.epsilon)
    return {
        "adam": adam,
        "muon": optax.partition({True: scale_by_muon(), False: adam}, _hidden_matrices),
        "sgd": optax.identity(),
        "adagrad": optax.scale_by_rss(eps=config.epsilon),
        "adadelta": optax.scale_by_adadelta(config.betas[0], config.epsilon),
        # `adafactor` turns its update downhill itself, and so does the end of our chain.
        "adafactor": optax.chain(optax.adafactor(), optax.scale(-1)),
    }[config.optimizer]


def _matrices(weights: Weights) -> dict[str, bool]:
    return {name: weight.ndim == 2 for name, weight in weights.items()}


def _hidden_matrices(weights: Weights) -> dict[str, bool]:
    """Muon suits the matrices between layers, but not embeddings or the output layer."""
    return {name: name.endswith(".weight") and name != "output.weight" for name in weights}
