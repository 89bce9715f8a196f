"""The training benchmark, from a config to its report."""

import contextlib
import logging
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PositiveInt

from s2sjax.bench.devices import level_field
from s2sjax.bench.process import Environment, Process
from s2sjax.bench.training.ours import count_work
from s2sjax.bench.training.workload import Rows, Workload
from s2sjax.data.splits import read_splits
from s2sjax.errors import UserError
from s2sjax.models.config import ModelConfig
from s2sjax.models.weights import named_weights
from s2sjax.runs.folder import RunFolder
from s2sjax.settings import Settings
from s2sjax.training.config import TrainConfig
from s2sjax.training.optimizer import learning_rate
from s2sjax.training.preparation import training_batches
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import first_model

_log = logging.getLogger(__name__)

PEERS = {"torch": "torch_trainer:Torch"}

_FREE_IN_MODEL = {"width", "dropout", "encoder", "decoder"}
_FREE_IN_STACK = {"transformer": {"layers", "heads", "feedforward", "norm"}, "gru": {"hidden"}}
_FIXED_IN_TRAIN = {"optimizer", "accumulate", "average_decay", "scheduled_sampling", "rdrop"}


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
    shared = level_field(["s2sjax", *bench.peers])
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def start(name: str, trainer: str, python: str | None) -> Process:
            worker = "s2sjax.bench.training.workload:Worker"
            process = Process(name, python, worker, trainer, folder, environment=shared)
            return stack.enter_context(contextlib.closing(process))

        workload = _workload(config, beside, bench, RunFolder(folder), shared)
        workload.save(Path(folder))
        ours = start("s2sjax", "ours:Ours", None)
        systems = [ours, *(start(peer, PEERS[peer], bench.peer_python) for peer in bench.peers)]
        tuned, passes = _race(systems, bench.repeats)
        hardware = ours.call("hardware")
        if bench.trace:
            ours.call("trace", bench.trace)

    work = count_work(workload)
    figures = {name: tuned[name] | _figures(passes[name], work, hardware["peak_flops"]) for name in tuned}
    rates = {name: each["tokens_per_second"] for name, each in figures.items()}
    return {
        "work": work,
        "machine": hardware,
        "systems": figures,
        "ratio": {peer: round(rates[ours.name] / rates[peer], 3) for peer in bench.peers},
    }


def _workload(
    config: RunConfig, beside: Path, bench: BenchConfig, folder: RunFolder, shared: Environment
) -> Workload:
    asking = Process(
        "s2sjax",
        None,
        "s2sjax.bench.training.workload:Devices",
        config.parallel.model_dump_json(),
        environment=shared,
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


def _figures(passes: Sequence[Mapping[str, Any]], work: Mapping[str, Any], peak: float) -> dict[str, Any]:
    seconds = [each["seconds"] for each in passes]
    return {
        "tokens_per_second": round(work["tokens"] / statistics.median(seconds), 1),
        "spread": [round(work["tokens"] / each, 1) for each in (max(seconds), min(seconds))],
        "utilisation": round(work["flops"] / statistics.median(seconds) / peak, 4),
        "peak_bytes": passes[-1]["peak_bytes"],
        "losses": [passes[0]["losses"][0], passes[-1]["losses"][-1]],
    }


def check_peer(peer: str, config: RunConfig) -> None:
    """Refuses a config under which the peer would do other work than we do."""
    if peer not in PEERS:
        raise UserError(f"unknown peer {peer!r}; the peers are {', '.join(PEERS)}")
    if not isinstance(config.model, ModelConfig):
        raise UserError(f"the {peer} peer has no pretrained models")
    kind = "transformer" if config.model.decoder.kind == "transformer" else "gru"
    plain = ModelConfig.parse({"preset": "transformer-tiny" if kind == "transformer" else "gru-attention"})
    sections: list[tuple[str, Any, Any, set[str]]] = [
        ("model", config.model, plain, _FREE_IN_MODEL),
        ("model.encoder", config.model.encoder, plain.encoder, _FREE_IN_STACK[kind]),
        ("model.decoder", config.model.decoder, plain.decoder, _FREE_IN_STACK[kind]),
        ("train", config.train, TrainConfig(), set(TrainConfig.model_fields) - _FIXED_IN_TRAIN),
    ]
    for name, given, wanted, free in sections:
        for key, value in wanted:
            if key not in free and getattr(given, key) != value:
                raise UserError(
                    f"the {peer} peer needs {name}.{key} to be {value}, not {getattr(given, key)}"
                )
