"""The host's side of a search: which sentence is in which row, and when rows are given to new ones.

Where several devices share one copy of the model, they count as one device here.
"""

import contextlib
import dataclasses
import itertools
from collections.abc import Sequence
from concurrent.futures import InvalidStateError
from typing import Any

import numpy as np

from s2sjax.inference.config import CLOSED_BATCH_SIZE
from s2sjax.inference.engine import Engine
from s2sjax.inference.jobs import Job, as_request
from s2sjax.inference.shapes import Shape, closed_rows, rows_for
from s2sjax.inference.task import Task
from s2sjax.interface import Memory, Seq2Seq, Specials, Tokens
from s2sjax.parallel.shards import on_host
from s2sjax.search import refill
from s2sjax.search.config import For
from s2sjax.search.problem import Hypotheses, Problem
from s2sjax.search.rules import Rules

# Between two looks at what has arrived or been cancelled, a core does about so many multiplications.
_WORK_BETWEEN_LOOKS, _LEAST_ROWS_OF_WORK = 10**10, 16
_MOST_STEPS, _STEPS_ON_A_CHIP, _STEPS_ON_A_MESH, _STEPS_OF_A_STREAM = 32, 8, 4, 2
_TOKENS_TO_ENCODE = 256  # enough for the CPU's kernels
_PLACES_FOR_A_LIVE_PREFIX = 4  # in exact search, whose bound leaves most of them empty


@dataclasses.dataclass
class RowSteps:
    """Counts the steps that rows have taken."""

    live: int = 0  # those of a sentence that was not done
    all: int = 0


class ClosedBatch:
    """Searches the sentences of one method a batch at a time, each to its end. Any model can do that."""

    def __init__(self, engine: Engine, task: Task, counts: RowSteps) -> None:
        self._engine, self._task, self._counts = (
            engine.with_specials(task.bundle.tokenizer.specials),
            task,
            counts,
        )
        self._entering: list[Job] = []
        self._rows: list[Job | None] = []  # device by device
        self._shape = Shape(0, 0, 0)
        # What the jobs need: their number, the most that one device holds, and the longest source and output.
        self._count = self._fullest = self._length = self._room = 0
        self._least = (0, 0)  # length and room

    @staticmethod
    def most_rows(engine: Engine, task: Task, length: int, room: int) -> int:
        """How many rows of that shape each device may have."""
        size, beams = task.config.batch_size, task.search.beams
        rows = closed_rows(size, length, beams * room)
        return min(rows, engine.capacity.rows(rows, beams, length, room))

    @property
    def jobs(self) -> list[Job]:
        return [*filter(None, self._rows), *self._entering]

    def offer(self, job: Job) -> bool:
        """Takes the job if there is a row for it."""
        length, room = (
            max(self._length, job.length, self._least[0]),
            max(self._room, job.room, self._least[1]),
        )
        rows = self.most_rows(self._engine, self._task, length, room)
        if self._count >= rows * self._engine.copies or self._fullest > rows:
            return False
        self._entering.append(job)
        self._count, self._length, self._room = self._count + 1, length, room
        return True

    def run(self, *, backlog: bool, shared: bool) -> list[Job]:
        """Searches on, and answers the jobs that finish. Returns those that must start again with more room.

        Args:
            backlog: Whether more jobs are waiting for a row.
            shared: Whether several callers are waiting for answers.
        """
        self._shape = rows, length, room = self._needed_shape()
        blanks = [None] * (rows * self._engine.copies - len(self._entering))
        request = as_request(self._task, [*self._entering, *blanks], length, room)
        found, steps = self._engine.search(request, self._task.rules(room))
        self._counts.live += int(steps.sum())
        self._counts.all += rows * int(steps.reshape(-1, rows).max(1).sum())
        for row, job in enumerate(self._entering):
            _answer(job, found, row)
        self._entering = []
        self._take_stock([])
        return []

    def compile(self) -> None:
        """Compiles what the jobs need. An open batch keeps them."""
        self.run(backlog=False, shared=False)

    def _take_stock(self, rooms: Sequence[int]) -> None:
        """Notes what the jobs need of a shape. `rooms` is what some need beyond their own."""
        jobs = self.jobs
        self._count, self._length = len(jobs), max([self._least[0], *(job.length for job in jobs)])
        self._room = max([self._least[1], *rooms, *(job.room for job in jobs)])
        self._fullest = max(map(len, self._taken_rows()))

    def _taken_rows(self) -> list[list[int]]:
        """For each device, those of its own rows that hold a job."""
        rows = len(self._rows) // self._engine.copies
        firsts = (device * rows for device in range(self._engine.copies))
        return [[row for row in range(rows) if self._rows[first + row]] for first in firsts]

    def _needed_shape(self) -> Shape:
        """The least shape for the jobs, but with no fewer rows than so far, which would be a new program."""
        most = self.most_rows(self._engine, self._task, self._length, self._room)
        rows = max(self._shape.rows, rows_for(self._count, self._engine.copies, most))
        return Shape(min(rows, most), self._length, self._room)


