"""Formats a table as text, Markdown, LaTeX or CSV, and escapes whatever its YAML file says."""

import csv
import io
import re
import textwrap
import unicodedata
from collections.abc import Callable, Sequence

from anyascii import anyascii
from pylatexenc.latexencode import unicode_to_latex

from s2sjax.metrics.display import aligned
from s2sjax.tables import layout
from s2sjax.tables.layout import Grid
from s2sjax.tables.results import Results
from s2sjax.tables.table_file import Table

_HEADING_WIDTH = 14  # characters on a line, or a few columns would be wider than a page
_FORMULA_MARKS = ("=", "+", "-", "@")
_ORIGIN = ("Parameters", "Config", "Commit", "Training data", "Weights", "Test data", "Signature", "Search")

_LATEX_MARKS = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # after \\ or \item, they would be read as an argument
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
}
# pylatexenc knows more characters than these, but its commands for the others need packages.
_BUILT_IN = re.compile(
    "[\xa1-\xb7\xb9-\u0148\u014a-\u0171\u0174-žΑ-ΡΣ-ώΆΈ-ΊΌΎΏϑϕϖϱϵ‐‒-‖‘-‚“-„†-•…‰′″‹›⁰⁴-₎€℃℉ℓ№™←-↙↦⇐-⇕"
    "∀∂∃∆-∉∏∑−∓∗-√∝∞∧-∫∼≃≅≈≠≡≤≥≪≫⊂⊃⊆⊇⊕⊗⊙⊤⊥⋅⋆⌈-⌋△▽○⟨⟩]"
)
_ONLY_IN_T1 = "«»ÐÞðþĄąĐđĘęĮįŊŋ‚„‹›"  # the default font encoding, OT1, lacks them


def as_text(table: Table, results: Results) -> str:
    parts = []
    for grid in (layout.summary(table, results, "starred"), *layout.comparisons(table, results)):
        lines = aligned(_marked(grid, _plain, "*{}"))
        parts.append("\n".join([_plain(grid.title), *map(str.rstrip, lines)]))
    return "\n\n".join([*parts, "\n".join(map(_plain, layout.notes(table, results)))]).rstrip()


def as_markdown(table: Table, results: Results, pictures: Sequence[str]) -> str:
    summary = layout.summary(table, results, "in bold")
    parts = [f"# {_markdown(layout.heading(table))}", f'<a id="{layout.label(table)}"></a>']
    parts += [_markdown(summary.title), _markdown_table(summary)]
    for grid in layout.comparisons(table, results):
        parts += [f"## {_markdown(grid.title)}", _markdown_table(grid)]
    parts += [f"![A plot of the figures]({name})" for name in pictures]
    if notes := layout.notes(table, results):
        parts += ["## Notes", "\n".join(f"- {_markdown(note)}" for note in notes)]
    if grids := list(layout.provenance_grids(table, results)):
        parts += ["## Provenance", "The JSON file beside this one has each config and each hash in full."]
        parts += [part for grid in grids for part in (_markdown(grid.title), _markdown_table(grid))]
    return "\n\n".join(parts) + "\n"


def as_latex(table: Table, results: Results) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    if lacking := _transliterated(as_text(table, results) + _plain(layout.subheading(table))):
        points = " ".join(f"U+{ord(character):04X}" for character in lacking)
        lines += [f"% {line}" for line in textwrap.wrap(f"Transliterated, for want of a font: {points}", 100)]
    lines += _latex_table(layout.summary(table, results, "in bold"), layout.label(table))
    for number, grid in enumerate(layout.comparisons(table, results), 1):
        caption = f"{table.title}: {grid.title}. {layout.subheading(table)}"
        lines += _latex_table(grid._replace(title=caption), f"{layout.label(table)}:{number}")
    if notes := layout.notes(table, results):
        lines += [r"\begin{itemize}", *(rf"\item {_latex(note)}" for note in notes), r"\end{itemize}"]
    return "\n".join(lines) + "\n"


