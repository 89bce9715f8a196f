"""Times systems against each other on one workload, each in a process of its own."""

import logging
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from s2sjax.bench.decoding.workload import Workload
from s2sjax.bench.process import Process
from s2sjax.bench.timing import take_turns
from s2sjax.data.tokenizers.base import Tokenizer

_log = logging.getLogger(__name__)


class Measurement(NamedTuple):
    """How one system did."""

    arrangement: str
    first_seconds: float | None  # of the pass that compiles, for a system that has one
    outputs: list[str]
    tokens: int  # counted in one way for all: the outputs, tokenised again, with their end tokens
    seconds: list[float]
    peak_bytes: int | None
    live: float | None = None
    steps: int | None = None

    @property
    def rate(self) -> float:
        return self.tokens / statistics.median(self.seconds)


def race(
    systems: Sequence[Process], workload: Workload, tokenizer: Tokenizer, repeats: int
) -> dict[str, Measurement]:
    """Tunes and warms up each system, and then times `repeats` passes of each."""
    warmed, measured = {}, {}
    for system in systems:
        _log.info(f"Warming up {system.name}")
        warmed[system.name] = system.call("tune", workload), system.call("compile", workload)
    for name, passes in take_turns(systems, repeats, workload).items():
        last, seconds = passes[-1], [sum(each.seconds) for each in passes]
        tokens = sum(map(len, tokenizer.encode_targets(last.outputs)))
        measured[name] = Measurement(
            *warmed[name], last.outputs, tokens, seconds, last.peak_bytes, last.live, last.steps
        )
    return measured


def latency(system: Process, workload: Workload) -> dict[str, float]:
    """The median and the 95th percentile of the milliseconds for one sentence alone."""
    _log.info(f"Timing single sentences in {system.name}")
    workload = workload._replace(batch_size=1, one_by_one=True)
    system.call("tune", workload)
    system.call("compile", workload)
    seconds = system.call("run", workload).seconds
    return {f"p{share}": round(1000 * float(np.percentile(seconds, share)), 1) for share in (50, 95)}
