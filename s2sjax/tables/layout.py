"""Lays a table's results out as plain rows and paragraphs, which each format then marks up."""

import hashlib
import re
import statistics
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from anyascii import anyascii

from s2sjax.machine import in_words
from s2sjax.tables import sweep
from s2sjax.tables.results import Figure, Results, method
from s2sjax.tables.table_file import Row, Table

SMALL_SCALE = "Small scale: not the paper's data or size, and not comparable with its figures."
UNCHECKED = "unchecked"
_APART = "†"
_NO_PAIRS = hashlib.sha256().hexdigest()  # which a run on raw text alone has


class Grid(NamedTuple):
    title: str
    rows: list[list[str]]  # the headings first
    best: Collection[tuple[int, int]] = ()  # cells, by row and column
    rules: Collection[int] = (1,)  # the rows that have a line above them


def heading(table: Table) -> str:
    return table.title + " (small scale)" * (table.scale == "small")


def subheading(table: Table) -> str:
    return f"{SMALL_SCALE} After {table.paper}." if table.scale == "small" else f"{table.paper}."


def published(row: Row, column: str) -> float | None:
    return (row.published | row.unchecked).get(column)


def label(table: Table) -> str:
    words = re.findall(r"[a-z0-9]+", anyascii(table.title).lower())
    return (table.label or f"tab:{'-'.join(words)}") + "-small" * (table.scale == "small")


def summary(table: Table, results: Results, emphasis: str) -> Grid:
    """Lays out systems by metrics, as a paper prints them, with the published figures above ours.

    Its title is the caption, which says that the best figures are `emphasis`, such as "in bold".
    """
    theirs = [
        [f"{row.published_as or row.title} (published)", *(_published(table, row, c) for c in table.columns)]
        for row in table.rows.values()
        if row.quoted or row.published or row.unchecked
    ]
    ours = {name: [row.title] for name, row in table.rows.items() if not row.quoted}
    first, best = 1 + len(theirs), set()
    for across, (column, each) in enumerate(table.columns.items(), 1):
        rivals = _comparable(table, results, column)
        top = (min if each.best == "lowest" else max)(rivals.values(), default=None)
        for down, (name, line) in enumerate(ours.items(), first):
            figure = results.figure(name, column)
            absent = "" if column in table.rows[name].skip else "not run"
            line.append(_ours(figure) + _APART * (name not in rivals) if figure else absent)
            if each.best != "neither" and len(rivals) > 1 and rivals.get(name) == top:
                best.add((down, across))

    caption = [table.caption or f"{table.title}. {subheading(table)}"]
    if table.caption and table.scale == "small":
        caption.append(SMALL_SCALE)
    seeds = sorted({len(figure.seeds) for row in results.figures.values() for figure in row.values()} - {1})
    if seeds:
        count = " or ".join(map(str, seeds))
        caption.append(f"A figure with ± is the mean and standard deviation over {count} seeds.")
    if best:
        caption.append(f"The best {'of ours ' * bool(theirs)}in each column is {emphasis}.")
    if any(text.endswith(_APART) for line in ours.values() for text in line[1:]):
        caption.append(f"A figure with {_APART} has other references or scoring, and does not compete.")
    headings = ["System", *(column.title for column in table.columns.values())]
    return Grid(" ".join(caption), [headings, *theirs, *ours.values()], best, (1, first))


def _comparable(table: Table, results: Results, column: str) -> dict[str, float]:
    """Returns the rounded scores that were measured as the baseline's was, or else as the first row's."""
    names = dict.fromkeys([table.baseline or "", *table.rows])
    figures = {name: figure for name in names if (figure := results.figure(name, column))}
    ways = [
        (results.trials[figure.trials[0]]["test"], method(figure.signature)) for figure in figures.values()
    ]
    return {
        name: round(figure.score, 2)
        for (name, figure), way in zip(figures.items(), ways, strict=True)
        if way == ways[0] or figure.over_baseline is not None  # whose sources alone may differ
    }


def comparisons(table: Table, results: Results) -> Iterator[Grid]:
    """Yields for each column a grid of its intervals, differences from the paper and p-values, if any.

    Then it yields one for each row that has chosen, with the scores of its sweep on the validation set.
    """
    order = ["System", "Published", "Ours", "95% interval", "Difference", "Over baseline", "p"]
    for column, each in table.columns.items():
        figures = {name: figure for name in table.rows if (figure := results.figure(name, column))}
        grid = _grid(each.title, [_compared(table, name, column, figures[name]) for name in figures], order)
        if len(grid.rows[0]) > 2:
            yield grid
    for name, choice in results.choices.items():
        row = table.rows[name]
        lines = [[sweep.in_words(each.point), f"{each.score:.2f}"] for each in choice.tried]
        title = f"{row.title}: {lines[choice.chosen][0]} was chosen on the validation set"
        yield Grid(
            title, [["Tried", table.columns[row.choose or ""].title], *lines], {(choice.chosen + 1, 1)}
        )


