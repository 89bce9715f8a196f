"""How every benchmark shares out the cores, takes turns and turns times into rates."""

import logging
import statistics
from collections.abc import Sequence
from typing import Any

from s2sjax.bench.process import Process

_log = logging.getLogger(__name__)


def core_splits(cores: int) -> dict[str, tuple[int, int]]:
    """Names every even way to share the cores out, as workers and the threads of each."""
    return {f"{n} x {cores // n} threads": (n, cores // n) for n in range(1, cores + 1) if cores % n == 0}


def take_turns(systems: Sequence[Process], repeats: int, *arguments: Any) -> dict[str, list[Any]]:
    """Calls each system's `run` in turn, so that a slow spell of the machine falls on all of them."""
    passes: dict[str, list[Any]] = {system.name: [] for system in systems}
    for repeat in range(repeats):
        _log.info(f"Repeat {repeat + 1} of {repeats}")
        for system in systems:
            passes[system.name].append(system.call("run", *arguments))
    return passes


def throughput(tokens: int, seconds: Sequence[float]) -> dict[str, Any]:
    """The rate of the median pass, and those of the slowest and the fastest."""
    return {
        "tokens_per_second": round(tokens / statistics.median(seconds), 1),
        "spread": [round(tokens / each, 1) for each in (max(seconds), min(seconds))],
    }
