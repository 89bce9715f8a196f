"""How likely the model finds given pairs."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from s2sjax.data.tokenizers.base import Source
from s2sjax.errors import UserError
from s2sjax.inference.engine import Engine
from s2sjax.inference.inspection import inspect_pairs
from s2sjax.inference.results import Input
from s2sjax.inference.task import Task

_PAIRS_AT_ONCE = 2048

TextOrIds = str | list[int]


class Likelihood(NamedTuple):
    input: Input
    source: Source
    target: str | None  # None if it was given as ids. Such a source's input is blank.
    ids: list[int]
    log_probs: Float[np.ndarray, " target"]


def score_pairs(
    engine: Engine,
    task: Task,
    sources: Sequence[TextOrIds],
    targets: Sequence[TextOrIds],
    first_line: int = 1,
) -> Iterator[Likelihood]:
    """Teacher-forces each pair, just as it is given."""
    for start in range(0, len(sources), _PAIRS_AT_ONCE):
        part, line = slice(start, start + _PAIRS_AT_ONCE), first_line + start
        inputs = [Input(_text(given) or "", number) for number, given in enumerate(sources[part], line)]
        pairs = zip(sources[part], task.sources(inputs), strict=True)
        encoded = [read if isinstance(given, str) else Source(given) for given, read in pairs]
        texts = list(map(_text, targets[part]))
        ids = task.bundle.tokenizer.encode_targets(
            [text or "" for text in texts], encoded if task.bundle.copies else None
        )
        ids = [
            own if isinstance(given, str) else given for given, own in zip(targets[part], ids, strict=True)
        ]
        check_targets(task, ids, line)
        for number, (given, source, target) in enumerate(zip(sources[part], encoded, ids, strict=True), line):
            _check_ids(task, number, [] if isinstance(given, str) else given, target, len(source.own_words))
        views = inspect_pairs(engine, [source.ids for source in encoded], ids)
        yield from map(Likelihood, inputs, encoded, texts, ids, (seen.log_probs for seen in views))


def _text(given: TextOrIds) -> str | None:
    return given if isinstance(given, str) else None


def _check_ids(task: Task, line: int, source: list[int], target: list[int], own_words: int) -> None:
    """Refuses ids that the model lacks, for which JAX would read others."""
    size, limit = task.bundle.model.vocab_size, task.bundle.source_limit
    if len(source) > limit:
        raise UserError(f"source {line} has {len(source):,} tokens, and this model reads at most {limit:,}")
    for side, ids, known in (
        ("source", source, size),
        ("target", target, size + own_words * task.bundle.copies),
    ):
        if outside := [token for token in ids if not 0 <= token < known]:
            raise UserError(f"{side} {line} has the token {outside[0]}; this model's are 0 to {size - 1:,}")


def check_targets(task: Task, targets: Sequence[list[int]], first_line: int = 1) -> None:
    for line, ids in enumerate(targets, first_line):
        if len(ids) > (limit := task.bundle.target_limit):
            raise UserError(f"target {line} has {len(ids):,} tokens, and this model writes at most {limit:,}")


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))  # beyond which a float overflows
