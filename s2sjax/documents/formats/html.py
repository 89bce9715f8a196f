"""HTML, in which the text from one block's tag to the next is a segment."""

import html
import itertools
import re
from html.parser import HTMLParser

from s2sjax.documents.formats.segments import Translate, edited, reflowed, solid
from s2sjax.documents.markup import find_markup

_INLINE = re.compile(
    "a|abbr|acronym|b|bd[io]|big|cite|code|del|dfn|em|font|i|img|ins|kbd|mark|q|s|samp|small|span|strong"
    "|su[bp]|time|tt|u|var|wbr"
)
_KEPT = re.compile(r"""(?is)<(math|pre|script|style|svg|textarea)[\s>]|.*(\stranslate=["']?no|notranslate)""")
_VOID = re.compile("area|base|br|col|embed|hr|input|link|meta|source|track")
_SEGMENT = re.compile(r"(?s).+?(</a>(?=[\s|·•/-]*<a\s)|\Z)")  # the links of a menu make no sentence
_BARE = re.compile(r"&(?!#?\w+;)|<(?![\w/!?%])")
_WORDS = re.compile(r"[^ \t\n]+(?: [^ \t\n]+)*")


class _Tokens(HTMLParser):
    """Notes the line and column at which each token starts, and whether it is a part of the prose."""

    def __init__(self) -> None:
        super().__init__()
        self.found, self._kept = [(1, 0, False)], list[str]()  # the open elements, from one that stays whole

    def handle_starttag(self, tag: str, attrs: object) -> None:
        is_kept = _KEPT.match(self.get_starttag_text() or "") and not _INLINE.fullmatch(tag)
        if (self._kept or is_kept) and not _VOID.fullmatch(tag):
            self._kept.append(tag)
        self.found.append((*self.getpos(), bool(_INLINE.fullmatch(tag)) and not self._kept))

    def handle_endtag(self, tag: str) -> None:
        self.found.append((*self.getpos(), bool(_INLINE.fullmatch(tag)) and not self._kept))
        is_stray = tag not in self._kept and (_VOID.fullmatch(tag) or _INLINE.fullmatch(tag))
        while self._kept and not is_stray and self._kept.pop() != tag:
            pass  # elements that were left open end here too

    def handle_data(self, data: str) -> None:
        self.found.append((*self.getpos(), not self._kept))

    def handle_comment(self, data: str) -> None:
        self.found.append((*self.getpos(), False))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def fill_html(text: str, translate: Translate) -> str:
    # An inline element that stays whole, such as <code>, is one word to the parser, whatever tags it holds.
    whole = [(a, b) for a, b, kind, _ in find_markup(text) if kind == "placeholder" and text[a] == "<"]
    page, spaced = edited(text, [(a, b, "x" * (b - a)) for a, b in whole]), solid(text)
    tokens, starts = _Tokens(), [0, *(found.end() for found in re.finditer("\n", page))]
    tokens.feed(page)
    tokens.close()
    changes = [next(group) for _, group in itertools.groupby(tokens.found, lambda token: token[2])]
    edges = [*(starts[line - 1] + column for line, column, _ in changes), len(text)]
    prose = (_SEGMENT.finditer(page, *span) for span in zip(edges[1::2], edges[2::2], strict=False))
    runs = ([w.span() for w in _WORDS.finditer(spaced, *each.span())] for each in itertools.chain(*prose))
    return edited(text, reflowed(text, runs, lambda source: _escaped(translate(source), source)))


def _escaped(output: str, source: str) -> str:
    """Escapes each & and < that the model wrote, unless the page leaves its own bare."""
    return output if _BARE.search(source) else _BARE.sub(lambda found: html.escape(found[0]), output)
