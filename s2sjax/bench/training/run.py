"""The training benchmark, from a config to its report."""

import contextlib
import logging
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from pydantic import PositiveInt

from s2sjax.bench.process import Process
from s2sjax.bench.training.ours import as_batch, learner_of
from s2sjax.bench.training.peers import PEERS, check_peer
from s2sjax.bench.training.workload import Rows, Workload
from s2sjax.data.splits import read_splits
from s2sjax.models.weights import named_weights
from s2sjax.runs.folder import RunFolder
from s2sjax.settings import Settings
from s2sjax.training.flops import matmul_flops
from s2sjax.training.optimizer import learning_rate
from s2sjax.training.preparation import first_model, training_batches
from s2sjax.training.run_config import RunConfig

_log = logging.getLogger(__name__)


class BenchConfig(Settings):
    peers: tuple[str, ...]
    peer_python: str | None
    steps: PositiveInt
    repeats: PositiveInt
    trace: str | None


def bench_train(bench: BenchConfig, config: RunConfig, beside: Path) -> dict[str, Any]:
    """All systems start from the same weights, and take turns at the run's first `steps` batches."""
    for peer in bench.peers:
        check_peer(peer, config)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def start(name: str, trainer: str, python: str | None) -> Process:
            process = Process(name, python, "s2sjax.bench.training.worker:Worker", trainer, folder)
            return stack.enter_context(contextlib.closing(process))

        workload = _workload(config, beside, bench, RunFolder(folder))
        workload.save(Path(folder))
        ours = start("s2sjax", "ours:Ours", None)
        systems = [ours, *(start(peer, PEERS[peer], bench.peer_python) for peer in bench.peers)]
        tuned, passes = _race(systems, bench.repeats)
        hardware = ours.call("hardware")
        if bench.trace:
            ours.call("trace", bench.trace)

    work = _work(workload)
    figures = {name: tuned[name] | _figures(passes[name], work, hardware["peak_flops"]) for name in tuned}
    rates = {name: each["tokens_per_second"] for name, each in figures.items()}
    return {
        "work": work,
        "machine": hardware,
        "systems": figures,
        "ratio": {peer: round(rates[ours.name] / rates[peer], 3) for peer in bench.peers},
    }


def _workload(config: RunConfig, beside: Path, bench: BenchConfig, folder: RunFolder) -> Workload:
    asking = Process(
        "s2sjax", None, "s2sjax.bench.training.worker:Devices", config.parallel.model_dump_json()
    )
    with contextlib.closing(asking):
        shards = asking.call("shards")
    pairs = read_splits(config.data, beside).train
    bundle, _ = first_model(config, pairs, folder)
    batches, specials = training_batches(config, pairs, bundle, shards), bundle.tokenizer.specials
    settings = {
        "model": bundle.members[0].model_dump(mode="json"),
        **config.model_dump(mode="json", include={"train", "parallel"}),
        "vocab_size": bundle.model.vocab_size,
        "unknown": specials.unknown,
        "start": specials.start,
        "learning_rates": learning_rate(config.train, np.arange(bench.steps * bench.repeats)).tolist(),  # type: ignore[arg-type]
    }
    taken = (batches[step] for step in range(bench.steps))
    rows = [Rows(*map(np.asarray, (*batch.source, *batch.target, batch.seeds))) for batch in taken]
    return Workload(settings, named_weights(bundle.model), rows)


def _race(systems: Sequence[Process], repeats: int) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    tuned, passes = {}, {system.name: list[Any]() for system in systems}
    for system in systems:
        _log.info(f"Warming up {system.name}")
        tuned[system.name] = system.call("tune")
    for repeat in range(repeats):
        _log.info(f"Repeat {repeat + 1} of {repeats}")
        for system in systems:
            passes[system.name].append(system.call("run"))
    return tuned, passes


def _work(workload: Workload) -> dict[str, Any]:
    """A backward pass counts as two forward ones. Padding and recomputation are no useful work."""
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


def _figures(passes: Sequence[Mapping[str, Any]], work: Mapping[str, Any], peak: float) -> dict[str, Any]:
    seconds = [each["seconds"] for each in passes]
    return {
        "tokens_per_second": round(work["tokens"] / statistics.median(seconds), 1),
        "spread": [round(work["tokens"] / each, 1) for each in (max(seconds), min(seconds))],
        "utilisation": round(work["flops"] / statistics.median(seconds) / peak, 4),
        "peak_bytes": passes[-1]["peak_bytes"],
        "losses": [passes[0]["losses"][0], passes[-1]["losses"][-1]],
    }
