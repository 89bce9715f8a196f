"""One system in the decoding benchmark, seen from inside its process."""

import pkgutil
import time
from collections.abc import Sequence
from typing import Any

from s2sjax import machine
from s2sjax.bench.decoding.workload import System, Workload

_TRIAL_BATCHES = 2  # for each core


class Worker:
    """A workload comes as the list of its fields."""

    def __init__(self, system: str, model: str, precision: str) -> None:
        if system.startswith(("ours:", "python_loop:")):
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
