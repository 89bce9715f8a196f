"""Times systems against each other on one workload, each in a process of its own."""

import logging
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from s2sjax.bench.decoding.workload import Workload
from s2sjax.bench.process import Environment, Process
from s2sjax.data.tokenizers.base import Tokenizer

_log = logging.getLogger(__name__)


class Entry(NamedTuple):
    system: str  # module:class, under `systems`
    precision: str | None  # None for the same as ours
    foreign: bool = True


PEERS = {
    "ctranslate2": Entry("ct2:CTranslate2", "float32"),
    "ctranslate2-int8": Entry("ct2:CTranslate2", "int8"),
    "transformers": Entry("pytorch:Transformers", "float32"),
    "python-loop": Entry("ours:PythonLoop", None, foreign=False),
}


class Contestant(Process):
    """`call` reaches the methods of a `Worker`."""

    def __init__(self, name: str, entry: Entry, model: str, python: str | None, shared: Environment) -> None:
        self.entry = entry
        arguments = ("s2sjax.bench.decoding.workload:Worker", entry.system, model, str(entry.precision))
        super().__init__(name, python if entry.foreign else None, *arguments, environment=shared)


class Showing(NamedTuple):
    """How one system did."""

    arrangement: str
    outputs: list[str]
    tokens: int
    first_seconds: float | None  # of the pass that compiles, for a system that has one
    seconds: list[float]
    peak_bytes: int | None

    @property
    def rate(self) -> float:
        return self.tokens / statistics.median(self.seconds)


def race(
    contestants: Sequence[Contestant], workload: Workload, tokenizer: Tokenizer, repeats: int
) -> dict[str, Showing]:
    """The systems take turns, so that a slow spell of the machine falls on all of them.

    Every system's tokens are counted in one way: its text, tokenised again, with the end token.
    """
    arrangements, firsts = {}, {}
    for each in contestants:
        _log.info(f"Warming up {each.name}")
        arrangements[each.name] = each.call("tune", workload)
        if not each.entry.foreign:
            firsts[each.name] = each.call("run", workload)["seconds"][0]
    passes: dict[str, list[Any]] = {each.name: [] for each in contestants}
    for repeat in range(repeats):
        _log.info(f"Repeat {repeat + 1} of {repeats}")
        for each in contestants:
            passes[each.name].append(each.call("run", workload))
    return {
        name: Showing(
            arrangements[name],
            runs[-1]["outputs"],
            sum(map(len, tokenizer.encode_targets(runs[-1]["outputs"]))),
            firsts.get(name),
            [run["seconds"][0] for run in runs],
            runs[-1]["peak_bytes"],
        )
        for name, runs in passes.items()
    }


def latency(contestant: Contestant, workload: Workload) -> dict[str, float]:
    """Milliseconds for one sentence, with nothing else in flight."""
    _log.info(f"Timing single sentences in {contestant.name}")
    workload, one_by_one = workload._replace(batch_size=1), True
    contestant.call("tune", workload, one_by_one)
    if not contestant.entry.foreign:
        contestant.call("run", workload, one_by_one)
    seconds = contestant.call("run", workload, one_by_one)["seconds"]
    return {f"p{share}": round(1000 * float(np.percentile(seconds, share)), 1) for share in (50, 95)}
