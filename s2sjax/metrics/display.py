"""Lays scores out as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

Scores = Mapping[str, Mapping[str, Any]]


def format_scores(scores: Scores) -> str:
    """Formats a line for each score, and then a table by source length if the scores have one."""
    compared = any("baseline" in entry for entry in scores.values())
    rows = [[key, f"{entry['score']:.2f}", *_comparison(entry) * compared] for key, entry in scores.items()]
    signatures = [entry["signature"] for entry in scores.values()]
    lines = [f"{line}  {signature}" for line, signature in zip(aligned(rows), signatures, strict=True)]
    if by_length := {key: entry["by_length"] for key, entry in scores.items() if "by_length" in entry}:
        lines += ["", *aligned(_length_rows(by_length))]
    return "\n".join(lines)


def _comparison(entry: Mapping[str, Any]) -> list[str]:
    if "baseline" not in entry:
        return ["", "", ""]
    p_value = entry["baseline"]["p_value"]
    return ["baseline", f"{entry['baseline']['score']:.2f}", "" if p_value is None else f"p = {p_value:.3f}"]


def _length_rows(by_length: Scores) -> list[list[str]]:
    rows = [["source words", "sentences", *by_length]]
    for band, entry in next(iter(by_length.values())).items():
        scores = [f"{bands[band]['score']:.2f}" for bands in by_length.values()]
        rows.append([band, str(entry["sentences"]), *scores])
    return rows


def aligned(rows: Sequence[Sequence[str]], separator: str = "  ") -> list[str]:
    """Pads the rows into lines, with the first column flush left and the others flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [separator.join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