class OpenBatch(ClosedBatch):
    """Keeps one search going, and gives the rows of finished sentences to new ones.

    Its shape follows the sentences in it. Nothing here reads a clock, so the same work is done in the same
    batches every time.
    """

    def __init__(self, engine: Engine, task: Task, counts: RowSteps) -> None:
        super().__init__(engine, task, counts)
        self._pool: refill.Pool | None = None
        if engine.least_length:
            self._least = (engine.least_length, task.room(engine.least_length, at_first=True))

    @staticmethod
    def most_rows(engine: Engine, task: Task, length: int, room: int) -> int:
        capacity = engine.capacity
        if engine.has_kernels and task.search.purpose is For.EXACT:
            capacity = capacity._replace(hypotheses=capacity.hypotheses * _PLACES_FOR_A_LIVE_PREFIX)
        return capacity.rows(task.config.batch_size, task.search.beams, length, room)

    def compile(self) -> None:
        self._reshape(may_shrink=False)
        self._admit(len(self._entering))
        self._advance(finished=1, steps=0)

    def run(self, *, backlog: bool, shared: bool) -> list[Job]:
        self._entering = [job for job in self._entering if not job.found.cancelled()]
        self._rows = [None if job is None or job.found.cancelled() else job for job in self._rows]
        devices, group = self._engine.copies, self._group()
        # While others wait for a full pool, sentences enter in whole groups, which are cheaper to encode.
        is_full = backlog and any(self._rows) and self._count == len(self._rows)
        count = len(self._entering) - (len(self._entering) % (group * devices) if is_full else 0)
        if count:
            # The kernels skip padding, so a smaller shape would save a large model nothing.
            self._reshape(may_shrink=backlog and not (self._engine.has_kernels and self._engine.is_large))
            self._admit(count)
        if not any(self._rows):
            self._take_stock([])
            return []
        if backlog:
            finished = self._group() - len(self._entering)
        else:  # a pause costs a dispatch, so a crowd is answered a few at a time, within a few steps
            finished = self._count // 4 if shared else len(self._rows)
        return self._advance(finished, self._steps(backlog))

    def _encoded_at_once(self) -> int:
        """How many sources each device encodes together."""
        (rows, length, _), engine = self._shape, self._engine
        if not engine.is_large:
            return min(rows, max(8, rows * 3 // 4 if engine.has_kernels else rows // 16))
        return max(1, min(rows // 4, _TOKENS_TO_ENCODE // length) if engine.has_kernels else rows // 16)

    def _group(self) -> int:
        """How many rows are refilled together: few, where a dead row costs as much as a live one."""
        rows, engine = self._shape.rows, self._engine
        if engine.has_kernels and not engine.is_large and rows >= CLOSED_BATCH_SIZE:
            return self._encoded_at_once()  # a pause costs such a model more than its dead rows do
        return max(1, min(rows // 4, self._encoded_at_once())) if rows else 1

    def _steps(self, backlog: bool) -> int:
        """The most steps before the host looks again."""
        engine = self._engine
        hypotheses = self._task.search.beams * (self._count if engine.has_kernels else self._shape.rows)
        if backlog and engine.copies > 1:
            return _STEPS_ON_A_MESH
        if not backlog and any(job.input.on_text for job in self.jobs):
            return _STEPS_OF_A_STREAM
        if engine.platform != "cpu":
            return _STEPS_ON_A_CHIP
        steps = max(1, _WORK_BETWEEN_LOOKS // (engine.size * max(hypotheses, _LEAST_ROWS_OF_WORK)))
        return min(steps * 4 if backlog else max(steps, 2, self._count // 2), _MOST_STEPS)

    def _reshape(self, *, may_shrink: bool) -> None:
        """Moves the search into the shape that its jobs need, if they do not fit or a smaller one pays."""
        old, new = self._shape, self._needed_shape()
        fits = self._count <= len(self._rows) and new.length <= old.length and new.room <= old.room
        if new == old or (fits and not may_shrink):
            return
        blank = as_request(self._task, [None] * new.rows * self._engine.copies, new.length, new.room)
        rules, kept = self._task.rules(new.room), self._taken_rows()
        if any(kept):
            rows = np.array([row for own in kept for row in _filled(own, new.rows, 0)], np.int32)
            self._pool = self._engine.call(_resize, (self._pool, rows, blank), rules)
        else:
            self._pool = None  # frees its memory first
            self._pool = self._engine.call(refill.empty_pool, blank, rules)
        by_device = ([self._rows[device * old.rows + row] for row in own] for device, own in enumerate(kept))
        self._shape, self._rows = new, [job for own in by_device for job in _filled(own, new.rows, None)]

    def _admit(self, count: int) -> None:
        """Encodes that many of the entering jobs, and gives each a row on the device with most to spare."""
        engine, (rows, _, room) = self._engine, self._shape
        free = [sorted(set(range(rows)) - set(own)) for own in self._taken_rows()]
        placed: list[list[tuple[Job | None, int]]] = [[] for _ in free]
        for job in sorted(self._entering[:count], key=lambda job: -job.length):
            device = max(range(len(free)), key=lambda device: len(free[device]))
            placed[device].append((job, row := free[device].pop(0)))
            self._rows[device * rows + row] = job
        del self._entering[:count]
        most, size = max(map(len, placed)), self._encoded_at_once()
        size = 1 if engine.is_large and 4 * most <= size else size  # a few would be mostly padding
        for first in range(0, most, size):
            part = (pair for own in placed for pair in _filled(own[first : first + size], size, (None, rows)))
            jobs, places = zip(*part, strict=True)
            request = as_request(self._task, jobs, max(job.length for job in jobs if job), room)
            new = (np.array(places, np.int32), request, engine.call(_encode, request.source))
            self._pool = engine.call(_admit, new, self._task.rules(room), donated=self._pool)

    def _advance(self, finished: int, steps: int) -> list[Job]:
        (rows, _, room), vacant = self._shape, np.array([job is None for job in self._rows])
        # Devices stop by steps alone. Counting their rows together would cost a collective in every step.
        finished = max(1, finished) if self._engine.copies == 1 else rows
        pause = refill.Pause(np.int32(finished), np.int32(steps))  # type: ignore[arg-type]
        shared = (pause, self._task.rules(room))
        self._pool, report = self._engine.call(_advance, vacant, shared, donated=self._pool)
        done, step, found, taken = on_host(report)
        self._counts.all += rows * int(taken.sum())
        outgrown, rooms = [], []
        for row, (job, length) in enumerate(zip(self._rows, step.tolist(), strict=True)):
            if job and job.input.on_text and not done[row]:
                job.show(found.tokens[row, 0, :length].tolist())
            if job and (done[row] or length == room):
                self._rows[row] = None
                self._counts.live += length
                if done[row]:
                    _answer(job, found, row)
                else:
                    outgrown.append(job)
            elif job and length >= job.room:
                rooms.append(room)
        self._take_stock(rooms)
        return outgrown


def _filled(items: Sequence[Any], size: int, filler: Any) -> list[Any]:
    return [*items, *itertools.repeat(filler, size - len(items))]


def _answer(job: Job, found: Hypotheses, row: int) -> None:
    with contextlib.suppress(InvalidStateError):  # it has just been cancelled
        job.found.set_result(type(found)(*(field[row].copy() for field in found)))


# The programs, in the form that `Engine.call` takes.


def _encode(model: Seq2Seq, source: Tokens, shared: None, specials: Specials) -> Memory:
    return model.encode(source)


def _admit(model: Seq2Seq, given: Any, rules: Rules, specials: Specials) -> refill.Pool:
    pool, (rows, request, memory) = given
    return refill.admit(pool, rows, Problem(model, memory, request, rules, specials))


def _resize(model: Seq2Seq, given: Any, rules: Rules, specials: Specials) -> refill.Pool:
    pool, rows, blank = given
    return refill.resize(model, pool, rows, refill.empty_pool(model, blank, rules, specials))


def _advance(
    model: Seq2Seq, given: Any, shared: Any, specials: Specials
) -> tuple[refill.Pool, refill.Report]:
    return refill.advance(model, *given, *shared, specials)  # type: ignore[call-arg]
