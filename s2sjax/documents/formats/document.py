"""A file as its segments, and the same file with their translations."""

import functools
import re
from collections.abc import Callable, Iterable
from pathlib import PurePath

from s2sjax.documents.formats import catalogues, html, markdown, subtitles
from s2sjax.documents.formats.segments import MARK, MASK, fault_at, fill_text
from s2sjax.errors import UserError

FORMATS: dict[str, Callable[..., str]] = {
    **dict.fromkeys((".html", ".htm", ".xhtml"), html.fill_html),
    **dict.fromkeys((".md", ".markdown"), markdown.fill_markdown),
    **dict.fromkeys((".po", ".pot"), catalogues.fill_gettext),
    **dict.fromkeys((".xlf", ".xliff"), catalogues.fill_xliff),
    **dict.fromkeys((".srt", ".vtt"), subtitles.fill_subtitles),
    **dict.fromkeys((".txt", ""), fill_text),
}


class Document:
    """A file in the format that its name tells, which is to be translated into `language`.

    The format goes over the text twice: once to find the `segments`, and once to put in their translations.
    """

    def __init__(self, name: str, content: bytes, language: str | None, encoding: str = "utf-8") -> None:
        if not (fill := FORMATS.get(PurePath(name).suffix.lower())):
            raise UserError(f"{name} is in no format that can be translated: {' '.join(FORMATS).strip()}")
        is_catalogue = fill in (catalogues.fill_gettext, catalogues.fill_xliff)
        self._fill = functools.partial(fill, language=language) if is_catalogue else fill
        self._known: dict[str, str] = {}
        try:
            text = content.decode(encoding, "surrogateescape")
            self._text = re.sub("\r{0,2}\n|\r", "\n", text.removeprefix("\ufeff"))
            if found := re.search(f"[\0{MARK}\udc80-\udcff]", self._text):
                raise fault_at(self._text, found.start(), f"not {encoding} text; name its --encoding")
            self._fill(self._text, self._translate)
        except (UserError, LookupError, ValueError, AssertionError) as error:  # the codecs' and parsers' too
            raise UserError(f"{name}: {error}") from None
        self._bom, self._line_end = "\ufeff" * text.startswith("\ufeff"), re.findall("\r?\n", text + "\n")[0]
        # A page keeps its encoding, which it may declare, and has entities for the letters that that lacks.
        is_ascii = content.isascii() and re.search(b"(?i)<html", content) and "utf-8" not in text.lower()
        self._encoding = "utf-8" if fill is not html.fill_html else "ascii" if is_ascii else encoding
        self.segments = list(self._known)

    def _translate(self, segment: str) -> str:
        has_words = any(map(str.isalpha, MASK.sub("", segment)))
        return self._known.setdefault(segment, segment) if has_words else segment

    def text(self, outputs: Iterable[str]) -> str:
        """Takes an output for each segment. Where the model wrote nothing, the source stays."""
        self._known = {source: new or source for source, new in zip(self.segments, outputs, strict=False)}
        return self._bom + self._fill(self._text, self._translate).replace("\n", self._line_end)

    def content(self, outputs: Iterable[str]) -> bytes:
        return self.text(outputs).encode(self._encoding, "xmlcharrefreplace")
