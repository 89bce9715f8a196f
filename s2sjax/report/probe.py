"""Runs a model on a few sentences, and keeps what it did at each token."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from s2sjax.data.encoded import padded
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.decoding import Result, decode_windows, refined
from s2sjax.inference.engine import Engine
from s2sjax.inference.inspection import inspect_pairs
from s2sjax.inference.shapes import round_up
from s2sjax.inference.task import Task
from s2sjax.report.trace import trace_beam
from s2sjax.report.tree import Tree, labels, lay_out
from s2sjax.search.problem import Request


class Written(NamedTuple):
    """One token of an output."""

    label: str
    probability: float
    copy: float | None
    attention: list[float] | None  # on each token of the source


class Sample(NamedTuple):
    source: str
    reference: str | None
    output: str
    read: list[str]  # the source's tokens
    written: list[Written]  # empty if no output meets the constraints
    complete: bool


class Probe:
    def __init__(self, bundle: Bundle) -> None:
        """Decodes as `generate` does. The tree is always of a beam, and has no glossary."""
        layers = [*bundle.defaults, {"n_best": 1, "truncate": True}]
        self.task = Task(bundle, DecodeConfig.layered(*layers))
        layers.append({"glossary": None})
        self.beam_task = Task(bundle, DecodeConfig.layered(*layers, {"strategy": "beam"}))
        if self.beam_task.search.strategy == "greedy":  # which is what a beam of 1 is under our own rule
            self.beam_task = Task(bundle, DecodeConfig.layered(*layers, {"beam_rule": "default"}))
        self._tokenizer = self.task.bundle.tokenizer  # which is set to the run's languages
        self._engine = Engine(bundle.model, self._tokenizer.specials, self.task.config.precision, keep=True)

    def decode(self, sources: Sequence[str]) -> list[Result]:
        windows = decode_windows(self._engine, self.task, sources)
        return [result for window in windows for result in refined(self._engine, self.task, window)]

    def samples(self, sources: Sequence[str], references: Sequence[str | None]) -> list[Sample]:
        results = self.decode(sources)
        outputs = [result.outputs[0].ids if result.outputs else [] for result in results]
        views = inspect_pairs(
            self._engine, [r.source.ids for r in results], outputs, self._tokenizer.specials
        )
        samples = []
        for result, reference, ids, seen in zip(results, references, outputs, views, strict=True):
            written = [
                Written(
                    label,
                    float(np.exp(seen.log_probs[place])),
                    None if seen.copy is None else float(seen.copy[place]),
                    None if seen.attention is None else seen.attention[place].tolist(),
                )
                for place, label in enumerate(labels(self._tokenizer, ids, result.source.own_words))
            ]
            read, complete = labels(self._tokenizer, *result.source), all(o.complete for o in result.outputs)
            samples.append(Sample(result.line, reference, result.text, read, written, complete))
        return samples

    def tree(self, text: str) -> Tree:
        task, specials = self.beam_task, self._tokenizer.specials
        [source] = task.encode([text])
        length = round_up(len(source.ids), fine=False)
        limits, seeds = np.array([task.limit(len(source.ids))], np.int32), np.zeros((1, 2), np.uint32)
        request = Request(padded([source.ids], 1, length, specials.pad), limits, seeds)  # type: ignore[arg-type]
        trace = trace_beam(self._engine.model, request, task.rules(length), specials)
        return lay_out(text, trace, self._tokenizer, source.own_words)
