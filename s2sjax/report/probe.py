"""Runs a model on a few sentences, and lays out what it did at each token: as samples, and as a tree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from s2sjax.data.encoded import padded
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.generator import Generator
from s2sjax.inference.results import Input, Output, Result
from s2sjax.inference.shapes import round_up
from s2sjax.inference.task import Task
from s2sjax.report.trace import Finished, Node, Trace, trace_beam
from s2sjax.search.problem import Request

BOX_WIDTH, BOX_HEIGHT = 132, 24
_COLUMN, _ROW, _MARGIN = BOX_WIDTH + 8, BOX_HEIGHT + 26, 30
_BROKEN = "\ufffd"
_MOST_BYTES = 4  # of a character in UTF-8
_STEPS_AFTER_OUTPUT = 3
_MOST_CHARACTERS = 300  # of a box's text, or the page would grow with the square of the steps


class Sample(NamedTuple):
    source: str
    reference: str | None
    output: Output | None  # None if no output meets the constraints
    read: list[str]  # the source's tokens
    written: list[str]  # the output's


class Box(NamedTuple):
    x: int
    y: int
    label: str
    text: str  # the hypothesis so far
    node: Node
    chosen: bool  # whether it leads to the output
    edge: str  # from its parent, as an SVG path


class Tree(NamedTuple):
    source: str
    rows: list[list[Box]]
    ranking: list[tuple[str, Finished]]  # each with its text
    width: int
    height: int
    later_steps: int  # those that came well after the output's end, and start folded away
    folded_height: int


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
        trace = trace_beam(
            self._generator.engine(task).model, request, task.rules(task.room(length)), specials
        )
        return lay_out(text, trace, self._tokenizer, source.own_words)


def lay_out(source: str, trace: Trace, tokenizer: Tokenizer, own_words: Sequence[str]) -> Tree:
    """Places a box for each hypothesis: a row for each step, with the likeliest on the left."""
    output = trace.ranking[0].ids if trace.ranking else ()
    lefts: dict[tuple[int, ...], int] = {(): _MARGIN}
    rows = []
    for step, nodes in enumerate(trace.steps):
        y, row = (step + 1) * _ROW - BOX_HEIGHT, []
        for rank, node in enumerate(nodes):
            x = lefts[node.ids] = _MARGIN + rank * _COLUMN
            label, text = last_label(tokenizer, node.ids, own_words), tokenizer.decode(node.ids, own_words)
            text = text if len(text) <= _MOST_CHARACTERS else "…" + text[-_MOST_CHARACTERS:]
            edge = _edge(lefts[node.ids[:-1]], x, y)
            row.append(Box(x, y, label, text, node, node.ids == output[: step + 1], edge))
        rows.append(row)
    ranking = [(tokenizer.decode(finished.ids, own_words), finished) for finished in trace.ranking]
    later = max(0, len(rows) - len(output) - _STEPS_AFTER_OUTPUT) if output else 0
    width, height = max(lefts.values()) + _COLUMN, len(rows) * _ROW + 4
    return Tree(source, rows, ranking, width, height, later, height - later * _ROW)


def _edge(parent_left: int, left: int, top: int) -> str:
    start, end, above = parent_left + BOX_WIDTH // 2, left + BOX_WIDTH // 2, top - (_ROW - BOX_HEIGHT)
    middle = (above + top) // 2
    return f"M{start} {above}C{start} {middle} {end} {middle} {end} {top}"


def last_label(tokenizer: Tokenizer, ids: Sequence[int], own_words: Sequence[str]) -> str:
    """Returns a readable label for the last token, with `▁` where a subword starts a word.

    A vocabulary of bytes, as BART's, spells its pieces in a code of its own and may cut a character
    in parts. There the character goes to the token that completes it, and the others show `…`.
    """
    [piece], text = tokenizer.pieces(ids[-1:], own_words), tokenizer.decode(ids[-1:], own_words)
    if _BROKEN in text and _BROKEN not in piece:
        whole = tokenizer.decode(ids[-_MOST_BYTES:], own_words)
        return whole[-1] if whole[-1] != _BROKEN else "…"
    opens_word = piece.startswith(("▁", "Ġ")) and not text.startswith(piece[0])
    return "▁" + text if opens_word else text or piece


def labels(tokenizer: Tokenizer, ids: Sequence[int], own_words: Sequence[str]) -> list[str]:
    return [last_label(tokenizer, ids[: place + 1], own_words) for place in range(len(ids))]
