"""Latency under load: single sentences that arrive at random, at a given rate."""

import itertools
import logging
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from s2sjax.bench.decoding.workload import Workload
from s2sjax.bench.process import Process

Curves = dict[str, list[dict[str, float]]]

_log = logging.getLogger(__name__)


def under_load(
    systems: Sequence[Process], workload: Workload, rates: Sequence[float], seconds: float
) -> Curves:
    """Sends every system the same requests at the same times, as a Poisson process, at each rate in turn."""
    curves: Curves = {system.name: [] for system in systems}
    for system in systems:
        system.call("warm_up_for_load", workload)
    for rate in sorted(rates):
        _log.info(f"Under load: {rate:g} requests a second")
        count = max(1, round(rate * seconds))
        arrivals = np.sort(np.random.default_rng(0).uniform(0, seconds, count))
        lines = list(itertools.islice(itertools.cycle(workload.lines), count))
        for system in systems:
            answered = np.array(system.call("serve", workload._replace(lines=lines), arrivals.tolist()))
            p50, p95 = np.percentile(1000 * (answered - arrivals), (50, 95)).round(1).tolist()
            throughput = round(count / max(seconds, answered.max()), 2)
            curves[system.name].append({"rate": rate, "throughput": throughput, "p50": p50, "p95": p95})
    return curves


def plot_load(curves: Mapping[str, Sequence[Mapping[str, float]]]) -> Figure:
    """Draws latency against throughput."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    panel = figure.subplots()
    for name, points in curves.items():
        throughputs = [point["throughput"] for point in points]
        [line] = panel.plot(throughputs, [point["p50"] for point in points], "o-", label=f"{name}, p50")
        panel.plot(
            throughputs,
            [point["p95"] for point in points],
            "x--",
            color=line.get_color(),
            label=f"{name}, p95",
        )
    panel.set(xlabel="sentences answered a second", ylabel="latency, ms", yscale="log", xlim=(0, None))
    panel.yaxis.set(
        major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:,.0f}", minor_formatter=NullFormatter()
    )
    panel.grid(alpha=0.3, which="both")
    panel.legend()
    return figure
