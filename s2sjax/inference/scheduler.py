"""Shares batches among all who decode with one engine: files, streams, threads and coroutines."""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Hashable, Sequence
from concurrent.futures import InvalidStateError
from typing import NamedTuple

from s2sjax.data.tokenizers.base import Source
from s2sjax.forks import check_not_forked
from s2sjax.inference.batches import ClosedBatch, OpenBatch, RowSteps
from s2sjax.inference.engine import Engine
from s2sjax.inference.jobs import Job
from s2sjax.inference.results import Input
from s2sjax.inference.shapes import round_up, rows_for
from s2sjax.inference.task import Task

_THREAD_NAME = "s2sjax search"
_LONGEST_SENTENCE = 128  # tokens
_MOST_BATCHES = 4  # that a worker keeps going in turn, each for its own method
_FEWEST_TO_SHARE = 4  # of a large model's sentences, for a second core to be worth its own batch


class Scheduler:
    """Deals jobs out to the workers. Any thread may call it."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self._workers = engine, [_Worker(engine) for _ in range(engine.workers)]

    def jobs(self, task: Task, inputs: Sequence[Input]) -> list[Job]:
        """Tokenises and checks the inputs."""
        return self._jobs(task, inputs, task.sources(inputs))

    def _jobs(self, task: Task, inputs: Sequence[Input], sources: Sequence[Source]) -> list[Job]:
        pairs = zip(inputs, sources, strict=True)
        jobs = [Job(task, given, source, fine_shapes=self.engine.fine_shapes) for given, source in pairs]
        for job in jobs if self._kind(task) is ClosedBatch else ():
            job.take_all_room()
        return jobs

    def submit(self, jobs: Sequence[Job], caller: Hashable, *, may_close: bool = False) -> None:
        """Queues jobs of one task, longest first. Callers take turns, so a long queue holds up no other.

        With `may_close`, jobs that all get a row at once, with nothing else under way, make a closed batch.
        That is one program and one call, but it cannot be joined or cancelled.
        """
        check_not_forked()
        waiting = sorted((job for job in jobs if not job.found.done()), key=lambda job: -len(job.source.ids))
        if not waiting:
            return
        task, longest = waiting[0].task, waiting[0].length
        rows, loads = self.rows(task, longest), {worker: worker.load for worker in self._workers}
        count = -(-len(waiting) // (min(rows, _FEWEST_TO_SHARE) if self.engine.is_large else rows))
        chosen = sorted(loads, key=loads.__getitem__)[:count] if count < len(loads) else self._workers
        fits = len(waiting) <= len(chosen) * self.rows(task, longest, ClosedBatch)
        fits = fits and all(job.limit <= job.room for job in waiting)
        kind = ClosedBatch if may_close and fits and not any(loads.values()) else self._kind(task)
        for place, worker in enumerate(chosen):
            worker.take(waiting[place :: len(chosen)], caller, kind)
            if (
                self.engine.spans_hosts
            ):  # they must all run the same programs, so nothing else may come between
                worker.thread.join()

    def rows(self, task: Task, length: int = 32, kind: type[ClosedBatch] | None = None) -> int:
        """How many sentences of that length one worker searches at once."""
        room = task.room(length, at_first=self._kind(task) is OpenBatch)
        return (kind or self._kind(task)).most_rows(self.engine, task, length, room) * self.engine.copies

    def row_steps(self) -> RowSteps:
        """The counts of all searches so far."""
        counts = [worker.counts for worker in self._workers]
        return RowSteps(sum(each.live for each in counts), sum(each.all for each in counts))

    def warm_up(self, task: Task, source_length: int) -> None:
        """Compiles for any number of sources of up to that length, and for a batch that grows."""
        engine = self.engine
        lengths = {round_up(length, fine=engine.fine_shapes) for length in range(1, source_length + 1)}
        if engine.has_kernels:  # they skip padding, so one shape can serve all sentences and never change
            engine.least_length = max(engine.least_length, min(max(lengths), _LONGEST_SENTENCE))
        for length in lengths:
            for rows in self._sizes(task, length, ClosedBatch):
                self._compile(ClosedBatch(engine, task, RowSteps()), task, length, rows)
            sizes = self._sizes(task, length, OpenBatch) if self._kind(task) is OpenBatch else []
            for first, last in itertools.combinations_with_replacement(sizes, 2):
                batch = OpenBatch(engine, task, RowSteps())
                for rows in sorted({first, max(first, last - 1), last}):  # the last enters alone
                    self._compile(batch, task, length, rows)

    def _sizes(self, task: Task, length: int, kind: type[ClosedBatch]) -> list[int]:
        most = self.rows(task, length, kind) // self.engine.copies
        return sorted({rows_for(count, 1, most) for count in range(1, most + 1)})

    def _compile(self, batch: ClosedBatch, task: Task, length: int, rows: int) -> None:
        """Fills the batch up to so many rows on each device, and compiles for that."""
        count, source = (
            rows * self.engine.copies - len(batch.jobs),
            Source([self.engine.specials.end] * length),
        )
        if sum(map(batch.offer, self._jobs(task, [Input("-", limit=1)] * count, [source] * count))):
            batch.compile()

    def _kind(self, task: Task) -> type[ClosedBatch]:
        return OpenBatch if self.engine.refills else ClosedBatch


class _BatchKey(NamedTuple):
    """What the jobs of one batch have in common."""

    kind: type[ClosedBatch]
    method: Hashable
    has_all_room: bool  # the few that need it would make everyone's batch large


class _Worker:
    """A thread that runs for as long as it has jobs."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._lock, self._is_running = engine, threading.Lock(), False
        self.counts, self._in_batches = RowSteps(), list[Job]()
        # By caller and batch, in the order of their turns.
        self._queues: dict[tuple[Hashable, _BatchKey], deque[Job]] = {}
        self._batches: dict[_BatchKey, ClosedBatch] = {}

    @property
    def load(self) -> int:
        """How many jobs are still to be answered."""
        with self._lock:
            queued = sum(map(len, self._queues.values()))
            return queued + sum(not job.found.done() for job in self._in_batches)

    def take(self, jobs: Sequence[Job], caller: Hashable, kind: type[ClosedBatch]) -> None:
        with self._lock:
            for job in jobs:
                key = _BatchKey(kind, job.task.method, job.has_all_room)
                self._queues.setdefault((caller, key), deque()).append(job)
            if not self._is_running:
                self.thread = threading.Thread(target=self._work, name=_THREAD_NAME)
                self.thread.start()
                self._is_running = True

    def _work(self) -> None:
        with self._engine.occupying():
            while not _is_ending() and (backlog := self._fill()) is not None:
                for key, batch in list(self._batches.items()):
                    self._run(key, batch, backlog=key in backlog)

    def _fill(self) -> set[_BatchKey] | None:
        """Offers the batches a job from each caller in turn. Returns those that have more waiting for them.

        With no work left, it returns None, and the thread ends.
        """
        with self._lock:
            wanted = {key for _, key in self._queues}
            has_space = len(self._batches) < _MOST_BATCHES
            self._batches = {k: b for k, b in self._batches.items() if b.jobs or (has_space and k in wanted)}
            turns, backlog = deque(self._queues), set[_BatchKey]()
            while turns:
                _, key = name = turns.popleft()
                queue = self._queues[name]
                if not queue[0].found.cancelled():
                    if key not in self._batches and len(self._batches) == _MOST_BATCHES:
                        break  # later callers wait too, so that a batch empties
                    if key not in self._batches:
                        self._batches[key] = key.kind(self._engine, queue[0].task, self.counts)
                    if key in backlog or not self._batches[key].offer(queue[0]):
                        backlog.add(key)
                        continue
                queue.popleft()
                del self._queues[name]
                if queue:
                    self._queues[name] = queue
                    turns.append(name)
            self._in_batches = [job for batch in self._batches.values() for job in batch.jobs]
            self._is_running = bool(self._in_batches or self._queues)
            if not self._is_running:
                self._batches = {}
            return backlog if self._is_running else None

    def _run(self, key: _BatchKey, batch: ClosedBatch, *, backlog: bool) -> None:
        """Runs a batch for a while. A fault fails the jobs that were in it, and no others."""
        try:
            jobs = batch.jobs
            outgrown = batch.run(backlog=backlog, shared=len({job.task for job in jobs}) > 1) if jobs else []
        except BaseException as error:
            del self._batches[key]
            for job in jobs:
                with contextlib.suppress(InvalidStateError):
                    job.found.set_exception(error)
        else:
            for job in outgrown:
                job.take_all_room()
            self.take(outgrown, self, type(batch))


def _is_ending() -> bool:
    """Whether Python is waiting only for the workers to exit, as it may be with a stream half read."""
    threads = itertools.chain([threading.main_thread()], threading.enumerate())
    return not any(each.is_alive() and not each.daemon and each.name != _THREAD_NAME for each in threads)
