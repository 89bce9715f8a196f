"""What a table says, as plain text in rows and paragraphs. Each format only marks it up."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from s2sjax.machine import in_words
from s2sjax.reproduce.results import Figure, Results
from s2sjax.reproduce.table_file import Row, Table

SMALL_SCALE = "Small scale: not the paper's data or size, and not comparable with its figures."
UNCHECKED = "unchecked"
_WITHOUT_INTERVAL = ("speed", "distinct-1", "distinct-2")


class Grid(NamedTuple):
    title: str
    rows: list[list[str]]  # the headings first


def heading(table: Table) -> str:
    return table.title + " (small scale)" * (table.scale == "small")


def subheading(table: Table) -> str:
    return f"{SMALL_SCALE} After {table.paper}." if table.scale == "small" else f"{table.paper}."


def published(row: Row, column: str) -> float | None:
    return (row.published | row.unchecked).get(column)


def grids(table: Table, results: Results) -> list[Grid]:
    """One for each column, except that a column of bare figures joins the one before it."""
    found: list[tuple[str, list[dict[str, str]]]] = []
    for name, column in table.columns.items():
        entries = [_entries(table, results, row, name) for row in table.rows]
        if found and column.metric in _WITHOUT_INTERVAL and all(len(entry) == 1 for entry in entries):
            for line, entry in zip(found[-1][1], entries, strict=True):
                line[column.title] = entry["Ours"]
        else:
            found.append((column.title, entries))
    titles = [row.title for row in table.rows.values()]
    order = ["Published", "Ours", "95% interval", "Difference", "Seeds", "Over baseline", "p"]
    return [
        _grid(
            title,
            [{"System": row} | line for row, line in zip(titles, lines, strict=True)],
            ["System", *order],
        )
        for title, lines in found
    ]


def _entries(table: Table, results: Results, name: str, column: str) -> dict[str, str]:
    row, figure = table.rows[name], results.figure(name, column)
    entries = {"Ours": f"{figure.score:.2f}" if figure else "not run" + " (quoted)" * row.quoted}
    if (theirs := published(row, column)) is not None:
        entries["Published"] = f"{theirs:.{_decimals(table, column)}f}" + f" ({UNCHECKED})" * (
            column in row.unchecked
        )
        if figure:
            entries["Difference"] = f"{figure.score - theirs:+.2f}"
    if figure and figure.interval:
        entries["95% interval"] = "{:.2f} to {:.2f}".format(*figure.interval)
        if len(figure.seeds) > 1:
            entries["Seeds"] = f"{len(figure.seeds)}, sd {statistics.stdev(figure.seeds):.2f}"
        if name == table.baseline:
            entries["Over baseline"] = "baseline"
        elif figure.p_value is not None:
            entries |= {"Over baseline": f"{figure.over_baseline:+.2f}", "p": f"{figure.p_value:.3f}"}
    return entries


def _decimals(table: Table, column: str) -> int:
    """As many as the paper prints. YAML drops the last of 61.80."""
    figures = (published(row, column) or 0.0 for row in table.rows.values())
    return max(len(str(figure).partition(".")[2]) for figure in figures)


def _grid(title: str, lines: Sequence[Mapping[str, str]], order: Sequence[str] = ()) -> Grid:
    """Without the headings that no line has anything under."""
    headings = dict.fromkeys([*order, *(key for line in lines for key in line)])
    used = [key for key in headings if any(line.get(key) for line in lines)]
    return Grid(title, [used, *([line.get(key, "") for key in used] for line in lines)])


def notes(table: Table, results: Results) -> list[str]:
    figures = [figure for row in results.figures.values() for figure in row.values()]
    legend = list(_methods(table, figures))
    if any(row.unchecked for row in table.rows.values()):
        legend.append(
            f"A figure marked {UNCHECKED} is from memory, and has not been compared with the paper."
        )
    departures = [f"Departure: {text}" for text in table.departures]
    return [*table.notes, *departures, *([" ".join(legend)] if legend else [])]


def _methods(table: Table, figures: Sequence[Figure]) -> Iterator[str]:
    """What the intervals and the p-values allow for."""
    intervals = {figure.interval_over_seeds for figure in figures if figure.interval}
    tests = {figure.p_over_seeds for figure in figures if figure.p_value is not None}
    if intervals:
        yield "Intervals come from 1,000 bootstrap resamples of the test sentences" + (
            ", and with several seeds also from their spread, by Student's t." if True in intervals else "."
        )
    if tests:
        names = {False: "the paired bootstrap test", True: "a t test over seeds and sentences"}
        test = f"{names[True]}, or with one seed {names[False]}," if len(tests) > 1 else names[min(tests)]
        yield f"p is that of {test} against {table.rows[table.baseline or ''].title}."
    if False in intervals | tests:
        covered = "an interval or a test" if False in tests else "an interval"
        yield f"With one seed, {covered} covers the test set alone, and not the luck of training or sampling."


def trace(figure: Figure, results: Results) -> dict[str, str]:
    """Where a figure came from. The results' JSON has each config in full."""
    trials = [results.trials[key] for key in figure.trials]
    runs = [results.runs[key] for trial in trials for key in trial["config"].get("runs", ())]
    seconds = [*(run["train_seconds"] for run in runs), *(trial.get("seconds", 0) for trial in trials)]
    return {
        "Parameters": _listed(f"{trial['parameters']:,}" for trial in trials if "parameters" in trial),
        "Config": _listed(figure.trials),
        "Commit": _listed(
            [*(each for run in runs for each in run["commits"]), *(t["commit"] for t in trials)]
        ),
        "Training data": _listed(run["data"]["train"][:12] for run in runs),
        "Weights": _listed(trial["weights"][:12] for trial in trials if "weights" in trial),
        "Test data": trials[0]["test"][:12],
        "Minutes": f"{sum(seconds) / 60:.1f}",
        "Hardware": _listed(in_words(record["machine"]) for record in (*runs, *trials)),
        "Signature": figure.signature,
    }


def traces(table: Table, results: Results) -> Iterator[Grid]:
    """One for each column that has figures. What all its rows share is said once, in the title."""
    for name, column in table.columns.items():
        measured = [(row, figure) for key, row in table.rows.items() if (figure := results.figure(key, name))]
        if not measured:
            continue
        lines = [trace(figure, results) for _, figure in measured]
        shared = {key: value for key, value in lines[0].items() if all(line[key] == value for line in lines)}
        shared.pop("Config", None)
        rest = [
            {"System": row.title, "Published parameters": f"{row.parameters:,}" if row.parameters else ""}
            | {key: value for key, value in line.items() if key not in shared}
            for (row, _), line in zip(measured, lines, strict=True)
        ]
        facts = "".join(f" {key}: {value}." for key, value in shared.items() if value)
        yield _grid(f"{column.title}.{facts}", rest)


def _listed(texts: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(texts))
