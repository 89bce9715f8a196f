"""One sentence on its way through a search, and many of them as arrays."""

import functools
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from s2sjax.data.encoded import padded
from s2sjax.data.tokenizers.base import Source
from s2sjax.inference.results import Input, Output, Result
from s2sjax.inference.shapes import round_up
from s2sjax.inference.task import Task
from s2sjax.search.exact import ExactHypotheses
from s2sjax.search.problem import Hypotheses, Request, Terms
from s2sjax.search.rules import Options

_PART_STRIDE = 0x9E3779B9  # odd, so that each sentence of a line has a seed of its own


class Job:
    """An input in tokens. Making one refuses a bad input, so that it never reaches other callers' batch."""

    def __init__(self, task: Task, given: Input, source: Source, *, fine_shapes: bool = False) -> None:
        self.task, self.input, self.source, self.constraints = task, given, source, task.constraints(given)
        limit = task.limit(len(source.ids), self.constraints.size)
        self.limit, self.min_length = min(limit, given.limit or limit), task.min_length(source)
        # What it needs of a batch's shape.
        self.length = round_up(len(source.ids), fine=fine_shapes)
        self.room = task.room(self.length, self.constraints.size, at_first=True)
        self.has_all_room = False
        self.found: Future[Hypotheses | ExactHypotheses | None] = (
            Future()
        )  # cancelling it frees the job's row
        if not given.text.strip():
            self.found.set_result(None)

    def take_all_room(self) -> None:
        self.room, self.has_all_room = self.task.room(self.length, self.constraints.size), True

    def result(self) -> Result:
        """Waits for the search, and spells what it found."""
        task, found, outputs = self.task, self.found.result(), []
        # An end token that was forced at the limit is a cut all the same.
        forced_at = None if task.search.forced_last_token is None else self.limit
        spelt = functools.cache(lambda ids: task.text(ids, self.source))  # samples repeat
        for tokens, length, log_prob, score in zip(*(found or ())[:4], strict=True):
            if ids := tokens[:length].tolist():
                complete = (
                    ids[-1] in (task.bundle.tokenizer.specials.end, *task.search.end_tokens)
                    and len(ids) != forced_at
                )
                outputs.append(Output(spelt(tuple(ids)), ids, float(score), float(log_prob), complete))
        proved = bool(found.proved) if isinstance(found, ExactHypotheses) else None
        return Result(self.input, self.source, outputs, proved)

    def show(self, ids: list[int]) -> None:
        """Gives the caller the text so far. It stops at an unknown token, which is filled in at the end."""
        if self.input.on_text and self.task.bundle.tokenizer.specials.unknown not in ids:
            self.input.on_text(self.task.text(ids, self.source))

    def options(self, room: int) -> Options:
        prefix = self.constraints.prefix
        own = self.task.rules(room).options if prefix is None else Options.of(self.task.search, room, prefix)
        return own._replace(min_length=np.int32(self.min_length))  # type: ignore[arg-type]

    @property
    def seed(self) -> tuple[int, int]:
        return (self.task.config.seed + self.input.part * _PART_STRIDE) % 2**32, self.input.line - 1


def as_request(task: Task, jobs: Sequence[Job | None], length: int, room: int) -> Request:
    """Lays out a row for each job of the task's method, and a filler row for each None."""
    sources = [job.source.ids if job else [] for job in jobs]
    source = padded(sources if any(sources) else [[0]], len(jobs), length, task.bundle.tokenizer.specials.pad)
    limits = np.array([job.limit if job else 0 for job in jobs], np.int32)
    seeds = np.array([job.seed if job else (0, 0) for job in jobs], np.uint32)
    # A filler completes the rows of a batch that grows, so it must force no token.
    filler = task.rules(room).options._replace(opening=np.full(room, -1, np.int32))  # type: ignore[arg-type]
    each = [job.options(room) if job else filler for job in jobs]
    options: Any = (None if column[0] is None else np.array(column) for column in zip(*each, strict=True))
    # Terms get all the room of an output, so that none changes a shape.
    wanted = [job.constraints.terms if job else () for job in jobs]
    terms = None if task.config.glossary is None else Terms.of(wanted, len(jobs), room)
    indices = np.array([job.input.line - 1 if job else 0 for job in jobs], np.int32) if task.process else None
    return Request(source, limits, seeds, terms, Options(*options), indices)  # type: ignore[arg-type]
