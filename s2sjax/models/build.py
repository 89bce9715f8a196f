"""Builds a model from its config."""

import functools

import jax
from flax import nnx

from s2sjax.models.config import ModelConfig
from s2sjax.models.encoder_decoder import EncoderDecoder
from s2sjax.models.protocols import Decoder, Encoder
from s2sjax.models.recurrent.encoder import RecurrentEncoder
from s2sjax.models.recurrent.see import SeeDecoder
from s2sjax.models.recurrent.wirings import BahdanauDecoder, FixedContextDecoder, LuongDecoder
from s2sjax.models.transformer.config import TransformerConfig
from s2sjax.models.transformer.stack import TransformerDecoder, TransformerEncoder
from s2sjax.models.weights import named_weights, with_weights

_WIRINGS = {
    "none": FixedContextDecoder,
    "bahdanau": BahdanauDecoder,
    "luong": LuongDecoder,
    "see": SeeDecoder,
}


def build_model(config: ModelConfig, vocab_size: int, unknown: int, seed: int = 0) -> EncoderDecoder:
    """Builds a model with fresh weights."""
    rngs = nnx.Rngs(params=seed)
    encoder = _build_encoder(config, rngs)
    decoder = _build_decoder(config, encoder.output_width, rngs)
    model = EncoderDecoder(config, encoder, decoder, vocab_size, unknown, rngs=rngs)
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


def _build_encoder(config: ModelConfig, rngs: nnx.Rngs) -> Encoder:
    if isinstance(config.encoder, TransformerConfig):
        return TransformerEncoder(config.encoder, config.width, config.dropout, rngs=rngs)
    return RecurrentEncoder(config.encoder, config.width, config.dropout, rngs=rngs)


def _build_decoder(config: ModelConfig, memory_width: int, rngs: nnx.Rngs) -> Decoder:
    shared = (config.width, memory_width, config.dropout, config.coverage)
    if isinstance(config.decoder, TransformerConfig):
        return TransformerDecoder(config.decoder, *shared, rngs=rngs)
    return _WIRINGS[config.decoder.attention](config.decoder, *shared, rngs=rngs)
