"""HTML, in which the text from one block's tag to the next is a segment."""

import itertools
import re
from html.parser import HTMLParser

from s2sjax.documents.formats.segments import Translate, edited, reflowed, solid

_INLINE = re.compile(
    "a|abbr|acronym|b|bd[io]|big|cite|code|del|dfn|em|font|i|img|ins|kbd|mark|q|s|samp|small|span|strong"
    "|su[bp]|time|tt|u|var|wbr"
)
_KEPT = re.compile(r"""(?is)<(math|pre|script|style|svg|textarea)[\s>]|.*(\stranslate=["']?no|notranslate)""")
_VOID = re.compile("area|base|br|col|embed|hr|input|link|meta|source|track")
_SEGMENT = re.compile(r"(?s).+?(</a>(?=[\s|·•/-]*<a\s)|\Z)")  # the links of a menu make no sentence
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
    tokens, starts = _Tokens(), [0, *(found.end() for found in re.finditer("\n", text))]
    tokens.feed(text)
    tokens.close()
    changes = [next(group) for _, group in itertools.groupby(tokens.found, lambda token: token[2])]
    edges, runs = [starts[line - 1] + column for line, column, _ in changes], []
    for start, end in zip(edges[1::2], [*edges[2::2], len(text)], strict=False):
        for segment in _SEGMENT.finditer(text, start, end):
            at = segment.start()
            runs.append(
                [(at + words.start(), at + words.end()) for words in _WORDS.finditer(solid(segment[0]))]
            )
    return edited(text, reflowed(text, runs, translate))
