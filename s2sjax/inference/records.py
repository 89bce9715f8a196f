"""Results as JSON-ready records, token by token."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sjax.inference.decoding import Result
from s2sjax.inference.inspection import Inspected
from s2sjax.inference.task import Task

Record = dict[str, Any]


def as_record(task: Task, result: Result, inspected: Sequence[Inspected], *, attention: bool) -> Record:
    """Token log-probabilities come from one teacher-forced pass, so the search need not carry them."""
    tokenizer, source = task.bundle.tokenizer, result.source
    record: Record = {"source": result.line, "text": result.text, "hypotheses": []}
    if attention:
        record["source_tokens"] = tokenizer.pieces(*source)
    for output, seen in zip(result.outputs, inspected, strict=True):
        views = {"attention": seen.attention, "copy": seen.copy} if attention else {}
        record["hypotheses"].append(
            {
                "text": output.text,
                "score": round(output.score, 5),
                "log_prob": round(float(seen.log_probs.sum()), 5),  # the model's, forced tokens and all
                "complete": output.complete,
                "tokens": tokenizer.pieces(output.ids, source.own_words),
                "token_log_probs": rounded(seen.log_probs),
                **{name: rounded(view) for name, view in views.items() if view is not None},
            }
        )
    return record


def rounded(figures: Any) -> Any:
    return np.asarray(figures, float).round(5).tolist()
