"""What every system in a benchmark is asked to do, what it must offer, and the worker that times it."""

import pkgutil
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from s2sjax import machine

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


class System(Protocol):
    def arrangements(self) -> Sequence[str]:
        """The ways in which it can use the machine. The benchmark tries each, and keeps the fastest."""

    def arrange(self, arrangement: str) -> None: ...

    def generate(self, workload: Workload) -> list[str]:
        """From text to text, in batches sorted by length."""


def core_splits(cores: int) -> dict[str, tuple[int, int]]:
    """Every even way to share the cores out, as workers and the threads of each."""
    return {f"{n} x {cores // n} threads": (n, cores // n) for n in range(1, cores + 1) if cores % n == 0}


class Worker:
    """Runs in the system's own process. A workload comes as the list of its fields."""

    def __init__(self, system: str, model: str, precision: str) -> None:
        if system.startswith("ours:"):
            machine.prepare_process()
        self._system: System = pkgutil.resolve_name(f"s2sjax.bench.decoding.systems.{system}")(
            model, precision
        )

    def hardware(self) -> dict[str, object]:
        return machine.describe()

    def tune(self, fields: Sequence[Any], one_by_one: bool = False) -> str:
        """Settles on the system's fastest arrangement for such work, and names it."""
        workload = Workload(*fields)
        count = _TRIAL_BATCHES * machine.cores() * workload.batch_size
        trial = workload._replace(lines=workload.lines[:count])

        def seconds(arrangement: str) -> float:
            self._system.arrange(arrangement)
            self._system.generate(trial._replace(lines=trial.lines[:1]))
            return sum(self.run(trial, one_by_one)["seconds"])

        arrangements = self._system.arrangements()
        best = min(arrangements, key=seconds) if len(arrangements) > 1 else arrangements[0]
        self._system.arrange(best)
        return best

    def run(self, fields: Sequence[Any], one_by_one: bool = False) -> dict[str, Any]:
        workload, outputs, seconds = Workload(*fields), [], []
        for lines in [[line] for line in workload.lines] if one_by_one else [workload.lines]:
            started = time.perf_counter()
            outputs += self._system.generate(workload._replace(lines=lines))
            seconds.append(time.perf_counter() - started)
        return {"outputs": outputs, "seconds": seconds, "peak_bytes": machine.peak_memory()}
