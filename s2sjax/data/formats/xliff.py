"""XLIFF 1.2 and 2: a row for each segment, and a column for each language."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from s2sjax.data.formats.grid import Grid, Row
from s2sjax.errors import UserError
from s2sjax.files import read_bytes

# These elements hold the formatting codes of the original document, not its words.
_CODES = {"bpt", "ept", "it", "ph", "x", "bx", "ex", "sc", "ec"}
# In these states a copy of the source only holds the place of a translation.
_UNTRANSLATED = {"new", "needs-translation"}


def read_xliff(path: str) -> Grid:
    try:
        root = ElementTree.fromstring(read_bytes(path))
        units = [unit for file in root.iterfind("{*}file") for unit in _units(file, root)]
    except (ElementTree.ParseError, ValueError, LookupError, OverflowError) as error:
        raise UserError(f"{path} is not a readable XLIFF file: {error}") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be read") from None
    names = list(dict.fromkeys(name for unit in units for name in unit))
    rows = [Row(number, [unit.get(name, "") for name in names]) for number, unit in enumerate(units, 1)]
    return Grid(path, "segment", rows, names, headed=True)


def _units(file: Element, root: Element) -> Iterator[dict[str, str]]:
    """Each segment's texts by language. Suggestions, as in `alt-trans`, lie deeper and are passed over."""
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
    if element is None:
        return ""
    if (tag := element.tag.rpartition("}")[2]) == "cp":  # a character that XML cannot hold
        return chr(int(element.get("hex", ""), 16))
    if tag in _CODES:
        is_break = element.get("ctype") == "lb" or element.get("subType") == "xlf:lb"
        return "\n" if is_break else element.get("equiv-text", element.get("equiv", ""))
    return (element.text or "") + "".join(_words(child) + (child.tail or "") for child in element)