def as_csv(table: Table, results: Results) -> str:
    """Formats the table with a line for each cell."""
    figures = ("published", "checked", "ours", "low", "high", "difference", "seeds", "over_baseline", "p")
    origin = [key.lower().replace(" ", "_") for key in _ORIGIN]
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["scale", "row", "column", "system", "measure", "status", *figures, *origin])
    for name, row in table.rows.items():
        for key, column in table.columns.items():
            theirs, ours = layout.published(row, key), results.figure(name, key)
            status = "run" if ours else "skipped" if key in row.skip else "not run"
            line = [table.scale, name, key, row.title, column.title, status, theirs]
            line.append(None if theirs is None else "no" if key in row.unchecked else "yes")
            if ours:
                facts = layout.provenance(ours, results)
                difference = None if theirs is None else round(ours.score - theirs, 4)
                line += [ours.score, *(ours.interval or (None, None)), difference, len(ours.seeds)]
                line += [ours.over_baseline, ours.p_value, *map(facts.get, _ORIGIN)]
            line += [None] * (6 + len(figures) + len(origin) - len(line))
            writer.writerow([_csv_text(value) if isinstance(value, str) else value for value in line])
    return stream.getvalue()


def _marked(grid: Grid, escape: Callable[[str], str], emphasis: str) -> list[list[str]]:
    rows = [[escape(text) for text in row] for row in grid.rows]
    for down, across in grid.best:
        rows[down][across] = emphasis.format(rows[down][across])
    return rows


def _markdown_table(grid: Grid) -> str:
    head, *body = ("| " + " | ".join(row) + " |" for row in _marked(grid, _markdown, "**{}**"))
    return "\n".join([head, "|---" + "|--:" * (len(grid.rows[0]) - 1) + "|", *body])


def _latex_table(grid: Grid, label: str) -> list[str]:
    lines = [r"\begin{table}", r"\centering\small", rf"\caption{{{_latex(grid.title)}}}"]
    lines += [rf"\label{{{label}}}", rf"\begin{{tabular}}{{l{'r' * (len(grid.rows[0]) - 1)}}}", r"\toprule"]
    lines.append(" & ".join(map(_latex_heading, grid.rows[0])) + r" \\")
    for down, row in enumerate(aligned(_marked(grid, _latex, r"\textbf{{{}}}")[1:], " & "), 1):
        lines += [*[r"\midrule"] * (down in grid.rules), row + r" \\"]
    return [*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]


def _latex_heading(text: str) -> str:
    lines = textwrap.wrap(text, _HEADING_WIDTH, break_long_words=False, break_on_hyphens=False)
    return r"\shortstack[r]{" + r"\\".join(map(_latex, lines)) + "}" if len(lines) > 1 else _latex(text)


def _plain(text: str) -> str:
    """Puts a text on one line, without the control characters that a terminal would act on."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).split())


def _markdown(text: str) -> str:
    escaped = re.sub(r"[\\`*_\[\]<>|&~$#]|:(?=//)|(?<=www)\.", r"\\\g<0>", _plain(text))
    return re.sub(r"^(\d*)([-+.)])(?=\s|-|$)", r"\1\\\2", escaped)  # or it would open a list


def _csv_text(text: str) -> str:
    """Puts an apostrophe before a text that a spreadsheet would run as a formula."""
    return "'" * _plain(text).startswith(_FORMULA_MARKS) + _plain(text)


def _latex(text: str) -> str:
    """Escapes a text for pdflatex with no package. A script with no font, as Chinese, is transliterated."""
    escaped = "".join(map(_escaped, unicodedata.normalize("NFC", _plain(text))))
    return re.sub(r"-(?=-)", "-{}", escaped)  # or two hyphens would become a dash


def _transliterated(text: str) -> str:
    """Returns the characters that LaTeX cannot show as they are."""
    characters = dict.fromkeys(unicodedata.normalize("NFC", text))
    return "".join(each for each in characters if not (each.isascii() or _BUILT_IN.match(each)))


def _escaped(character: str) -> str:
    if character.isascii() or character in _LATEX_MARKS:
        return _LATEX_MARKS.get(character, character)
    if not _BUILT_IN.match(character):
        return "".join(map(_escaped, anyascii(character)))
    command = unicode_to_latex(character)
    return rf"{{\fontencoding{{T1}}\selectfont{command}}}" if character in _ONLY_IN_T1 else command
