"""The training benchmark, from a config to its report."""

import contextlib
import logging
import statistics
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from s2sjax.bench.config import TrainBenchConfig
from s2sjax.bench.devices import shared_device
from s2sjax.bench.process import Process
from s2sjax.bench.timing import take_turns, throughput
from s2sjax.bench.training.ours import count_work
from s2sjax.bench.training.workload import SYSTEMS, Rows, Workload
from s2sjax.data.locator import Locator
from s2sjax.data.splits import read_splits
from s2sjax.errors import UserError
from s2sjax.models.config import ModelConfig
from s2sjax.models.weights import named_weights
from s2sjax.runs.folder import RunFolder
from s2sjax.training.config import TrainConfig
from s2sjax.training.optimizer import learning_rate
from s2sjax.training.preparation import pair_batches
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import first_model

_log = logging.getLogger(__name__)

# The keys that PyTorch's copy follows. All others must have their preset's or default value.
_FREE_IN_MODEL = {"width", "dropout", "encoder", "decoder"}
_FREE_IN_STACK = {"transformer": {"layers", "heads", "feedforward", "norm"}, "gru": {"hidden"}}
_FIXED_IN_TRAIN = {"optimizer", "accumulate", "average_decay", "scheduled_sampling", "rdrop", "z_loss"}


def bench_train(bench: TrainBenchConfig, config: RunConfig, beside: Path) -> dict[str, Any]:
    """Times s2sjax and its peers, from the same weights, on the run's first `steps` batches."""
    for peer in bench.peer:
        check_peer(peer, config)
    pythons = {"s2sjax": None, **dict.fromkeys(bench.peer, bench.peer_python)}
    # The peers get the tuned allocator too.
    start = partial(Process, tuned_for="training", environment=shared_device(list(pythons)))
    with start("JAX", "jax") as probe:  # this process must leave the accelerators to the others
        data, fsdp, _ = config.parallel.mesh_shape(probe.call("device_count"))
    workload, tuned = _workload(config, beside, bench, shards=data * fsdp), {}

    with contextlib.ExitStack() as stack:
        ours, *_ = systems = [
            stack.enter_context(start(name, SYSTEMS[name], workload, python=python))
            for name, python in pythons.items()
        ]
        for system in systems:
            _log.info(f"Warming up {system.name}")
            tuned[system.name] = system.call("tune")
        passes, hardware = take_turns(systems, bench.repeats), ours.call("hardware")
        if bench.trace:
            ours.call("trace", bench.trace)

    work = count_work(workload)
    figures = {name: tuned[name] | _figures(passes[name], work, hardware["peak_flops"]) for name in tuned}
    rates = {name: each["tokens_per_second"] for name, each in figures.items()}
    ratios = {peer: round(rates[ours.name] / rates[peer], 3) for peer in bench.peer}
    return {"work": work, "machine": hardware, "systems": figures, "ratio": ratios}


def _workload(config: RunConfig, beside: Path, bench: TrainBenchConfig, shards: int) -> Workload:
    pairs = read_splits(config.data, Locator(beside)).train
    with tempfile.TemporaryDirectory() as empty:
        bundle, _ = first_model(config, pairs, RunFolder(empty))
    batches, specials = pair_batches(config, pairs, bundle, shards), bundle.tokenizer.specials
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
    return Workload(settings, jax.device_get(named_weights(bundle.model)), rows)


def _figures(passes: Sequence[Mapping[str, Any]], work: Mapping[str, Any], peak: float) -> dict[str, Any]:
    seconds = [each["seconds"] for each in passes]
    return {
        **throughput(work["tokens"], seconds),
        "utilisation": round(work["flops"] / statistics.median(seconds) / peak, 4),
        "peak_bytes": passes[-1]["peak_bytes"],
        "losses": [passes[0]["losses"][0], passes[-1]["losses"][-1]],
    }


def check_peer(peer: str, config: RunConfig) -> None:
    """Refuses a config under which the peer would do other work than we do."""
    if peer != "torch":
        raise UserError(f"unknown peer {peer!r}; the only one is torch")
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
