"""The decoding benchmark, from its settings to its report."""

import contextlib
import statistics
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from s2sjax.bench.decoding.race import PEERS, Contestant, Entry, Showing, latency, race
from s2sjax.bench.decoding.sweep import beams, sweep
from s2sjax.bench.decoding.workload import Workload
from s2sjax.bench.devices import level_field
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.loading import open_models
from s2sjax.inference.task import Task
from s2sjax.metrics.scoring import score
from s2sjax.pretrained.hub import find_folder
from s2sjax.runs.folder import RunFolder
from s2sjax.settings import Settings


class BenchConfig(Settings):
    model: str
    precisions: tuple[Literal["float32", "bfloat16", "int8", "auto", "fast"], ...] = Field(min_length=1)
    peers: tuple[str, ...]
    peer_python: str | None
    repeats: PositiveInt
    latency_lines: NonNegativeInt
    sweep: bool
    beams: bool = False  # whether to measure BLEU and speed at several beam sizes


def bench_decode(
    config: BenchConfig, options: Mapping[str, Any], lines: Sequence[str], references: Sequence[str] | None
) -> dict[str, Any]:
    """`options` are decoding options. The report's own `ratio` is that of the first precision."""
    entries, model = _entries(config), _folder(config)
    foreign = [name for name in config.peers if PEERS[name].foreign]
    if foreign and options.keys() & {"source_language", "target_language"}:
        raise UserError(
            f"{foreign[0]} is not told the languages, so it would do other work; "
            "leave that peer out, or give a language's tag with --prefix"
        )
    bundle = open_models([model])
    workload, tokenizer = _workload(bundle, options, lines), bundle.tokenizer
    del bundle  # its weights
    shared = level_field(list(entries))

    with contextlib.ExitStack() as stack:
        contestants = [
            stack.enter_context(
                contextlib.closing(Contestant(name, entry, model, config.peer_python, shared))
            )
            for name, entry in entries.items()
        ]
        timed = partial(race, contestants, tokenizer=tokenizer, repeats=config.repeats)
        showings, hardware = timed(workload), contestants[0].call("hardware")
        systems = {name: _figures(name, showings, config.peers, references) for name in entries}
        for each in contestants if config.latency_lines else ():
            systems[each.name]["latency_ms"] = latency(
                each, workload._replace(lines=lines[: config.latency_lines])
            )
        swept: dict[str, Any] = {"sweep": sweep(timed, workload)} if config.sweep else {}
        if config.beams and references is not None:
            swept["beams"] = beams(timed, workload, references, known=showings)
    return {
        "model": config.model,
        "settings": workload._asdict() | {"lines": len(lines), "repeats": config.repeats, "raw": True},
        "machine": hardware,
        "systems": systems,
        "ratio": next(iter(systems.values()))["ratio"],
        **swept,
    }


def _entries(config: BenchConfig) -> dict[str, Entry]:
    entries = {f"s2sjax-{each}": Entry("ours:Ours", each, foreign=False) for each in config.precisions}
    for name in config.peers:
        if name not in PEERS:
            raise UserError(f"unknown peer {name!r}; the peers are {', '.join(PEERS)}")
        entries[name] = PEERS[name]._replace(
            precision=PEERS[name].precision or config.precisions[0].replace("fast", "auto")
        )
    return entries


def _folder(config: BenchConfig) -> str:
    if not RunFolder(config.model).holds_run():
        return str(find_folder(config.model))
    if foreign := [name for name in config.peers if PEERS[name].foreign]:
        raise UserError(f"{foreign[0]} cannot open a run folder; it needs a Hugging Face model")
    return config.model


def _workload(bundle: Bundle, options: Mapping[str, Any], lines: Sequence[str]) -> Workload:
    lines = [line.strip() for line in lines]
    if not lines:
        raise UserError("the input has no line to decode")
    if "" in lines:
        raise UserError(f"line {lines.index('') + 1} is blank, and the systems would treat it differently")
    config = DecodeConfig.layered(*bundle.defaults, options)
    Task(bundle, config).encode(lines)  # refuses a source that is too long
    return Workload(lines, *(getattr(config, key) for key in Workload._fields[1:]))


def _figures(
    name: str, showings: Mapping[str, Showing], peers: Sequence[str], references: Sequence[str] | None
) -> dict[str, Any]:
    own, first = showings[name], next(iter(showings.values()))
    same = sum(ours == theirs for ours, theirs in zip(first.outputs, own.outputs, strict=True))
    figures = {
        "arrangement": own.arrangement,
        "tokens": own.tokens,
        "tokens_per_second": round(own.rate, 1),
        "spread": [round(own.tokens / seconds, 1) for seconds in (max(own.seconds), min(own.seconds))],
        "peak_bytes": own.peak_bytes,
        "identical": same / len(own.outputs),
    }
    if own.first_seconds is not None:
        figures["compile_seconds"] = round(max(0, own.first_seconds - statistics.median(own.seconds)), 1)
    if references is not None:
        figures["bleu"] = score(own.outputs, [references], ["bleu"])["bleu"]["score"]
    if name not in peers:
        figures["ratio"] = {peer: round(own.rate / showings[peer].rate, 3) for peer in peers}
    return figures
