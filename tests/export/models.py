"""Random models with real tokenizers."""

import functools

from s2sjax.data.tokenizers.config import TokenizerConfig
from s2sjax.demo.grammar import make_pairs
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.task import Task
from s2sjax.models.config import ModelConfig
from s2sjax.models.ensemble import Ensemble
from tests.models import zoo

PAIRS = make_pairs(200, seed=5)
LINES = [pair.source for pair in PAIRS[:5]]


@functools.cache
def tokenizer(kind="word", normalize=True):
    texts = [text for pair in PAIRS for text in pair] + ["<b>(1,5) é-s</b>  x\ty"]
    config = TokenizerConfig(kind=kind, vocab_size=400 if kind == "word" else 120, normalize=normalize)
    return config.train(texts, ["<2de>", "<2fr>"]).with_tokens(["C++", "New York"])


def bundle(*configs):
    words = tokenizer()
    members = [zoo.randomised(config, vocab=words.vocab_size) for config in configs]
    model = Ensemble(members) if members[1:] else members[0]
    return Bundle(model, words, [ModelConfig.parse(config) for config in configs])


def task(bundle, **options):
    return Task(bundle, DecodeConfig.layered(*bundle.defaults, options))


def transformer(both=None, **keys):
    half = zoo.transformer(layers=2, max_positions=64) | (both or {})
    return zoo.model(half | keys.pop("encoder", {}), half | keys.pop("decoder", {}), **keys)
