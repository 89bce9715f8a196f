"""The process that one system runs in: `python -m s2sjax.bench.worker CLASS MODEL PRECISION`.

It answers each JSON line on its standard input with one on its standard output.
"""

import json
import os
import pkgutil
import sys
import time
from typing import Any

from s2sjax import machine
from s2sjax.bench.workload import System, Workload

_TRIAL_BATCHES = 2  # for each core


class Worker:
    def __init__(self, system: System) -> None:
        self._system = system

    def tune(self, workload: Workload, one_by_one: bool) -> str:
        """Settles on the system's fastest arrangement for such work, and names it."""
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

    def run(self, workload: Workload, one_by_one: bool) -> dict[str, Any]:
        outputs, seconds = [], []
        for lines in [[line] for line in workload.lines] if one_by_one else [workload.lines]:
            started = time.perf_counter()
            outputs += self._system.generate(workload._replace(lines=lines))
            seconds.append(time.perf_counter() - started)
        return {"outputs": outputs, "seconds": seconds, "peak_bytes": machine.peak_memory()}


def main(system: str, model: str, precision: str) -> None:
    # Whatever a library prints goes to standard error, and not among the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    if on_jax := system.startswith(("ours:", "python_loop:")):
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so that compiling can be timed
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # so that the peers fit on a GPU too
        machine.prepare_process()
    worker = Worker(pkgutil.resolve_name(f"s2sjax.bench.systems.{system}")(model, precision))
    print(json.dumps(machine.describe() if on_jax else None), file=answers, flush=True)
    for line in sys.stdin:
        method, workload, one_by_one = json.loads(line)
        print(json.dumps(getattr(worker, method)(Workload(*workload), one_by_one)), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
