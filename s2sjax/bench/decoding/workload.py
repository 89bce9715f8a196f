"""The work of a decoding benchmark, and the base class of the systems that do it."""

import abc
import contextlib
import queue
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from s2sjax import machine

SYSTEMS = {
    "s2sjax": "s2sjax.bench.decoding.systems.ours:Ours",
    "mbr": "s2sjax.bench.decoding.systems.ours:WithMbr",
    "allowed": "s2sjax.bench.decoding.systems.ours:WithAllowed",
    "closed-batches": "s2sjax.bench.decoding.systems.ours:ClosedBatches",
    "python-loop": "s2sjax.bench.decoding.systems.ours:PythonLoop",
    "transformers": "s2sjax.bench.decoding.systems.pytorch:Transformers",
    "ctranslate2": "s2sjax.bench.decoding.systems.ct2:CTranslate2",
}
_TRIAL_BATCHES = 2  # for each core


class Workload(NamedTuple):
    lines: Sequence[str]
    prefix: str
    beam_size: int
    batch_size: int
    max_length: int  # new tokens
    min_length: int
    # The model's own settings, for a peer that does not read them itself.
    alpha: float
    no_repeat_ngram: int
    # Only our own systems are told these.
    source_language: str | None = None
    target_language: str | None = None
    limits: Sequence[int] | None = None  # for each line, a `max_length` of its own
    one_by_one: bool = False  # whether each line is finished, and timed, before the next begins
    samples: int = 1  # above 1, they take the place of the beam, and all of them are outputs
    top_k: int | None = None
    epsilon: float = 0.0
    # Each of these adds a system of ours, which alone is told it.
    mbr: bool = False
    allowed: str | None = None


class Pass(NamedTuple):
    outputs: list[str]
    seconds: list[float]  # of each call of `generate`
    peak_bytes: int | None
    live: float | None = None  # the share of rows that were live, over all steps, if the system tells
    steps: int | None = None  # of all sentences, likewise


class System(abc.ABC):
    """A decoder under test. It is built as `System(model, precision)`, in a process of its own."""

    # The ways in which it can use the machine, as workers and the threads of each.
    arrangements: Mapping[str, tuple[int, int]] = {"default": (1, 1)}
    _workers = 1  # of the arrangement that `tune` chose

    @abc.abstractmethod
    def generate(self, workload: Workload) -> list[str]:
        """Decodes from text to text, in batches sorted by length."""

    def arrange(self, arrangement: str) -> None:  # noqa: B027 (a system with one need do nothing)
        """Switches to one of the `arrangements`."""

    def compile(self, workload: Workload) -> float | None:  # noqa: B027
        """Runs the pass that compiles, if the system has one, and returns its seconds."""

    def warm_up_for_load(self, workload: Workload) -> None:  # noqa: B027
        """Compiles for any number of the lines at once, if the system compiles."""

    def tune(self, workload: Workload) -> str:
        """Switches to the fastest arrangement for such work, and returns its name."""
        count = _TRIAL_BATCHES * machine.cores() * workload.batch_size

        def seconds(arrangement: str) -> float:
            self.arrange(arrangement)
            self.generate(workload._replace(lines=workload.lines[:1]))
            return sum(self.run(workload._replace(lines=workload.lines[:count])).seconds)

        names = list(self.arrangements)
        self.arrange(best := min(names, key=seconds) if len(names) > 1 else names[0])
        self._workers = self.arrangements[best][0]
        return best

    def serve(self, workload: Workload, arrivals: Sequence[float]) -> list[float]:
        """Answers each line from the second at which it arrives, and returns when each answer came.

        A worker that is free takes all the lines that are waiting, up to a batch.
        """
        waiting, answered = queue.SimpleQueue[int](), [0.0] * len(arrivals)

        def answer() -> None:
            batch: list[int] = []
            with contextlib.suppress(queue.Empty):
                while len(batch) < workload.batch_size:
                    batch.append(waiting.get_nowait())
            if batch:
                self.generate(workload._replace(lines=[workload.lines[place] for place in batch]))
            for place in batch:
                answered[place] = time.perf_counter() - started

        with ThreadPoolExecutor(self._workers) as workers:
            started, calls = time.perf_counter(), []
            for place, arrival in enumerate(arrivals):
                time.sleep(max(0, started + arrival - time.perf_counter()))
                waiting.put(place)
                calls.append(workers.submit(answer))
        for call in calls:
            call.result()
        return answered

    def run(self, workload: Workload) -> Pass:
        outputs, seconds = [], []
        for lines in [[line] for line in workload.lines] if workload.one_by_one else [workload.lines]:
            started = time.perf_counter()
            outputs += self.generate(workload._replace(lines=lines))
            seconds.append(time.perf_counter() - started)
        return Pass(outputs, seconds, machine.peak_memory())
