"""Draws a report's line charts. They hold no corpus text, which needs the browser's fonts."""

import base64
import io
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from s2sjax.report.lengths import Band
from s2sjax.report.wording import display_name

COLOURS = ("#1f5fa8", "#d1600f", "#2a8a5b", "#9a4fa3", "#6b7280", "#c42a4a", "#17a2b8", "#a88a0c")

_DASHES = ("-", "--", "-.", ":")  # or one run would hide another that has the same figures
_MOST_MARKERS = 30
_LONGEST_NAME = 16  # characters, in a legend of four columns
_LOSSES = {"loss": "training", "valid_loss": "validation"}
_MINOR = {
    "learning_rate": "Learning rate",
    "gradient_norm": "Gradient norm",
    "tokens_per_second": "Target tokens per second",
}

Line = list[tuple[float, float]]
Records = Sequence[Mapping[str, float]]


class Chart(NamedTuple):
    title: str
    lines: dict[str, Line]
    axis: str = "step"
    ticks: Sequence[str] = ()  # the names of x = 0, 1, 2 and so on
    marked: int | None = None  # the best step
    minor: bool = False  # about the optimizer or the machine, and not the model's quality
    of_runs: bool = False  # a line for each run, perhaps empty, which the page names by its colour


def learning_curves(records: Records, best_step: int | None) -> list[Chart]:
    """Makes a chart for each group of figures that the run has logged."""
    keys = dict.fromkeys(key for record in records for key in record)
    scores = [key for key in keys if key.startswith("valid_") and key != "valid_loss"]
    groups = {
        "Loss per token": list(_LOSSES),
        "Validation score, by greedy search": [key for key in scores if " " not in key],
        "Validation score of each set": [key for key in scores if " " in key],
        **{title: [key] for key, title in _MINOR.items()},
    }
    charts = []
    for title, group in groups.items():
        lines = {_LOSSES.get(key, display_name(key)): _curve(records, key) for key in group if key in keys}
        validated = any(key.startswith("valid_") for key in group)
        if lines:
            charts.append(Chart(title, lines, marked=best_step if validated else None, minor=not validated))
    return charts


def shared_curves(runs: Mapping[str, Records]) -> list[Chart]:
    """Makes a chart for each figure that any of the runs has logged."""
    keys = dict.fromkeys(key for records in runs.values() for record in records for key in record)
    titles = {"loss": "Training loss per token"}
    titles |= {key: f"Validation {display_name(key)}" for key in keys if key.startswith("valid_")}
    return [
        Chart(title, {name: _curve(runs[name], key) for name in runs}, minor=key in _MINOR, of_runs=True)
        for key, title in (titles | _MINOR).items()
        if key in keys
    ]


def _curve(records: Records, key: str) -> Line:
    return [(record["step"], record[key]) for record in records if key in record]


def shared_lengths(runs: Mapping[str, Sequence[Band]]) -> Chart:
    """Charts the first metric by source length, for runs that have the same bands or none."""
    first = next(filter(None, runs.values()))
    key = next(iter(first[0].scores))
    lines = {name: _by_band(bands, key) for name, bands in runs.items()}
    title = f"{display_name(key)} by source length"
    return length_chart(first)._replace(title=title, lines=lines, of_runs=True)


def _by_band(bands: Sequence[Band], key: str) -> Line:
    return [(place, band.scores[key]) for place, band in enumerate(bands)]


def length_chart(bands: Sequence[Band]) -> Chart:
    lines = {display_name(key): _by_band(bands, key) for key in bands[0].scores}
    return Chart("Score by source length", lines, "source words", [band.label for band in bands])


def _merged(lines: Mapping[str, Line]) -> dict[str, Line]:
    """Merges identical lines, such as ROUGE-L and ROUGE-Lsum on single sentences, under both names."""
    return {" = ".join(name for name in lines if lines[name] == line): line for line in lines.values()}


def as_image(chart: Chart, width: float, height: float) -> str:
    """Draws a chart of that many inches as an SVG, in a `data:` address."""
    figure = Figure(figsize=(width, height), layout="constrained")
    axes = figure.subplots()
    lines = chart.lines if chart.of_runs else _merged(chart.lines)
    styles = zip(itertools.cycle(COLOURS), itertools.cycle(_DASHES if chart.of_runs else "-"))
    for (name, points), (colour, dashes) in zip(lines.items(), styles, strict=False):
        marker = "o" if len(points) <= _MOST_MARKERS else ""
        axes.plot(*zip(*points, strict=True), label=name, c=colour, ls=dashes, marker=marker, ms=3, lw=1.4)
    if chart.marked:
        axes.axvline(chart.marked, color="#6b7280", linestyle=":", lw=1, label="best checkpoint")
    if chart.minor:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
    if chart.ticks:
        axes.set_xticks(range(len(chart.ticks)), chart.ticks)
        axes.set_ylim(0, max(1, 1.1 * axes.get_ylim()[1]))
    else:
        axes.set_xlim(0, 1.03 * axes.dataLim.x1)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if not (chart.minor or chart.of_runs):
        columns = 2 if chart.ticks or max(map(len, lines)) > _LONGEST_NAME else 4
        legend = figure.legend(
            loc="outside upper left", ncols=columns, frameon=False, fontsize=8, borderaxespad=0
        )
        for label in legend.get_texts():
            label.set_parse_math(False)  # a set is named after its file
    axes.set_xlabel(chart.axis, fontsize=8)
    axes.tick_params(labelsize=8, length=0)
    axes.grid(color="#e5e7eb", lw=0.6)
    axes.spines[:].set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
