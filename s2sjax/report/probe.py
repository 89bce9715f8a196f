"""Runs a model on a few sentences, and keeps what it did at each token."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from s2sjax.data.encoded import padded
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.generator import Generator
from s2sjax.inference.results import Input, Output, Result
from s2sjax.inference.shapes import round_up
from s2sjax.inference.task import Task
from s2sjax.report.trace import trace_beam
from s2sjax.report.tree import Tree, labels, lay_out
from s2sjax.search.problem import Request


class Sample(NamedTuple):
    source: str
    reference: str | None
    output: Output | None  # None if no output meets the constraints
    read: list[str]  # the source's tokens
    written: list[str]  # the output's


class Probe:
    """Decodes as `generate --raw` does, and traces a beam search whatever the run's own strategy."""

    def __init__(self, bundle: Bundle) -> None:
        options = {"n_best": 1, "truncate": True, "raw": True, "glossary": None}
        self.task, self.beam_task = Task.of(bundle, options), Task.of(bundle, options, {"strategy": "beam"})
        if self.beam_task.search.strategy == "greedy":  # which is what a beam of 1 is under our own rule
            self.beam_task = Task.of(bundle, options, {"beam_rule": "default"})
        self._tokenizer = self.task.bundle.tokenizer  # which is set to the run's languages
        self._generator = Generator(bundle)

    def decode(self, sources: Sequence[str], *, inspect: bool = False) -> list[Result]:
        inputs = [Input(text, line, inspect=inspect) for line, text in enumerate(sources, 1)]
        return list(self._generator.run(self.task, inputs))

    def samples(self, sources: Sequence[str], references: Sequence[str | None]) -> list[Sample]:
        samples = []
        for result, reference in zip(self.decode(sources, inspect=True), references, strict=True):
            output, own_words = next(iter(result.outputs), None), result.source.own_words
            read = labels(self._tokenizer, result.source.ids, own_words)
            written = labels(self._tokenizer, output.ids, own_words) if output else []
            samples.append(Sample(result.input.text, reference, output, read, written))
        return samples

    def tree(self, text: str) -> Tree:
        task, specials = self.beam_task, self._tokenizer.specials
        [source] = task.encode([text])
        length = round_up(len(source.ids), fine=False)
        limits, seeds = np.array([task.limit(len(source.ids))], np.int32), np.zeros((1, 2), np.uint32)
        request = Request(padded([source.ids], 1, length, specials.pad), limits, seeds)  # type: ignore[arg-type]
        trace = trace_beam(self._generator.engine(task).model, request, task.rules(length), specials)
        return lay_out(text, trace, self._tokenizer, source.own_words)
