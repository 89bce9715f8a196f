"""Builds a model from its config."""

import functools

import jax
from flax import nnx

from s2sjax.layers.linear import Linear
from s2sjax.layers.multihead import MultiHeadAttention
from s2sjax.layers.positions import RelativeBias
from s2sjax.models.config import ModelConfig
from s2sjax.models.encoder_decoder import EncoderDecoder
from s2sjax.models.weights import named_weights, nodes_of, with_weights


def build_model(config: ModelConfig, vocab_size: int, unknown: int, seed: int = 0) -> EncoderDecoder:
    """Builds a model with fresh weights."""
    rngs = nnx.Rngs(params=seed)
    model = EncoderDecoder(config, vocab_size, unknown, rngs=rngs)
    if config.init_range:
        return _drawn_uniformly(model, config.init_range, rngs)
    return _drawn_by_fan_in(model, rngs) if config.init == "fan-in" else model


def abstract_model(config: ModelConfig, vocab_size: int, unknown: int) -> EncoderDecoder:
    """Builds a model with shapes in place of weights."""
    return jax.tree.map(lambda shape: shape, _traced(config, vocab_size, unknown))


@functools.lru_cache(8)
def _traced(config: ModelConfig, vocab_size: int, unknown: int) -> EncoderDecoder:
    return jax.eval_shape(lambda: EncoderDecoder(config, vocab_size, unknown, rngs=nnx.Rngs(params=0)))


def _drawn_uniformly(model: EncoderDecoder, bound: float, rngs: nnx.Rngs) -> EncoderDecoder:
    """Draws the matrices anew. Biases, norms and coverage stay where they have no effect."""
    weights = named_weights(model)
    drawn = {
        name: jax.random.uniform(rngs.params(), weight.shape, minval=-bound, maxval=bound)
        for name, weight in weights.items()
        if weight.ndim > 1
    }
    return with_weights(model, weights | drawn)


def _drawn_by_fan_in(model: EncoderDecoder, rngs: nnx.Rngs) -> EncoderDecoder:
    """Draws the dense layers and the relative biases anew, with T5X's variances.

    Each layer then keeps its input's variance, and attention scores have a variance of 1, scaled or not.
    """
    weights = named_weights(model)
    variances = {f"{name}.weight": 1 / each.weight.shape[1] for name, each in nodes_of(model, Linear).items()}
    for name, attention in nodes_of(model, MultiHeadAttention).items():
        variances[f"{name}.query.weight"] /= attention.key_size * attention.scale**2
    for name, bias in nodes_of(model, RelativeBias).items():
        variances[f"{name}.embedding.table"] = 2 / sum(bias.embedding.table.shape)
    drawn = {
        name: nnx.initializers.normal(variance**0.5)(rngs.params(), weights[name].shape)
        for name, variance in variances.items()
    }
    return with_weights(model, weights | drawn)
