"""Speed against beam size, batch size and output length, and BLEU against speed."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from s2sjax.bench.decoding.race import Measurement
from s2sjax.bench.decoding.workload import Workload
from s2sjax.metrics.scoring import score

_LINES = 128
_AXES = {"beam_size": (1, 2, 4, 8), "batch_size": (1, 8, 32, 64), "length": (16, 32, 64)}
_LABELS = {"beam_size": "beam size", "batch_size": "batch size", "length": "output length, in tokens"}

Sweep = dict[str, list[dict[str, Any]]]

_log = logging.getLogger(__name__)


def sweep(race: Callable[[Workload], Mapping[str, Measurement]], workload: Workload) -> Sweep:
    """Changes one setting at a time. A length is forced: no output may end before it."""
    points: Sweep = {axis: [] for axis in _AXES}
    for axis, values in _AXES.items():
        for value in values:
            _log.info(f"Sweep: {_LABELS[axis]}: {value}")
            keys = ("min_length", "max_length") if axis == "length" else (axis,)
            changes: dict[str, Any] = {"lines": workload.lines[:_LINES], **dict.fromkeys(keys, value)}
            measured = race(workload._replace(**changes))
            rates = {name: round(each.rate, 1) for name, each in measured.items()}
            points[axis].append({"value": value, "tokens_per_second": rates})
    return points


def beams(
    race: Callable[[Workload], Mapping[str, Measurement]],
    workload: Workload,
    references: Sequence[str],
    known: Mapping[str, Measurement],
) -> Sweep:
    """Measures BLEU and speed at each beam size. `known` has them already for the workload's own."""
    points: Sweep = {name: [] for name in known}
    for size in _AXES["beam_size"]:
        _log.info(f"BLEU against speed: beam size {size}")
        measured = known if size == workload.beam_size else race(workload._replace(beam_size=size))
        for name, each in measured.items():
            bleu = score(each.outputs, [references], ["bleu"])["bleu"]["score"]
            points[name].append({"beam_size": size, "tokens_per_second": round(each.rate, 1), "bleu": bleu})
    return points


def plot_beams(points: Sweep) -> Figure:
    """Draws BLEU against speed."""
    figure = Figure(figsize=(7, 4), layout="constrained")
    panel = figure.subplots()
    for name, row in points.items():
        places = [(point["tokens_per_second"], point["bleu"]) for point in row]
        [line] = panel.plot(
            *zip(*places, strict=True), "o-" if name.startswith("s2sjax") else "s--", label=name
        )
        for point, place in zip(row, places, strict=True):
            panel.annotate(
                point["beam_size"], place, (4, 4), textcoords="offset points", color=line.get_color()
            )
    panel.set(xlabel="tokens/s (each point is marked with its beam size)", ylabel="BLEU", xlim=(0, None))
    panel.grid(alpha=0.3)
    panel.legend()
    return figure


def plot_sweep(points: Sweep) -> Figure:
    """Draws speed against each setting."""
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels: Sequence[Any] = figure.subplots(1, len(points), sharey=True)
    for panel, (axis, row) in zip(panels, points.items(), strict=True):
        values = [point["value"] for point in row]
        for name in row[0]["tokens_per_second"]:
            panel.plot(values, [point["tokens_per_second"][name] for point in row], "o-", label=name)
        panel.set_xscale("log", base=2)
        panel.set_xticks(values, map(str, values))
        panel.set_xlabel(_LABELS[axis])
        panel.grid(alpha=0.3)
    panels[0].set_ylim(bottom=0)
    panels[0].set_ylabel("tokens/s")
    panels[0].legend()
    return figure
