"""Plots a table's figures."""

import io
import itertools
import textwrap
from collections.abc import Iterator
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator

from s2sjax.tables import layout
from s2sjax.tables.results import Results
from s2sjax.tables.sweep import Point, in_words, spelt, value_at
from s2sjax.tables.table_file import Plot, SweptRow, Table, recipe_of

_STYLE: Any = {
    "text.parse_math": False,  # a title's dollar signs are text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}
_MARKERS = "osD^vPX"
_WIDE_RANGE = 16  # the ratio of its ends from which an axis is logarithmic


def draw(table: Table, results: Results) -> Iterator[tuple[str, bytes]]:
    """Yields each plot's name and PNG, unless it has nothing to show. The overview's name is empty."""
    with matplotlib.rc_context(_STYLE):
        if results.figures:
            yield "", _png(_overview(table, results), table)
        for name, plot in table.plots.items():
            figure = Figure(figsize=(7.5, 4.5), layout="constrained")
            panel = figure.subplots()
            against = _against_column if plot.x in table.columns else _against_key
            (_against_length if plot.x == "length" else against)(panel, table, results, plot)
            if panel.lines:
                panel.set_ylabel(table.columns[plot.y].title)
                panel.legend(panel.lines, [str(line.get_label()) for line in panel.lines])
                yield name, _png(figure, table)


def _overview(table: Table, results: Results) -> Figure:
    """Plots each row's figure and interval beside the published one."""
    columns = [name for name in table.columns if any(name in row for row in results.figures.values())]
    size = (max(7.5, 3 + 2.3 * len(columns)), 1.7 + 0.27 * len(table.rows))
    figure, marks = Figure(figsize=size, layout="constrained"), dict[str, Any]()
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for panel, column in zip(panels, columns, strict=True):
        for place, (name, row) in enumerate(table.rows.items()):
            if ours := results.figure(name, column):
                panel.plot(ours.interval or (), [place] * len(ours.interval or ()), color="C0")
                [marks["ours, with a 95% interval"]] = panel.plot(ours.score, place, "o", color="C0")
            elif not row.quoted and column not in row.skip:
                panel.text(
                    0.02, place, "not run", transform=panel.get_yaxis_transform(), va="center", c="grey"
                )
            if (theirs := layout.published(row, column)) is not None:
                unchecked = column in row.unchecked
                label = f"published, {layout.UNCHECKED}" if unchecked else "published"
                [marks[label]] = panel.plot(theirs, place, "D", color="C1", mfc="none" if unchecked else "C1")
        panel.set_xlabel(table.columns[column].title)
        panel.margins(x=0.25)
    panels[0].set_yticks(range(len(table.rows)), [row.title for row in table.rows.values()])
    panels[0].set_ylim(len(table.rows) - 0.5, -0.5)
    figure.legend(marks.values(), marks, loc="outside lower center", ncols=3)
    return figure


def _against_length(panel: Axes, table: Table, results: Results, plot: Plot) -> None:
    for (name, row), marker in zip(table.rows.items(), itertools.cycle(_MARKERS)):
        if (ours := results.figure(name, plot.y)) and (bands := ours.by_length.get(plot.band)):
            panel.plot(
                [band.words for band in bands], [band.score for band in bands], f"{marker}-", label=row.title
            )
    panel.set_xlabel(f"Source length in words, in bands of {plot.band}")
    panel.set_xlim(left=0)
    panel.set_ylim(bottom=0)


def _against_column(panel: Axes, table: Table, results: Results, plot: Plot) -> None:
    """Plots one column against another, with a line through each series and labels on its two ends."""
    series: dict[str, list[tuple[float, float, str]]] = {}
    for name, row in table.rows.items():
        if (x := results.figure(name, plot.x)) and (y := results.figure(name, plot.y)):
            series.setdefault(row.series or row.title, []).append((x.score, y.score, row.title))
    for (label, points), marker in zip(series.items(), itertools.cycle(_MARKERS)):
        xs, ys, _ = zip(*points, strict=True)
        [line] = panel.plot(xs, ys, f"{marker}-", label=label, lw=0.8, ms=4)
        for (across, up, title), lift in ((points[0], 5), (points[-1], -10)) if len(points) > 1 else ():
            style: Any = {"size": 7, "color": line.get_color(), "ha": "center"}
            panel.annotate(title, (across, up), (0, lift), textcoords="offset points", **style)
    panel.set_xlabel(table.columns[plot.x].title)
    panel.margins(0.1)
    if series and table.columns[plot.x].metric == "speed":
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter(LogFormatter())
        panel.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))


def _against_key(panel: Axes, table: Table, results: Results, plot: Plot) -> None:
    """Plots a column against a key of the recipes. A baseline that lacks the key is a level line."""
    series = curves(table, results, plot)
    values = list(dict.fromkeys(value for points in series.values() for value, _ in points))
    numeric = all(isinstance(value, int | float) for value in values)
    for (label, points), marker in zip(series.items(), itertools.cycle(_MARKERS)):
        xs, ys = zip(*(sorted(points) if numeric else [(spelt(x), y) for x, y in points]), strict=True)
        panel.plot(xs, ys, f"{marker}-", label=label, lw=0.8, ms=4)
    name = table.baseline or ""
    baseline = results.figure(name, plot.y)
    if series and baseline and _position(table, results, name, plot) is None:
        panel.axhline(baseline.score, color="grey", ls="--", lw=0.8, label=table.rows[name].title)
    if values and numeric and 0 < _WIDE_RANGE * min(values) <= max(values):
        panel.set_xscale("log")
        panel.set_xticks(values, [f"{value:g}" for value in values])
        panel.minorticks_off()
    elif all(isinstance(value, int) for value in values):
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    panel.set_xlabel(plot.x)


def curves(table: Table, results: Results, plot: Plot) -> dict[str, list[tuple[Any, float]]]:
    """Returns the points of each line, by its label. A sweep has a line for each value of its other keys."""
    series: dict[str, list[tuple[Any, float]]] = {}

    def add(label: str, point: Point, value: Any, score: float) -> None:
        others = in_words({key: point[key] for key in point if key != plot.x})
        value = value if isinstance(value, int | float) and not isinstance(value, bool) else spelt(value)
        series.setdefault(f"{label}, {others}" if others else label, []).append((value, score))

    for name, row in table.rows.items():
        if name in results.choices and row.choose == plot.y and plot.x in row.sweep:
            for each in results.choices[name].tried:
                add(f"{row.title}, on the validation set", each.point, each.point[plot.x], each.score)
        if (ours := results.figure(name, plot.y)) and (
            value := _position(table, results, name, plot)
        ) is not None:
            add(row.series or row.title, row.point if isinstance(row, SweptRow) else {}, value, ours.score)
    return series


def _position(table: Table, results: Results, row: str, plot: Plot) -> Any:
    choice = results.choices.get(row)
    point = choice.tried[choice.chosen].point if choice else None
    return value_at(recipe_of(table, row, plot.y, point), plot.x)


def _png(figure: Figure, table: Table) -> bytes:
    width = int(13 * figure.get_figwidth())
    lines = [textwrap.fill(text, width) for text in (layout.heading(table), layout.subheading(table))]
    figure.suptitle("\n".join(lines), size=9)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
