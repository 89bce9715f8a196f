"""What the formats share: segments that run over several lines, and masks for markup."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import regex

from s2sjax.data.sentences import split
from s2sjax.documents.markup import find_markup
from s2sjax.errors import UserError

Span = tuple[int, int]
Edit = tuple[int, int, str]  # a span, and what replaces it
Translate = Callable[[str], str]

MARK = "\ufdd0"  # Unicode keeps it for a program's own use, so no text has it
MASK = re.compile(rf"(\{{{MARK}\d+\}}|</?\w+ {MARK}\d+>)")
_OPENS_BLOCK = r"(?:[-+*•=#]+|\d+[.)])(?:\s|$)|[>|]|```|~~~"  # at the start of a line, as a list's item does
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_BREAK = regex.compile(rf"(?<=\S)(?: ++(?!{_OPENS_BLOCK})|(?<={_UNSPACED}|[、。，])(?={_UNSPACED}))")
_CELL = re.compile(r"[^ \t\n\f]+(?: {1,2}[^ \t\n\f]+)*")  # a wider gap parts columns
_PAUSES = tuple(",.;:!?…、。，")
_PULL = 15  # the characters by which a line's end moves to be at a pause, if the source's was


class Masks(dict[str, str]):
    """Hides a format's own markup behind tags and placeholders, which any model carries through."""

    def hide(self, markup: str, tag: str = "") -> str:
        """Gives a placeholder for the markup, or else a tag with a name such as `a` or `/a`."""
        mask = f"<{tag} {MARK}{len(self)}>" if tag else f"{{{MARK}{len(self)}}}"
        self[mask] = markup
        return mask

    def restored(self, text: str, escape: Callable[[str], str] = str) -> str:
        return "".join(self[part] if part in self else escape(part) for part in MASK.split(text))


def fault_at(text: str, place: int, reason: str) -> UserError:
    line = text.count("\n", 0, place) + 1
    return UserError(f"line {line}: {reason}")


def edited(text: str, edits: Iterable[Edit]) -> str:
    parts, cursor = [], 0
    for start, end, new in sorted(edits):
        parts += [text[cursor:start], new]
        cursor = end
    return "".join(parts) + text[cursor:]


def reflowed(text: str, runs: Iterable[Sequence[Span]], translate: Translate) -> Iterator[Edit]:
    """Translates each run of spans as one segment, and gives each span its share of the output."""
    for run in runs:
        lines = [text[start:end] for start, end in run]
        if (output := translate(source := " ".join(lines))) != source:
            shares = _spread(output, lines)
            yield from ((*span, share) for span, share in zip(run, shares, strict=False))
            for (_, before), (start, end) in itertools.pairwise(run[len(shares) - 1 :]):
                gap = text[before:start]  # a line with no word left goes, but a subtitle shows the last again
                yield (start if re.search("<|-->", gap) else before, end, shares[-1] if "-->" in gap else "")


def solid(text: str) -> str:
    """Fills the white space inside each piece of markup, so that no line is broken there."""
    return edited(text, ((a, b, re.sub(r"\s", "_", text[a:b])) for a, b, *_ in find_markup(text)))


def _spread(output: str, lines: Sequence[str]) -> list[str]:
    """Cuts the output in the proportions of the lines. With too few words, it gives fewer parts."""
    breaks = [found.start() for found in _BREAK.finditer(solid(output))]
    cuts, ends = [0], list(itertools.accumulate(len(line) + 1 for line in lines))
    for index, line in enumerate(lines[:-1][: len(breaks)]):
        ideal, pull = ends[index] / ends[-1] * (len(output) + 1) - 1, _PULL * line.endswith(_PAUSES)
        spare = breaks[: max(1, len(breaks) - len(lines[index + 2 :]))]  # later lines need one each
        cuts.append(min((abs(at - ideal) - pull * (output[at - 1] in _PAUSES), at) for at in spare)[1])
        breaks = breaks[breaks.index(cuts[-1]) + 1 :]
    return [output[start:end].strip(" ") for start, end in itertools.pairwise([*cuts, len(output)])]


def may_run_on(line: str, following: str) -> bool:
    """Whether both have words, and no sentence ends between them."""
    have_words = all(any(map(str.isalpha, each)) for each in (line, following))
    return have_words and not any(map(line.endswith, split(f"{line} {following}").sentences))


def fill_text(text: str, translate: Translate) -> str:
    """Translates plain text, in which a sentence goes on in the next line if its own was full."""
    lengths = sorted(len(line.rstrip()) for line in text.split("\n"))
    width, runs = max(40, lengths[len(lengths) * 9 // 10]), list[list[Span]]()
    is_wrapped = regex.search(r"(?m)^ *[\p{Ll}\p{Lo}]", text)  # in a list of titles, no line starts small
    for cell in _CELL.finditer(text):
        start, end = runs[-1][-1] if runs else (0, 0)
        with_next_word = end - text.rfind("\n", 0, end) + len(cell[0].partition(" ")[0])
        is_full = with_next_word > width * (0.5 if cell[0][0].islower() else 0.85)
        is_next = text.count("\n", end, cell.start()) == 1 and not re.match(_OPENS_BLOCK, cell[0])
        if not (is_wrapped and is_full and is_next and may_run_on(text[start:end], cell[0])):
            runs.append([])
        runs[-1].append(cell.span())
    return edited(text, reflowed(text, runs, translate))
