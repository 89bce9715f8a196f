"""Reads TMX translation memories and XLIFF 1.2 and 2: a row for each segment, a column for each language."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from s2sjax.data.formats.grid import Grid, Rows, explain_format_faults
from s2sjax.errors import UserError
from s2sjax.files import read_bytes

Segment = dict[str, str]  # its text in each language

_FAULTS = (ElementTree.ParseError, ValueError, LookupError, OverflowError)
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# These elements hold the formatting codes of the original document, not its words.
_CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}
# In these states a copy of the source only holds the place of a translation.
_UNTRANSLATED = {"new", "needs-translation"}


def read_tmx(path: str) -> Grid:
    with explain_format_faults(path, "TMX file", _FAULTS):
        root = ElementTree.fromstring(read_bytes(path))
        units = enumerate(root.iterfind(".//{*}tu"), start=1)
        segments = [_tmx_segment(unit, f"{path}, unit {number}") for number, unit in units]
    header = root.find("{*}header")
    source = "" if header is None else header.get("srclang", "").lower()
    return _grid(path, "unit", segments, source)


def read_xliff(path: str) -> Grid:
    with explain_format_faults(path, "XLIFF file", _FAULTS):
        root = ElementTree.fromstring(read_bytes(path))
        segments = [each for file in root.iterfind("{*}file") for each in _xliff_segments(file, root)]
    return _grid(path, "segment", segments)._replace(headed=True)


def _grid(path: str, unit: str, segments: Sequence[Segment], source: str | None = None) -> Grid:
    """Makes a column for each language, in order of appearance but with the `source` language first."""
    languages = dict.fromkeys(language for segment in segments for language in segment)
    names = sorted(languages, key=lambda name: source not in (name, name.partition("-")[0]))
    rows = Rows.numbered(lambda: ([each.get(name, "") for name in names] for each in segments))
    return Grid(path, unit, rows, names)


def _tmx_segment(unit: Element, place: str) -> Segment:
    segment = {}
    for variant in unit.iterfind("{*}tuv"):
        language = (variant.get(_XML_LANG) or variant.get("lang", "")).lower()
        if language in segment:
            raise UserError(f"{place} has two texts in the language {language!r}; keep one")
        with explain_format_faults(place, "TMX unit", ()):
            segment[language] = "".join(map(_words, variant.iterfind("{*}seg")))
    return segment


def _xliff_segments(file: Element, root: Element) -> Iterator[Segment]:
    """Yields the segments of one `file` element. Suggestions, as in `alt-trans`, are passed over."""
    source = file.get("source-language", root.get("srcLang", "")).lower()
    target = file.get("target-language", root.get("trgLang", "")).lower()
    names = (source, target) if source and target and source != target else ("source", "target")
    for unit in (*file.iterfind(".//{*}trans-unit"), *file.iterfind(".//{*}unit/{*}segment")):
        if unit.get("restype") != "x-gettext-domain-header":
            original, translation = unit.find("{*}source"), unit.find("{*}target")
            texts = [_words(original), _words(translation)]
            if translation is not None and translation.get("state") in _UNTRANSLATED and texts[0] == texts[1]:
                texts[1] = ""
            yield dict(zip(names, texts, strict=True))


def _words(element: Element | None) -> str:
    """Gives an element's text, with the plain-text equivalent of each formatting code that has one."""
    if element is None:
        return ""
    if (tag := element.tag.rpartition("}")[2]) == "cp":  # a character that XML cannot hold
        return chr(int(element.get("hex", ""), 16))
    if tag in _CODES:
        is_break = element.get("ctype") == "lb" or element.get("subType") == "xlf:lb"
        return "\n" if is_break else element.get("equiv-text", element.get("equiv", ""))
    return (element.text or "") + "".join(_words(child) + (child.tail or "") for child in element)
