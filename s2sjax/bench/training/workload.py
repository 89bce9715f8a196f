"""The work of a training benchmark, and the base class of the systems that do it."""

import abc
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from s2sjax import machine

SYSTEMS = {"s2sjax": "s2sjax.bench.training.ours:Ours", "torch": "s2sjax.bench.training.torch_trainer:Torch"}
TRIAL_STEPS = 10


class Rows(NamedTuple):
    """A batch, as plain arrays. `Tokens` says what segments are."""

    source: np.ndarray
    source_segments: np.ndarray
    target: np.ndarray
    target_segments: np.ndarray
    seeds: np.ndarray


class Workload(NamedTuple):
    """Plain data only, so that a peer can read it without JAX."""

    settings: dict[str, Any]  # the config's model, train and parallel sections, and the vocabulary
    weights: Mapping[str, Any]
    batches: Sequence[Rows]

    def one_of_each_shape(self) -> list[Rows]:
        return list({(rows.source.shape, rows.target.shape): rows for rows in self.batches}.values())


class System(abc.ABC):
    """A training step under test. It is built as `System(workload)`, in a process of its own."""

    workload: Workload
    arrangements: Collection[str]  # the ways in which it can use the machine

    @abc.abstractmethod
    def arrange(self, arrangement: str) -> None:
        """Switches to one of the `arrangements`, and goes back to the first weights."""

    @abc.abstractmethod
    def train(self, batches: Sequence[Rows]) -> list[float]:
        """Makes an update on each batch, and returns their losses once all the work is done."""

    @abc.abstractmethod
    def device_bytes(self) -> int | None:
        """The most memory that it has used on one accelerator."""

    def tune(self) -> dict[str, Any]:
        """Switches to the fastest arrangement, and leaves it compiled and at the first weights."""
        trials, compiling, shapes = {}, {}, self.workload.one_of_each_shape()
        for arrangement in self.arrangements:
            self.arrange(arrangement)
            compiling[arrangement] = max(0, self.run(shapes)["seconds"] - self.run(shapes)["seconds"])
            trials[arrangement] = round(self.run(self.workload.batches[:TRIAL_STEPS])["seconds"], 3)
        self.arrange(best := min(trials, key=trials.__getitem__))
        return {"arrangement": best, "compile_seconds": round(compiling[best], 1), "trial_seconds": trials}

    def run(self, batches: Sequence[Rows] | None = None) -> dict[str, Any]:
        """Times a pass over the batches, which are by default the workload's."""
        started = time.perf_counter()
        losses = self.train(batches or self.workload.batches)
        seconds = time.perf_counter() - started
        return {
            "seconds": seconds,
            "losses": losses,
            "peak_bytes": self.device_bytes() or machine.peak_memory(),
        }
