"""A config for someone who has only a corpus: a vocabulary, a model and a schedule to suit its size."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from s2sjax.data.config import DataConfig, located
from s2sjax.data.corpus import read_pairs
from s2sjax.data.splits import distinct_sources
from s2sjax.errors import UserError
from s2sjax.runs.folder import RunFolder

_FEWEST_SOURCES = 50
_BYTES_PER_TOKEN = 4  # about right for subwords in any script


class _Size(NamedTuple):
    up_to: float  # pairs
    width: int
    layers: int
    dropout: float
    batch_tokens: int
    epochs: int
    learning_rate: float


_SIZES = (
    _Size(5_000, 128, 2, 0.3, 1024, 40, 0.006),
    _Size(100_000, 128, 3, 0.1, 2048, 8, 0.006),
    _Size(500_000, 256, 3, 0.1, 4096, 5, 0.004),
    _Size(math.inf, 512, 4, 0.1, 8192, 4, 0.002),
)


def sized_config(given: Mapping[str, Any], folder: RunFolder) -> dict[str, Any]:
    """Fills in around `given`, which names the corpus and whatever else the user has chosen.

    A run that has begun keeps its own config, so that it resumes whatever these rules have become.
    """
    if folder.holds_run():
        stored = folder.read_config()
        return _overlaid(stored | {"data": stored["data"] | {"train": None}}, given)
    data = DataConfig.parse(given["data"])
    pairs = [pair for pair in read_pairs(located(data.train, None)) if pair.source and pair.target]
    sources = distinct_sources(pairs)
    if sources < _FEWEST_SOURCES:
        raise UserError(
            f"the corpus has {sources} distinct sources; training needs {_FEWEST_SOURCES} or more"
        )
    size = next(size for size in _SIZES if len(pairs) <= size.up_to)
    tokens = sum(max(len(side.encode()) for side in pair) for pair in pairs) / _BYTES_PER_TOKEN
    steps = 100 * min(max(3, round(size.epochs * tokens / size.batch_tokens / 100)), 1000)
    schedule = {"steps": steps, "warmup_steps": min(steps // 10, 1000), "validate_every": steps // 10}
    sections: dict[str, Any] = {
        "data": {} if data.valid else {"hold_out": {"valid": min(max(5, sources // 20), 1000)}},
        # chrF still tells checkpoints apart where BLEU is near 0.
        "train": schedule | {"batch_tokens": size.batch_tokens, "select_by": "chrf", "patience": 4},
    }
    if isinstance(model := given.get("model"), Mapping) and "pretrained" in model:
        sections["train"] |= {"learning_rate": 3e-4}
    else:
        characters = len({character for pair in pairs for side in pair for character in side})
        stack = {"layers": size.layers, "heads": max(4, size.width // 64), "feedforward": 2 * size.width}
        sections["tokenizer"] = {"vocab_size": characters + min(round(7 * math.sqrt(tokens)), 32_000)}
        if not (isinstance(model, Mapping) and model.keys() & {"preset", "encoder", "decoder"}):
            sections["model"] = {
                "width": size.width,
                "dropout": size.dropout,
                "encoder": stack,
                "decoder": stack,
            }
        sections["train"] |= {"optimizer": "muon", "learning_rate": size.learning_rate, "weight_decay": 0.05}
    return _overlaid(sections, given)


def _overlaid(base: Any, top: Any) -> Any:
    if isinstance(base, Mapping) and isinstance(top, Mapping):
        return {**base, **{key: _overlaid(base.get(key), value) for key, value in top.items()}}
    return top
