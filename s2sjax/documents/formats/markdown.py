"""Markdown, in which each paragraph, heading and table cell is a segment."""

import functools
import re
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from mdit_py_plugins import dollarmath, footnote, front_matter

from s2sjax.documents.formats.html import fill_html
from s2sjax.documents.formats.segments import Edit, Masks, Span, Translate, edited, reflowed

_PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"]).use(front_matter.front_matter_plugin)
_PARSER.use(footnote.footnote_plugin, inline=False, move_to_end=False)
_PARSER.use(dollarmath.dollarmath_plugin, allow_space=False, allow_digits=False)
# What ends a line and is no text: a hard break, a heading's anchor, or a site generator's whole directive.
_ENDING = re.compile(r"(\\| \{ ?[#.][^{}]*\}|^(:::.*|!!! .*|\{[{%:].*\}|\[!\w+\]|\[TOC\]))$")


def fill_markdown(text: str, translate: Translate) -> str:
    starts, references = [0, *(found.end() for found in re.finditer("\n", text + "\n"))], dict[str, Any]()
    runs, edits, cursor, in_table = list[list[Span]](), list[Edit](), 0, False
    for token in _PARSER.parse(text, references):
        in_table ^= token.tag == "table"
        if token.type == "html_block" and token.map:
            start, end = starts[token.map[0]], starts[token.map[1]] - 1
            edits.append((start, end, fill_html(text[start:end], translate)))
        elif token.type == "inline" and token.map:
            runs.append([])
            for number, line in enumerate(token.content.split("\n"), token.map[0]):
                # A cell follows the one before it, and any other text ends its line.
                own, find = (line.replace("|", r"\|"), text.find) if in_table else (line.strip(), text.rfind)
                start = find(own, max(cursor, starts[number]), starts[number + 1])
                cursor, words = start + len(own), _ENDING.sub("", own)
                runs[-1] += [(start, start + len(words))] if words and start >= 0 else []
                runs += [[]] if words != own or line.endswith("  ") else []
    edits += reflowed(text, runs, functools.partial(_translation, translate, references))
    return edited(text, edits)


def _translation(translate: Translate, references: dict[str, Any], source: str) -> str:
    masks = Masks()
    output = translate(_masked(source, masks, references))
    if not re.match(r"\d+[.)] ", source):  # "1. Mai" must not open a list
        output = re.sub(r"^(\d+)(?=[.)] )", r"\1\\", output)
    return masks.restored(output)


def _masked(source: str, masks: Masks, references: dict[str, Any]) -> str:
    """Masks the code, mathematics, escapes, images, footnotes and links that the parser finds."""
    state, masked = StateInline(source, _PARSER, references, []), ""
    while (start := state.pos) < len(source):
        _PARSER.inline.skipToken(state)
        piece = source[start : state.pos]
        label_end = _PARSER.helpers.parseLinkLabel(state, start) - start if re.match(r"\[.", piece) else 0
        if label_end > 0 and piece[label_end:] not in ("]", "][]"):  # in those two, the text names the target
            label = _masked(piece[1:label_end], masks, references)
            masked += masks.hide("[", "a") + label + masks.hide(piece[label_end:], "/a")
        else:
            masked += masks.hide(piece) if len(piece) > 1 and piece[0] in "`$\\![" else piece
    return masked