def _compared(table: Table, name: str, column: str, figure: Figure) -> dict[str, str]:
    row = table.rows[name]
    entries = {"System": row.title, "Published": _published(table, row, column), "Ours": _ours(figure)}
    if (theirs := published(row, column)) is not None:
        entries["Difference"] = f"{figure.score - theirs:+.2f}"
    if figure.interval:
        entries["95% interval"] = "{:.2f} to {:.2f}".format(*figure.interval)
        if name == table.baseline:
            entries["Over baseline"] = "baseline"
        elif figure.p_value is not None:
            entries |= {"Over baseline": f"{figure.over_baseline:+.2f}", "p": f"{figure.p_value:.3f}"}
    return entries


def _ours(figure: Figure) -> str:
    deviation = f" ± {statistics.stdev(figure.seeds):.2f}" if len(figure.seeds) > 1 else ""
    return f"{figure.score:.2f}{deviation}"


def _published(table: Table, row: Row, column: str) -> str:
    """Formats a published figure with the column's most decimals, since YAML drops the last of 61.80."""
    if (figure := published(row, column)) is None:
        return ""
    decimals = max(len(str(published(each, column) or 0.0).partition(".")[2]) for each in table.rows.values())
    return f"{figure:.{decimals}f}" + f" ({UNCHECKED})" * (column in row.unchecked)


def _grid(title: str, lines: Sequence[Mapping[str, str]], order: Sequence[str] = ()) -> Grid:
    """Builds a grid from rows that are keyed by heading, and leaves out the empty columns."""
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
    searches = _searches(table, results)
    return [*table.notes, *departures, *searches, *([" ".join(legend)] if legend else [])]


def _searches(table: Table, results: Results) -> Iterator[str]:
    """Says which search each figure came from."""
    by_row = {
        row: {column: said for column, figure in figures.items() if (said := _search(figure, results))}
        for row, figures in results.figures.items()
    }
    users: dict[str, list[str]] = {}
    for row, own in by_row.items():
        title = table.rows[row].title
        for search in dict.fromkeys(own.values()):
            columns = [table.columns[column].title for column in own if own[column] == search]
            where = f" ({'; '.join(columns)})" * (len(columns) < len(own))
            users.setdefault(search, []).append(title + where)
    for search, titles in users.items():
        everywhere = len(users) == 1 and all(by_row.values())
        yield f"Search: {search}." if everywhere else f"Search of {'; '.join(titles)}: {search}."
    if users:
        yield "A raw search gives the model's own output for each whole line."


def _search(figure: Figure, results: Results) -> str:
    return results.trials[figure.trials[0]].get("search", "")


def _methods(table: Table, figures: Sequence[Figure]) -> Iterator[str]:
    """Says which sources of variance the intervals and the p-values cover."""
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


def provenance(figure: Figure, results: Results) -> dict[str, str]:
    """Summarises where a figure came from. The results' JSON has each config in full."""
    trials = [results.trials[key] for key in figure.trials]
    runs = [results.runs[key] for trial in trials for key in trial["config"].get("runs", ())]
    seconds = [*(run["train_seconds"] for run in runs), *(trial.get("seconds", 0) for trial in trials)]
    trained_on = (run["data"].get(key, "") for run in runs for key in ("train text", "train"))
    return {
        "Parameters": _listed(f"{trial['parameters']:,}" for trial in trials if "parameters" in trial),
        "Config": _listed(figure.trials),
        "Commit": _listed(
            [*(each for run in runs for each in run["commits"]), *(t["commit"] for t in trials)]
        ),
        "Training data": _listed(digest[:12] for digest in trained_on if digest not in ("", _NO_PAIRS)),
        "Weights": _listed(trial["weights"][:12] for trial in trials if "weights" in trial),
        "Test data": trials[0]["test"][:12],
        "Minutes": f"{sum(seconds) / 60:.1f}",
        "Hardware": _listed(in_words(record["machine"]) for record in (*runs, *trials)),
        "Signature": figure.signature,
        "Search": _search(figure, results),
    }


def provenance_grids(table: Table, results: Results) -> Iterator[Grid]:
    """Yields a grid of provenance for each column with figures. What all its rows share goes in the title."""
    for name, column in table.columns.items():
        measured = [(row, figure) for key, row in table.rows.items() if (figure := results.figure(key, name))]
        if not measured:
            continue
        lines = [provenance(figure, results) | {"Search": ""} for _, figure in measured]  # the notes have it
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
