"""A finished line as a record for JSON, token by token."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sjax.documents.translation import Finished, FinishedLine, FinishedPart
from s2sjax.inference.bundle import MAX_SOURCE_LENGTH
from s2sjax.inference.likelihood import Likelihood, perplexity
from s2sjax.inference.results import Output
from s2sjax.inference.task import UNKNOWN, Task
from s2sjax.search.config import For

Record = dict[str, Any]

_WORD_KEYS = ("words", "word_confidences", "alignments")


def line_record(task: Task, line: FinishedLine, *, attention: bool) -> Record:
    """The record of a whole line. If the line was cut, it adds up those of its `sentences`."""
    parts = [_part_record(task, part, attention) for part in line.parts]
    if line.layout.paragraph is None:
        return parts[0] | {"source": line.layout.line.text}
    record: Record = {"source": line.layout.line.text, "text": "", "hypotheses": []}
    # A table for a whole page would grow with the square of its length.
    attention &= sum(len(part.result.source.ids) for part in line.parts) <= MAX_SOURCE_LENGTH
    for key in ["source_tokens"] * attention + ["source_words"] * task.config.alignments:
        record[key] = [item for part in parts for item in part[key]]
    for rank, text in enumerate(line.texts):
        chosen: list[Record] = [[{}, *part["hypotheses"][: rank + 1]][-1] for part in parts]
        record["hypotheses"].append({"text": text} | _joined(task, parts, chosen, attention))
    if task.config.purpose is For.EXACT:
        record["proved"] = all(part["proved"] for part in parts)
    return _with_best(task, record) | {"sentences": parts}


def pair_record(task: Task, pair: Likelihood) -> Record:
    """The record of a pair that was scored."""
    return {
        "log_prob": float(pair.log_probs.sum()),
        "perplexity": perplexity(-float(pair.log_probs.mean())),
        "tokens": task.bundle.tokenizer.pieces(pair.ids, pair.source.own_words),
        "token_ids": pair.ids,
        "token_log_probs": rounded(pair.log_probs),
    }


def mean_loss(records: Sequence[Record]) -> float:
    """The negative log-probability of a token of scored pairs, end tokens included."""
    return -sum(record["log_prob"] for record in records) / sum(len(record["tokens"]) for record in records)


def perplexity_score(records: Sequence[Record]) -> Record:
    """The pairs' perplexity, as a metric's entry. It compares only models with one vocabulary."""
    tokens = sum(len(record["tokens"]) for record in records)
    return {
        "score": perplexity(mean_loss(records)),
        "signature": f"per:model token|end:counted|tokens:{tokens}",
    }


def rounded(figures: Any) -> Any:
    return np.asarray(figures, float).round(5).tolist()


def _part_record(task: Task, part: FinishedPart, attention: bool) -> Record:
    result, outputs = part.result, zip(part.result.outputs, part.outputs, strict=False)
    hypotheses = [_hypothesis(task, part, output, finished, attention) for output, finished in outputs]
    record: Record = {"source": part.part.text, "text": part.outputs[0].text, "hypotheses": hypotheses}
    if task.config.purpose is For.EXACT:
        record["proved"] = result.proved is not False  # a blank line has nothing to prove
    if attention:
        record["source_tokens"] = task.bundle.tokenizer.pieces(*result.source)
    if task.config.alignments:
        record["source_words"] = list(part.source_words)
    return _with_best(task, record)


def _hypothesis(
    task: Task, part: FinishedPart, output: Output, finished: Finished, attention: bool
) -> Record:
    """One output's entry. Its figures come from a teacher-forced pass, so the search need not carry them."""
    seen, fills = output.inspected, iter(output.fills)
    assert seen is not None
    pieces = task.bundle.tokenizer.pieces(output.ids, part.result.source.own_words)
    views = {"attention": seen.attention, "copy": seen.copy} if attention else {}
    hypothesis = {
        "text": finished.text,
        "score": round(output.score, 5),
        "log_prob": round(float(seen.log_probs.sum()), 5),  # the model's, forced tokens and all
        "complete": output.complete,
        "tokens": [(piece == UNKNOWN and next(fills, "")) or piece for piece in pieces],
        "token_ids": output.ids,
        "token_log_probs": rounded(seen.log_probs),
        **{name: rounded(view) for name, view in views.items() if view is not None},
    }
    if output.utility is not None:
        hypothesis["utility"] = round(output.utility, 5)
    if task.config.alignments:
        hypothesis["words"] = [word.text for word in finished.words]
        hypothesis["word_confidences"] = rounded([word.confidence for word in finished.words])
        hypothesis["alignments"] = [
            [word.link, i] for i, word in enumerate(finished.words) if part.source_words
        ]
    return hypothesis


def _joined(task: Task, parts: Sequence[Record], chosen: Sequence[Record], attention: bool) -> Record:
    """One hypothesis from each part, as one. A part that was copied has an empty hypothesis."""
    whole: dict[str, Any] = {
        key: round(sum(each.get(key, 0) for each in chosen), 5) for key in ("score", "log_prob")
    }
    whole["complete"] = all(
        each.get("complete", bool(part["text"])) for part, each in zip(parts, chosen, strict=True)
    )
    if utilities := [each["utility"] for each in chosen if "utility" in each]:
        whole["utility"] = round(sum(utilities) / len(utilities), 5)
    listed = ["tokens", "token_ids", "token_log_probs"] + [
        "words",
        "word_confidences",
    ] * task.config.alignments
    for key in listed + ["copy"] * (attention and task.bundle.copies):
        whole[key] = [item for each in chosen for item in each.get(key, ())]
    if attention:
        import scipy.linalg

        blocks = [
            np.reshape(each.get("attention", ()), (-1, len(part["source_tokens"])))
            for part, each in zip(parts, chosen, strict=True)
        ]
        whole["attention"] = scipy.linalg.block_diag(*blocks).tolist() if blocks else []
    if task.config.alignments:
        whole["alignments"], read, written = [], 0, 0
        for part, each in zip(parts, chosen, strict=True):
            whole["alignments"] += [[read + i, written + j] for i, j in each.get("alignments", ())]
            read, written = read + len(part["source_words"]), written + len(each.get("words", ()))
    return whole


def _with_best(task: Task, record: Record) -> Record:
    best = record["hypotheses"][0] if record["hypotheses"] else record
    return (
        record
        | {"text": best["text"]}
        | {key: best.get(key, []) for key in _WORD_KEYS * task.config.alignments}
    )
