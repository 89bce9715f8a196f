"""Writes a config for a bare corpus: a vocabulary, a model and a schedule to suit its size."""

import itertools
import math
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from s2sjax.data.config import DataConfig
from s2sjax.data.locator import Locator
from s2sjax.data.splits import Pool, distinct_sources
from s2sjax.errors import UserError

_FEWEST_SOURCES = 50
_MOST_HELD_OUT = 1000
_SOURCES_PER_HELD_OUT = 20
BYTES_PER_TOKEN = 4  # about right for subwords in any script
_FINE_TUNING_EPOCHS = 4  # by that estimate, which a pretrained vocabulary turns into about three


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


def sized_config(
    given: Mapping[str, Any], locator: Locator | None = None, *, legacy: bool = False
) -> dict[str, Any]:
    """Fills in around `given`, which names the corpus and whatever else the user has chosen.

    `legacy` counts the pairs by the rules that an older run began with, as `read_splits` does.
    """
    data = DataConfig.parse(given["data"])
    pairs = Pool(data, locator or Locator(), ahead=True, legacy=legacy)
    sources = distinct_sources(pairs, at_most=_MOST_HELD_OUT * _SOURCES_PER_HELD_OUT, legacy=legacy)
    if sources < _FEWEST_SOURCES:
        raise UserError(f"training needs {_FEWEST_SOURCES} distinct sources, and the corpus has {sources}")
    size = next(size for size in _SIZES if len(pairs.kept) <= size.up_to)
    tokens = estimated_tokens(pairs)
    model, steps = _section(given, "model"), _section(given, "train").get("steps")
    if "pretrained" in model and steps is None:
        steps = fine_tuning_steps(tokens, size.batch_tokens)
    sections: dict[str, Any] = {
        "data": {} if data.valid else {"hold_out": {"valid": max(5, sources // _SOURCES_PER_HELD_OUT)}},
        "train": _schedule(size, tokens, steps),
    }
    if "pretrained" in model:
        sections["train"] |= {"learning_rate": fine_tuning_rate(model)}
    else:
        characters = len(distinct_characters(pairs)) + len(data.tags)
        sections["tokenizer"] = {"vocab_size": characters + min(round(7 * math.sqrt(tokens)), 32_000)}
        sections["model"] = _model(size, model)
        sections["train"] |= {"optimizer": "muon", "learning_rate": size.learning_rate, "weight_decay": 0.05}
    return _overlaid(sections, given)


def estimated_tokens(pairs: Iterable[tuple[str, str]]) -> float:
    """Counts the longer side of each pair, as a batch does."""
    return sum(max(len(source.encode()), len(target.encode())) for source, target in pairs) / BYTES_PER_TOKEN


def fine_tuning_steps(tokens: float, batch_tokens: int) -> int:
    return 10 * min(max(3, round(_FINE_TUNING_EPOCHS * tokens / batch_tokens / 10)), 10_000)


def fine_tuning_rate(model: Mapping[str, Any]) -> float:
    """Returns the learning rate, which is larger for LoRA since its factors start from nothing."""
    return 3e-4 if model.get("lora") is None else 3e-3


def distinct_characters(pairs: Iterable[tuple[str, str]]) -> str:
    seen = np.zeros(sys.maxunicode + 1, bool)
    unread = iter(pairs)
    while chunk := list(itertools.islice(unread, 2000)):
        seen[np.frombuffer("".join(map("".join, chunk)).encode("utf-32-le"), "<u4")] = True
    return "".join(map(chr, np.flatnonzero(seen)))


def _schedule(size: _Size, tokens: float, steps: Any) -> dict[str, Any]:
    if not isinstance(steps, int):
        steps = 100 * min(max(3, round(size.epochs * tokens / size.batch_tokens / 100)), 1000)
    return {
        "steps": steps,
        "batch_tokens": size.batch_tokens,
        "warmup_steps": min(steps // 10, 1000),
        "validate_every": max(steps // 10, 50),
        "select_by": "chrf",  # it still tells checkpoints apart where BLEU is near 0
        "patience": 4,
    }


def _model(size: _Size, given: Mapping[str, Any]) -> dict[str, Any]:
    """Sizes a Transformer, unless the user has named a preset or another kind of encoder or decoder."""
    if "preset" in given:
        return {}
    stack = {"layers": size.layers, "heads": max(4, size.width // 64), "feedforward": 2 * size.width}
    kinds = {side: _section(given, side).get("kind", "transformer") for side in ("encoder", "decoder")}
    stacks = {side: stack for side, kind in kinds.items() if kind == "transformer"}
    return {"width": size.width, "dropout": size.dropout, **stacks}


def _section(values: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    """Returns a section, or an empty one if it is no mapping, which the config's own checks refuse later."""
    return section if isinstance(section := values.get(name), Mapping) else {}


def _overlaid(base: Any, top: Any) -> Any:
    if isinstance(base, Mapping) and isinstance(top, Mapping):
        return {**base, **{key: _overlaid(base.get(key), value) for key, value in top.items()}}
    return top
