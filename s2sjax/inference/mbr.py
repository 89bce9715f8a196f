"""Minimum Bayes risk (Eikema and Aziz 2020): the candidate with the highest mean utility against all."""

import reprlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from s2sjax.errors import UserError
from s2sjax.inference.results import Result

# From a source, its hypotheses and its references to an array [hypotheses, references]. Higher is better.
Utility = Callable[[str, list[str], list[str]], Any]


def built_in_utility(name: str | None) -> Utility:
    from s2sjax.metrics.pairwise import pairwise_bleu, pairwise_chrf  # sacreBLEU is slow to import

    pairwise = pairwise_bleu if name == "bleu" else pairwise_chrf
    return lambda source, hypotheses, references: pairwise(hypotheses, references)


def by_utility(result: Result, utility: Utility) -> Result:
    """Gives each output its expected utility, and ranks them by it. Repeats of a text come last."""
    counts = Counter(output.text for output in result.outputs)
    if not counts:
        return result
    # Samples repeat, so each different pair is scored once.
    table = _checked(utility(result.input.text, list(counts), list(counts)), len(counts), result.input.line)
    means = dict(zip(counts, np.average(table, 1, list(counts.values())).tolist(), strict=True))
    outputs = [output._replace(utility=means[output.text]) for output in result.outputs]
    firsts = {output.text: output for output in reversed(outputs)}
    outputs.sort(key=lambda output: (output is not firsts[output.text], -means[output.text]))
    return result._replace(outputs=outputs)


def _checked(returned: Any, count: int, line: int) -> np.ndarray:
    wanted = f"line {line:,}: the utility should return numbers of shape [hypotheses, references]"
    try:
        table = np.asarray(returned, float)
    except (TypeError, ValueError):
        raise UserError(f"{wanted}, not {reprlib.repr(returned)}") from None
    if table.shape != (count, count):
        raise UserError(f"{wanted}, here {[count, count]}, not {list(table.shape)}")
    if not np.isfinite(table).all():
        raise UserError(f"line {line:,}: the utility returned a NaN or an infinity")
    return table
