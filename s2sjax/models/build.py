"""Builds a model from its config."""

import functools

import jax
from flax import nnx

from s2sjax.models.config import ModelConfig
from s2sjax.models.encoder_decoder import EncoderDecoder
from s2sjax.models.weights import named_weights, with_weights


def build_model(config: ModelConfig, vocab_size: int, unknown: int, seed: int = 0) -> EncoderDecoder:
    """Builds a model with fresh weights."""
    rngs = nnx.Rngs(params=seed)
    model = EncoderDecoder(config, vocab_size, unknown, rngs=rngs)
    return _drawn_uniformly(model, config.init_range, rngs) if config.init_range else model


def abstract_model(config: ModelConfig, vocab_size: int, unknown: int) -> EncoderDecoder:
    """Builds a model with shapes in place of weights."""
    return jax.tree.map(lambda shape: shape, _traced(config, vocab_size, unknown))


@functools.lru_cache(8)
def _traced(config: ModelConfig, vocab_size: int, unknown: int) -> EncoderDecoder:
    return jax.eval_shape(lambda: build_model(config, vocab_size, unknown))


def _drawn_uniformly(model: EncoderDecoder, bound: float, rngs: nnx.Rngs) -> EncoderDecoder:
    """Draws the matrices anew. Biases, norms and coverage stay where they have no effect."""
    weights = named_weights(model)
    drawn = {
        name: jax.random.uniform(rngs.params(), weight.shape, minval=-bound, maxval=bound)
        for name, weight in weights.items()
        if weight.ndim > 1
    }
    return with_weights(model, weights | drawn)
