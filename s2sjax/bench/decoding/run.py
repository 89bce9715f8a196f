"""The decoding benchmark, from its settings to its report."""

import contextlib
import statistics
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from s2sjax.bench.config import DecodeBenchConfig
from s2sjax.bench.decoding.load import under_load
from s2sjax.bench.decoding.race import Measurement, latency, race
from s2sjax.bench.decoding.sweep import beams, sweep
from s2sjax.bench.decoding.workload import SYSTEMS, Workload
from s2sjax.bench.devices import shared_device
from s2sjax.bench.process import Process
from s2sjax.bench.timing import throughput
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.loading import is_run, open_models
from s2sjax.inference.task import Task
from s2sjax.metrics.scoring import score
from s2sjax.pretrained.hub import find_folder

# The peers that are other libraries, each with its system and its precision.
_LIBRARIES = {
    "ctranslate2": ("ctranslate2", "float32"),
    "ctranslate2-int8": ("ctranslate2", "int8"),
    "transformers": ("transformers", "float32"),
}


def bench_decode(
    model: str,
    config: DecodeBenchConfig,
    options: Mapping[str, Any],
    lines: Sequence[str],
    references: Sequence[str] | None,
    *,
    bleu_by_beam: bool = False,
) -> dict[str, Any]:
    """Times s2sjax and its peers under the decoding `options`. The top `ratio` is the first precision's."""
    entries = _entries(model, config, options)
    folder = model if is_run(model) else str(find_folder(model))
    bundle = open_models([folder])
    workload, tokenizer = _workload(bundle, options, lines), bundle.tokenizer
    del bundle  # its weights
    environment = shared_device(list(entries))

    with contextlib.ExitStack() as stack:

        def start(name: str, system: str, precision: str) -> Process:
            own: Any = {"python": config.peer_python} if name in _LIBRARIES else {"tuned_for": "decoding"}
            process = Process(name, SYSTEMS[system], folder, precision, environment=environment, **own)
            return stack.enter_context(process)

        systems = [start(name, *entry) for name, entry in entries.items()]
        timed = partial(race, systems, tokenizer=tokenizer, repeats=config.repeats)
        measured, hardware = timed(workload), systems[0].call("hardware")
        figures = {name: _figures(name, measured, config.peer, references) for name in entries}
        swept: dict[str, Any] = {}
        if config.rate:  # while each is still arranged for batches
            swept["load"] = under_load(systems, workload, config.rate, config.load_seconds)
        for system in systems if config.latency_lines else ():
            first_lines = workload._replace(lines=workload.lines[: config.latency_lines])
            figures[system.name]["latency_ms"] = latency(system, first_lines)
        if config.sweep:
            swept["sweep"] = sweep(timed, workload)
        if bleu_by_beam and references is not None:
            swept["beams"] = beams(timed, workload, references, known=measured)
    return {
        "model": model,
        "settings": workload._asdict() | {"lines": len(lines), "repeats": config.repeats, "raw": True},
        "machine": hardware,
        "systems": figures,
        "ratio": figures[systems[0].name]["ratio"],
        **swept,
    }


def _entries(model: str, config: DecodeBenchConfig, options: Mapping[str, Any]) -> dict[str, tuple[str, str]]:
    """Gives each row of the report its system and precision. Refuses a peer that would do other work."""
    entries: dict[str, tuple[str, str]] = {f"s2sjax-{each}": ("s2sjax", each) for each in config.precision}
    for variant in filter(options.get, ("mbr", "allowed")):
        entries |= {f"s2sjax-{each}-{variant}": (variant, each) for each in config.precision}
    peers = _LIBRARIES | {"closed-batches": ("closed-batches", config.precision[0])}
    peers["python-loop"] = ("python-loop", config.precision[0].replace("fast", "auto"))
    for name in config.peer:
        if name not in peers:
            raise UserError(f"unknown peer {name!r}; the peers are {', '.join(peers)}")
        if name in _LIBRARIES and options.keys() & {"source_language", "target_language"}:
            raise UserError(
                f"{name} is not told the languages, so it would do other work; "
                "leave that peer out, or give a language's tag with --prefix"
            )
        if "samples" in options and name in ("transformers", "python-loop"):
            raise UserError(f"{name} is timed only in beam search; leave that peer out, or --samples")
        if name in _LIBRARIES and options.get("epsilon"):
            raise UserError(f"{name} has no epsilon sampling, so it would do other work; use --top-k")
        if name in _LIBRARIES and is_run(model):
            raise UserError(f"{name} cannot open a run folder; it needs a Hugging Face model")
        entries[name] = peers[name]
    return entries


def _workload(bundle: Bundle, options: Mapping[str, Any], lines: Sequence[str]) -> Workload:
    lines = [line.strip() for line in lines]
    if not lines:
        raise UserError("the input has no line to decode")
    if "" in lines:
        raise UserError(f"line {lines.index('') + 1} is blank, and the systems would treat it differently")
    task = Task.of(bundle, {**options, "raw": True, "n_best": 1})
    task.encode(lines)  # refuses a source that is too long
    return Workload(lines, **task.config.model_dump(include=set(Workload._fields)))


def _figures(
    name: str, measured: Mapping[str, Measurement], peers: Sequence[str], references: Sequence[str] | None
) -> dict[str, Any]:
    own, first = measured[name], next(iter(measured.values()))
    same = sum(ours == theirs for ours, theirs in zip(first.outputs, own.outputs, strict=True))
    figures = {
        "arrangement": own.arrangement,
        "tokens": own.tokens,
        **throughput(own.tokens, own.seconds),
        "peak_bytes": own.peak_bytes,
        "identical": same / len(own.outputs),
    }
    if own.first_seconds is not None:
        figures["compile_seconds"] = round(max(0, own.first_seconds - statistics.median(own.seconds)), 1)
    if own.live is not None:
        figures["live_rows"] = round(own.live, 3)
    if own.steps:
        figures["step_ms"] = round(1000 * statistics.median(own.seconds) / own.steps, 3)
    if references is not None:
        figures["bleu"] = score(own.outputs, [references], ["bleu"])["bleu"]["score"]
    if name not in peers:
        figures["ratio"] = {peer: round(own.rate / measured[peer].rate, 3) for peer in peers}
    return figures
