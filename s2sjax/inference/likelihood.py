"""How likely the model finds given pairs."""

import math
from collections.abc import Sequence

from s2sjax.errors import UserError
from s2sjax.inference.engine import Engine
from s2sjax.inference.inspection import inspect_pairs
from s2sjax.inference.records import Record, rounded
from s2sjax.inference.tally import Tally
from s2sjax.inference.task import Task

_PAIRS_AT_ONCE = 2048


def score_pairs(
    engine: Engine, task: Task, sources: Sequence[str], targets: Sequence[str], tally: Tally | None = None
) -> list[Record]:
    if len(sources) != len(targets):
        raise UserError(f"there are {len(sources)} sources but {len(targets)} targets")
    tokenizer, records = task.bundle.tokenizer, []
    for start in range(0, len(sources), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        encoded = task.encode(sources[part], start + 1)
        ids = tokenizer.encode_targets(targets[part], encoded if task.bundle.copies else None)
        check_targets(task, ids, start + 1)
        if tally:
            for pair in zip(sources[part], encoded, targets[part], ids, strict=True):
                tally.add_pair(*pair)
        inspected = inspect_pairs(engine, [source.ids for source in encoded], ids, tokenizer.specials)
        records += [
            {
                "log_prob": float(seen.log_probs.sum()),
                "perplexity": _exp(-float(seen.log_probs.mean())),
                "tokens": tokenizer.pieces(target, source.own_words),
                "token_log_probs": rounded(seen.log_probs),
            }
            for source, target, seen in zip(encoded, ids, inspected, strict=True)
        ]
    return records


def check_targets(task: Task, targets: Sequence[list[int]], first_line: int = 1) -> None:
    for line, ids in enumerate(targets, first_line):
        if len(ids) > (limit := task.bundle.target_limit):
            raise UserError(f"target {line} has {len(ids):,} tokens, and this model writes at most {limit:,}")


def mean_loss(records: Sequence[Record]) -> float:
    """The negative log-probability of a token, end tokens included."""
    return -sum(record["log_prob"] for record in records) / sum(len(record["tokens"]) for record in records)


def perplexity_score(records: Sequence[Record]) -> Record:
    """In the form of a metric's entry. It is comparable only between models with one vocabulary."""
    tokens = sum(len(record["tokens"]) for record in records)
    return {"score": _exp(mean_loss(records)), "signature": f"per:model token|end:counted|tokens:{tokens}"}


def _exp(loss: float) -> float:
    return math.exp(min(loss, 700))  # beyond which a float overflows
