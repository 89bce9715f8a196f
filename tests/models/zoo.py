"""Small models that between them use every option."""

import functools

import numpy as np

from s2sjax.models.build import abstract_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.ensemble import Ensemble
from s2sjax.models.weights import named_weights, with_weights

VOCAB = 12


def transformer(**keys):
    return {"kind": "transformer", "layers": 1, "heads": 2, "feedforward": 12} | keys


def encoder(kind, **keys):
    return {"kind": kind, "hidden": 4} | keys


def decoder(kind, attention, **keys):
    return {"kind": kind, "hidden": 8, "attention": attention} | keys


def model(encoder, decoder, **keys):
    return {"width": 8, "encoder": encoder, "decoder": decoder} | keys


_T5 = transformer(
    positions="relative", relative_buckets=8, relative_reach=9, rms_norm=True, gated=True, bias=False
)
_WINDOWED = _T5 | {"windows": [2], "attention_cap": 1.5}
_SANDWICH = _WINDOWED | {"relative_per_layer": True, "norm": "sandwich", "zero_centred_norm": True}
_ABLATED = transformer(norm="post", positions="learned", key_size=3, value_size=5, heads=3)
ROTARY = transformer(positions="rotary", heads=4, key_value_heads=2, key_size=4, qk_norm=True)
CONFIGS = {
    "transformer": model(transformer(layers=2), transformer(layers=2)),
    "post-norm, learned positions": model(_ABLATED, _ABLATED, tie="none", output_bias=True),
    "relative positions": model(_WINDOWED, _SANDWICH, tie="inputs"),
    "bahdanau": model(encoder("gru"), decoder("gru", "bahdanau")),
    "bahdanau, cosine": model(
        encoder("lstm", layers=2), decoder("lstm", "bahdanau", score="cosine"), tie="target"
    ),
    "sutskever": model(encoder("lstm", bidirectional=False, reverse=True), decoder("lstm", "none", layers=2)),
    "cho, max": model(encoder("gru"), decoder("gru", "none", feed_context=True, context="max")),
    "luong, monotonic": model(
        encoder("lstm"), decoder("lstm", "luong", window="monotonic", radius=1, score="dot")
    ),
    "luong, predictive": model(encoder("gru"), decoder("gru", "luong", window="predictive", radius=2)),
    "luong, location": model(
        encoder("gru"), decoder("gru", "luong", score="location", input_feeding=False, max_positions=8)
    ),
    "transformer to gru, mean": model(ROTARY, decoder("gru", "luong", score="scaled-dot", context="mean")),
    "lstm to transformer": model(encoder("lstm", hidden=3), ROTARY),
    "recurrent pointer": model(
        encoder("lstm"), decoder("lstm", "luong", score="additive"), pointer=True, coverage=True
    ),
    "see": model(
        encoder("lstm"), decoder("lstm", "see", readout=6), tie="inputs", pointer=True, coverage=True
    ),
    "transformer pointer": model(transformer(), transformer(), pointer=True, coverage=True),
}
NAMES = [*CONFIGS, "ensemble"]


def randomised(config, seed=0, vocab=VOCAB):
    """Fresh biases and coverage weights are zero, which would hide faults, so all weights are drawn."""
    abstract, random = abstract_model(ModelConfig.parse(config), vocab, 1), np.random.default_rng(seed)
    shapes = named_weights(abstract)
    return with_weights(
        abstract, {k: random.normal(0, 0.5, v.shape).astype(np.float32) for k, v in shapes.items()}
    )


@functools.cache
def build(name):
    if name == "ensemble":
        return Ensemble([build("relative positions"), build("recurrent pointer")])
    return randomised(CONFIGS[name])
