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


class Likelihood(NamedTuple):
    input: Input
    source: Source
    target: str
    ids: list[int]
    log_probs: Float[np.ndarray, " target"]


def score_pairs(
    engine: Engine, task: Task, sources: Sequence[str], targets: Sequence[str], first_line: int = 1
) -> Iterator[Likelihood]:
    """Teacher-forces each pair, just as it is given."""
    for start in range(0, len(sources), _PAIRS_AT_ONCE):
        part, line = slice(start, start + _PAIRS_AT_ONCE), first_line + start
        inputs = [Input(text, number) for number, text in enumerate(sources[part], line)]
        encoded = task.sources(inputs)
        ids = task.bundle.tokenizer.encode_targets(targets[part], encoded if task.bundle.copies else None)
        check_targets(task, ids, line)
        views = inspect_pairs(engine, [source.ids for source in encoded], ids)
        yield from map(Likelihood, inputs, encoded, targets[part], ids, (seen.log_probs for seen in views))


def check_targets(task: Task, targets: Sequence[list[int]], first_line: int = 1) -> None:
    for line, ids in enumerate(targets, first_line):
        if len(ids) > (limit := task.bundle.target_limit):
            raise UserError(f"target {line} has {len(ids):,} tokens, and this model writes at most {limit:,}")


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))  # beyond which a float overflows
