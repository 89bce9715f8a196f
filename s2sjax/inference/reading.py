"""Reads inputs ahead of their results: a file by windows, and a live stream as its lines arrive."""

import contextvars
import itertools
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from s2sjax.errors import UserError
from s2sjax.inference.jobs import Job
from s2sjax.inference.results import Input

Submit = Callable[[Sequence[Input]], list[Job]]

# Lines that follow each other this closely are sorted together, but none waits long for that. In seconds.
_GAP, _LONGEST_WAIT = 0.002, 0.05
_FINISHED, _END = object(), object()


def by_windows(inputs: Iterable[Input], submit: Submit, size: int) -> Iterator[list[Job]]:
    """Yields the jobs a window at a time. The next window is queued by then, so rows never run dry."""
    inputs, windows = iter(inputs), deque[list[Job]]()
    while window := list(itertools.islice(inputs, size)):
        windows.append(submit(window))
        if len(windows) > 1:
            yield windows.popleft()
    yield from windows


def as_they_come(inputs: Iterable[Input], submit: Submit, size: int) -> Iterator[list[Job]]:
    """Yields jobs in order, as soon as they are done, with at most `size` under way.

    A stream may block, so a thread reads it. A fault in it is raised after the answers to all earlier inputs.
    """
    events: queue.SimpleQueue[Any] = queue.SimpleQueue()
    places, stopped, jobs = threading.Semaphore(size), threading.Event(), deque[Job]()

    def read(stream: Iterator[Input]) -> None:
        try:
            while places.acquire() and not stopped.is_set():
                events.put(next(stream))
        except BaseException as error:
            events.put(_END if isinstance(error, StopIteration) else error)

    threading.Thread(target=contextvars.copy_context().run, args=(read, iter(inputs)), daemon=True).start()
    ending: Any = None
    try:
        while ending is None or jobs:
            arrived = _gathered(events)
            new = [event for event in arrived if isinstance(event, Input) and ending is None]
            started, refusal = _up_to_a_refusal(submit, new)
            ends = (event for event in arrived if event is _END or isinstance(event, BaseException))
            ending = ending or refusal or next(ends, None)
            for job in started:
                job.found.add_done_callback(lambda _: events.put(_FINISHED))
            jobs += started
            if ready := list(itertools.takewhile(lambda job: job.found.done(), jobs)):
                for _ in ready:
                    jobs.popleft()
                places.release(len(ready))
                yield ready
    finally:
        stopped.set()
        places.release()
    if ending is not _END:
        raise ending


def _gathered(events: "queue.SimpleQueue[Any]") -> list[Any]:
    """Waits for an event, and takes those that come with it."""
    arrived, deadline = [events.get()], time.monotonic() + _LONGEST_WAIT
    try:
        while True:
            may_wait = isinstance(arrived[-1], Input) and time.monotonic() < deadline
            arrived.append(events.get(may_wait, _GAP))
    except queue.Empty:
        return arrived


def _up_to_a_refusal(submit: Submit, inputs: Sequence[Input]) -> tuple[list[Job], UserError | None]:
    jobs: list[Job] = []
    try:
        return submit(inputs) if inputs else [], None
    except UserError:
        try:
            for given in inputs:
                jobs += submit([given])
        except UserError as error:
            return jobs, error
        raise
