"""TMX translation memories: a column for each language."""

from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from s2sjax.data.formats.grid import Grid, Row
from s2sjax.errors import UserError
from s2sjax.files import read_bytes

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# These elements hold the formatting codes of the original document, not its words.
_CODES = {"bpt", "ept", "it", "ph", "ut"}


def read_tmx(path: str) -> Grid:
    try:
        root = ElementTree.fromstring(read_bytes(path))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not a readable TMX file: {error}") from None
    units = [
        _segments(unit, f"{path}, unit {number}")
        for number, unit in enumerate(root.iterfind(".//{*}tu"), start=1)
    ]
    header = root.find("{*}header")
    source = "" if header is None else header.get("srclang", "").lower()
    seen = dict.fromkeys(language for unit in units for language in unit)
    languages = sorted(seen, key=lambda language: source not in (language, language.partition("-")[0]))
    rows = [
        Row(number, [unit.get(language, "") for language in languages])
        for number, unit in enumerate(units, start=1)
    ]
    return Grid(path, "unit", rows, languages)


def _segments(unit: Element, place: str) -> dict[str, str]:
    segments = {}
    for variant in unit.iterfind("{*}tuv"):
        language = (variant.get(_XML_LANG) or variant.get("lang", "")).lower()
        if language in segments:
            raise UserError(f"{place} has two texts in the language {language!r}; keep one")
        try:
            segments[language] = "".join(map(_words, variant.iterfind("{*}seg")))
        except RecursionError:
            raise UserError(f"{place} is nested too deeply to be read") from None
    return segments


def _words(element: Element) -> str:
    if element.tag.rpartition("}")[2] in _CODES:
        return ""
    return (element.text or "") + "".join(_words(child) + (child.tail or "") for child in element)
