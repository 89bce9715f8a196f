"""s2sjax's own step, on the config's parallel strategy, as `s2sjax train` runs it."""

from collections.abc import Sequence
from typing import Any

import jax

from s2sjax.bench.training.workload import Rows, Workload
from s2sjax.data.batches import Batch
from s2sjax.interface import Tokens
from s2sjax.models.build import outline_model
from s2sjax.models.config import ModelConfig
from s2sjax.parallel.config import ParallelConfig
from s2sjax.parallel.strategy import build_strategy
from s2sjax.training.config import TrainConfig
from s2sjax.training.step import Learner


def learner_of(settings: dict[str, Any]) -> Learner:
    outline = outline_model(ModelConfig.parse(settings["model"]), settings["vocab_size"], settings["unknown"])
    return Learner(outline, TrainConfig.parse(settings["train"]), settings["start"])


def as_batch(rows: Rows) -> Batch:
    return Batch(Tokens(*rows[:2]), Tokens(*rows[2:4]), rows.seeds)  # type: ignore[arg-type]


class Ours:
    def __init__(self, workload: Workload) -> None:
        self._weights, self._learner = workload.weights, learner_of(workload.settings)
        parallel = ParallelConfig.parse(workload.settings["parallel"])
        self._devices = build_strategy(parallel)
        self._step = self._devices.compile(self._learner.step)
        self._name = f"{parallel.strategy} on {jax.device_count()}"

    def arrangements(self) -> Sequence[str]:
        return [self._name]

    def arrange(self, arrangement: str) -> None:
        self._state = self._devices.place(jax.jit(self._learner.init)(self._weights))

    def train(self, batches: Sequence[Rows]) -> list[float]:
        reports = []
        for rows in batches:
            self._state, report = self._step(self._state, as_batch(rows))
            reports.append(report)
            jax.block_until_ready(reports[-3:-2])  # the training loop, too, runs two steps ahead
        jax.block_until_ready(self._state)
        return [float(self._devices.fetch(report).loss) for report in reports]

    def device_bytes(self) -> int | None:
        return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
