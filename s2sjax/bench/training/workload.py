"""What every trainer in the benchmark is given, what it must offer, and the worker that times it."""

import json
import pkgutil
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from safetensors.numpy import load_file, save_file

from s2sjax import machine

_TRIAL_STEPS = 10


class Rows(NamedTuple):
    """A batch, as plain arrays. `Tokens` says what segments are."""

    source: np.ndarray
    source_segments: np.ndarray
    target: np.ndarray
    target_segments: np.ndarray
    seeds: np.ndarray


class Workload(NamedTuple):
    settings: dict[str, Any]  # the config's model, train and parallel sections, and the vocabulary
    weights: Mapping[str, Any]
    batches: Sequence[Rows]

    def save(self, folder: Path) -> None:
        (folder / "settings.json").write_text(json.dumps(self.settings))
        save_file({name: np.asarray(weight) for name, weight in self.weights.items()}, folder / "weights")
        np.savez(folder / "batches.npz", *(part for rows in self.batches for part in rows))

    @staticmethod
    def load(folder: Path) -> "Workload":
        parts, width = list(np.load(folder / "batches.npz").values()), len(Rows._fields)
        batches = [Rows(*parts[at : at + width]) for at in range(0, len(parts), width)]
        return Workload(
            json.loads((folder / "settings.json").read_text()), load_file(folder / "weights"), batches
        )

    def one_of_each_shape(self) -> list[Rows]:
        return list({(rows.source.shape, rows.target.shape): rows for rows in self.batches}.values())


class Trainer(Protocol):
    def arrangements(self) -> Sequence[str]:
        """The ways in which it can use the machine. The benchmark tries each, and keeps the fastest."""

    def arrange(self, arrangement: str) -> None:
        """Also goes back to the first weights."""

    def train(self, batches: Sequence[Rows]) -> list[float]:
        """An update on each. Returns their losses, once all the work is done."""

    def device_bytes(self) -> int | None:
        """The most memory that it has used on one accelerator."""


class Worker:
    def __init__(self, trainer: str, folder: str) -> None:
        # The peers get the tuned allocator too.
        machine.prepare_process(training=True)
        self._workload = self._load(Path(folder))
        self._trainer: Trainer = pkgutil.resolve_name(f"s2sjax.bench.training.{trainer}")(self._workload)

    def _load(self, folder: Path) -> Workload:
        return Workload.load(folder)

    def _arrangements(self) -> Sequence[str]:
        return self._trainer.arrangements()

    def tune(self) -> dict[str, Any]:
        """Settles on the fastest arrangement, and leaves it compiled and at the first weights."""
        trials, compiling, shapes = {}, {}, self._workload.one_of_each_shape()
        for arrangement in self._arrangements():
            self._trainer.arrange(arrangement)
            compiling[arrangement] = max(0, self._timed(shapes)[0] - self._timed(shapes)[0])
            trials[arrangement] = round(self._timed(self._workload.batches[:_TRIAL_STEPS])[0], 3)
        best = min(trials, key=trials.__getitem__)
        self._trainer.arrange(best)
        return {"arrangement": best, "compile_seconds": round(compiling[best], 1), "trial_seconds": trials}

    def run(self) -> dict[str, Any]:
        seconds, losses = self._timed(self._workload.batches)
        peak = self._trainer.device_bytes() or machine.peak_memory()
        return {"seconds": seconds, "losses": losses, "peak_bytes": peak}

    def hardware(self) -> dict[str, Any]:
        from s2sjax.bench.training.ours import peak_rate

        return machine.describe() | peak_rate(self._workload.settings["train"]["precision"])

    def trace(self, folder: str) -> None:
        import jax

        with jax.profiler.trace(folder, create_perfetto_trace=True):
            self._trainer.train(self._workload.batches[:_TRIAL_STEPS])

    def _timed(self, batches: Sequence[Rows]) -> tuple[float, list[float]]:
        started = time.perf_counter()
        losses = self._trainer.train(batches)
        return time.perf_counter() - started, losses


class Devices:
    """Looks at the accelerators for a process that must leave them to others."""

    def __init__(self, parallel: str) -> None:
        machine.prepare_process(training=True)
        self._parallel = parallel

    def shards(self) -> int:
        from s2sjax.parallel.config import ParallelConfig
        from s2sjax.parallel.strategy import build_strategy

        return build_strategy(ParallelConfig.model_validate_json(self._parallel)).shards
