"""s2sjax's step as `s2sjax train` runs it, with its FLOPs and the devices' peak rate."""

import timeit
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from s2sjax import machine
from s2sjax.bench.training.workload import TRIAL_STEPS, Rows, System, Workload
from s2sjax.data.batches import Batch
from s2sjax.interface import Tokens
from s2sjax.models.build import abstract_model
from s2sjax.models.config import ModelConfig
from s2sjax.parallel.config import ParallelConfig
from s2sjax.parallel.strategy import build_strategy
from s2sjax.training.config import TrainConfig
from s2sjax.training.flops import matmul_flops
from s2sjax.training.step import Learner

# Dense bfloat16 FLOP/s, from the makers' data sheets, by the start of JAX's name for the device.
_RATED = {
    "NVIDIA A100": 312e12,
    "NVIDIA H100 80GB": 989e12,
    "NVIDIA H200": 989e12,
    "TPU v4": 275e12,
    "TPU v5 lite": 197e12,
    "TPU v5": 459e12,
    "TPU v6": 918e12,
}


def learner_of(settings: dict[str, Any]) -> Learner:
    abstract = abstract_model(
        ModelConfig.parse(settings["model"]), settings["vocab_size"], settings["unknown"]
    )
    return Learner(abstract, TrainConfig.parse(settings["train"]), settings["start"])


def as_batch(rows: Rows) -> Batch:
    return Batch(Tokens(*rows[:2]), Tokens(*rows[2:4]), rows.seeds)  # type: ignore[arg-type]


def count_work(workload: Workload) -> dict[str, Any]:
    """Counts a pass's tokens and FLOPs, without padding or recomputation. Backward counts as two forward."""
    plain = workload.settings["train"] | {"fused_attention": False}
    learner = learner_of(workload.settings | {"train": plain})
    forward = {
        (rows.source.shape, rows.target.shape): matmul_flops(
            jax.make_jaxpr(learner.summed_loss)(workload.weights, as_batch(rows), np.int32(0)).jaxpr
        )
        for rows in workload.one_of_each_shape()
    }
    batches = workload.batches
    sides = [side for rows in batches for side in (rows.source_segments, rows.target_segments)]
    real = sum(map(np.count_nonzero, sides)) / sum(side.size for side in sides)
    return {
        "steps": len(batches),
        "parameters": sum(weight.size for weight in workload.weights.values()),
        "precision": learner.config.precision,
        "tokens": sum(int(np.count_nonzero(rows.target_segments)) for rows in batches),
        "padding": round(float(1 - real), 4),
        "flops": round(3 * real * sum(forward[rows.source.shape, rows.target.shape] for rows in batches)),
    }


class Ours(System):
    def __init__(self, workload: Workload) -> None:
        self.workload, self._learner = workload, learner_of(workload.settings)
        parallel = ParallelConfig.parse(workload.settings["parallel"])
        self._devices = build_strategy(parallel)
        self._step = self._devices.compile(self._learner.step)
        self.arrangements = [f"{parallel.strategy} on {jax.device_count()}"]

    def arrange(self, arrangement: str = "") -> None:
        self._state = self._devices.place(jax.jit(self._learner.init)(self.workload.weights))

    def train(self, batches: Sequence[Rows]) -> list[float]:
        reports = []
        for rows in batches:
            self._state, report = self._step(self._state, as_batch(rows))
            reports.append(report)
            jax.block_until_ready(reports[-3:-2])  # the training loop, too, runs two steps ahead
        jax.block_until_ready(self._state)
        fetched = [self._devices.fetch(report) for report in reports]
        self.gradient_norms = [float(report.gradient_norm) for report in fetched]
        return [float(report.loss) for report in fetched]

    def device_bytes(self) -> int | None:
        return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")

    def trace(self, folder: str) -> None:
        with jax.profiler.trace(folder, create_perfetto_trace=True):
            self.train(self.workload.batches[:TRIAL_STEPS])

    def hardware(self) -> dict[str, Any]:
        return machine.describe() | self.peak_rate()

    def peak_rate(self) -> dict[str, Any]:
        """The FLOP/s of all devices, for utilisation (Chowdhery et al. 2022): rated, or else measured."""
        kind, devices = jax.devices()[0].device_kind, jax.device_count()
        precision = self._learner.config.precision
        rated = next((rate for name, rate in _RATED.items() if kind.startswith(name)), None)
        if rated and precision == "bfloat16":
            return {"peak_flops": rated * devices, "peak_is": "rated"}
        size, exactness = 1024 if kind == "cpu" else 8192, "highest" if precision == "float32" else None
        matrices = jax.pmap(lambda _: jnp.ones((size, size), precision))(jnp.arange(devices))
        square = jax.pmap(lambda x: jnp.matmul(x, x, precision=exactness))
        seconds = min(timeit.repeat(lambda: square(matrices).block_until_ready(), number=1, repeat=20))
        return {"peak_flops": round(devices * 2 * size**3 / seconds), "peak_is": "measured"}
