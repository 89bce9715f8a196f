"""Scores a corpus whose references are in several scripts, each line with the tokenizer for its own."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np
import regex

from s2sjax.metrics.measurement import Metric, ScoreOptions
from s2sjax.metrics.ngrams import UNSPACED

# `han` is Chinese, and `unspaced` any other script with no spaces. `segmented` has characters of those, but
# also spaces between its words, or too few characters to tell.
Script = Literal["spaced", "segmented", "han", "unspaced"]

_UNSPACED_RUN = regex.compile(rf"[{UNSPACED}]+")
_NOT_HAN = regex.compile(rf"[[{UNSPACED}]--\p{{Han}}]", regex.VERSION1)


def script_of(text: str) -> Script:
    if text.isascii() or not (runs := _UNSPACED_RUN.findall(text)):
        return "spaced"
    # Text that someone has already cut into words has few runs of three characters.
    if sum(len(run) for run in runs if len(run) >= 3) <= len(text.split()):
        return "segmented"
    return "unspaced" if _NOT_HAN.search(text) else "han"


class FittedOptions(ScoreOptions):
    """Options that are fitted to a corpus's references, so that any part of it is scored as the whole is."""

    other_tokenizers: tuple[tuple[Script, str], ...] = ()  # for the scripts that `tokenize` does not suit
    accented: bool = False  # whether ROUGE must keep accented letters inside their words


class ByScript:
    """Counts each line with the form of one metric that has the tokenizer for the line's script."""

    def __init__(self, main: Metric, options: FittedOptions) -> None:
        self._main = main
        self._others = {script: main.with_tokenizer(name) for script, name in options.other_tokenizers}

    def count(self, hypothesis: str, references: Sequence[str]) -> np.ndarray:
        return np.array(self._others.get(script_of(references[0]), self._main).count(hypothesis, references))

    def signature(self, key: str, nrefs: int | str) -> str:
        """Joins the values in which the lines differ, as in `tok:13a+zh`."""
        fields: dict[str, list[str]] = {}
        signatures = (metric.signature(key, nrefs) for metric in (self._main, *self._others.values()))
        for field in dict.fromkeys(itertools.chain(*(signature.split("|") for signature in signatures))):
            name, colon, value = field.partition(":")
            fields.setdefault(name + colon, []).append(value)
        return "|".join(name + "+".join(values) for name, values in fields.items())
