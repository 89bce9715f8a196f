"""A program's messages, in gettext or XLIFF: each one that has no translation gets one."""

import gettext
import html
import itertools
import logging
import re
from typing import Any
from xml.sax import saxutils

import polib
from babel.messages.plurals import PLURALS
from lxml import etree

from s2sjax.data.languages import language_of
from s2sjax.documents.formats.segments import Edit, Masks, Translate, edited, fault_at, fill_text
from s2sjax.errors import UserError

_DIRECTIVE = re.compile(r"%%|%(\d+\$|\([\w.]+\))?[-+#']*[\d*.]*(hh?|ll?|[Ljzt])?[A-Za-z@]|\{([!:][^{}]*)?\}")
_MSGSTR = re.compile(r'(?m)^[ \t]*msgstr.*(?:\n\s*(?:"|msgstr).*)*')
_PLURAL_FORMS = re.compile(r"nplurals\s*=\s*([1-9])\s*;\s*plural\s*=([^;]+)")
# In XML as lxml writes it: a comment, an element that holds no words, or any one tag; and the text after it.
_XML = re.compile(
    r'(?s)(?P<markup><!--.*?-->|<(?P<name>bpt|ept|it|ph|mrk(?=[^>]*("protected"|translate="no")))\b'
    r"[^>]*(?<!/)>.*?</(?P=name)>|<[^>]*>)(?P<text>[^<]*)"
)
# A unit needs a target if it has none, or only a copy of the source that holds the place.
_UNTRANSLATED = """//*[local-name()='trans-unit' or local-name()='segment'][*[local-name()='source']]
    [not(ancestor-or-self::*[@translate][1]/@translate='no' or @restype='x-gettext-domain-header')]
    [not(normalize-space(*[local-name()='target'])) or *[local-name()='target'] = *[local-name()='source']
        and (.|*)/@state[.='new' or .='needs-translation' or .='initial']]"""


def fill_gettext(text: str, translate: Translate, language: str | None) -> str:
    if found := re.search(r'(?m)^[ \t]*(?:msg\S+[ \t]+)?"(?:[^"\\\n]|\\.)*+$', text):  # polib would take it
        raise fault_at(text, found.start(), "a string has no closing quotation mark")
    try:
        catalogue = polib.pofile(text + "\n")  # with the line end, it cannot take the text for a file's name
    except (OSError, ValueError, IndexError) as error:
        raise UserError(re.sub(r".*\((line \d+)\)", r"\1: not gettext's syntax", str(error))) from None
    header, edits = dict(catalogue.metadata), list[Edit]()
    starts = [0, 0, *itertools.accumulate(map(len, text.splitlines(keepends=True)))]  # as polib counts lines
    for entry in catalogue:
        if entry.msgid and not (entry.obsolete or entry.msgstr or any(entry.msgstr_plural.values())):
            header["Language"], start = _agreed(header.get("Language"), language), starts[entry.linenum]
            sources = _plural_sources(entry, header) if entry.msgid_plural else [entry.msgid]
            outputs = [_translation(source, Masks(), translate) for source in sources]
            if all(outputs) and (old := _MSGSTR.search(text, start)):
                written = _msgstr(outputs[0], dict(enumerate(outputs)) if entry.msgid_plural else {})
                edits += [(start, start, "# Translated by s2sjax\n"), (*old.span(), written)]
    if (edits or not text.isascii()) and "utf-8" not in header.get("Content-Type", "").lower():
        header["Content-Type"] = "text/plain; charset=UTF-8"
    if header != catalogue.metadata:
        written = _msgstr("".join(f"{key}: {value}\n" for key, value in header.items()), {})
        old = re.search(rf'(?m)^[ \t]*msgid[ \t]+""\s*\n({_MSGSTR.pattern[4:]})', text)
        edits.append((*old.span(1), written) if old else (0, 0, f'\nmsgid ""\n{written}\n\n'))
    return edited(text, edits)


def _msgstr(text: str, plurals: dict[int, str]) -> str:
    return str(polib.POEntry(msgstr=text, msgstr_plural=plurals)).removeprefix('msgid ""').strip()


def _plural_sources(entry: polib.POEntry, header: dict[str, str]) -> list[str]:
    """Gives the source for each of the language's plural forms, which it adds to a header that lacks them."""
    if not _PLURAL_FORMS.search(header.get("Plural-Forms", "")):
        count, formula = PLURALS.get(language_of(header["Language"]) or "", (2, "(n != 1)"))
        header["Plural-Forms"] = f"nplurals={count}; plural={formula};"
    forms, formula = _PLURAL_FORMS.findall(header["Plural-Forms"])[0]
    _, one, *larger = map(gettext.c2py(formula), range(200))
    # Russian's form for 1 is also that for 21, so "One file" will not do for it.
    has_singular = one not in larger or (int(forms) > 1 and re.search("[%{]", entry.msgid))
    return [entry.msgid if has_singular and form == one else entry.msgid_plural for form in range(int(forms))]


def fill_xliff(text: str, translate: Translate, language: str | None) -> str:
    try:
        root = etree.fromstring(text.encode(), etree.XMLParser(encoding="utf-8", strip_cdata=False))
    except etree.XMLSyntaxError as error:
        raise UserError(f"line {error.lineno}: {error.msg.partition(', line')[0]}") from None
    if etree.QName(root).localname != "xliff":
        raise UserError(f"line {root.sourceline}: the outermost element is not <xliff>")
    for unit in (units := root.xpath(_UNTRANSLATED)):
        if unit.tag.endswith("segment"):
            root.set("trgLang", _agreed(root.get("trgLang"), language))
        else:  # version 1.2
            file = next(unit.iterancestors("{*}file"), root)
            file.set("target-language", _agreed(file.get("target-language"), language))
        _add_target(unit, translate)
    written = etree.tostring(root.getroottree(), encoding="UTF-8", xml_declaration=True).decode()
    return written + "\n" if units or not text.isascii() else text


def _add_target(unit: Any, translate: Translate) -> None:
    *_, source = unit.iterchildren("{*}source", "{*}seg-source")
    plain = etree.fromstring(etree.tostring(source, with_tail=False))  # its CDATA is now text
    opening, *inner = _XML.finditer(etree.tostring(plain, encoding=str))
    masks, masked = Masks(), html.unescape(opening["text"])
    for found in inner[:-1]:
        masked += masks.hide(found["markup"], _tag_name(found["markup"])) + html.unescape(found["text"])
    if output := _translation(masked, masks, translate, saxutils.escape):
        written = etree.fromstring(opening["markup"] + output + inner[-1]["markup"])
        if (target := unit.find("{*}target")) is None:
            source.addnext(target := source.makeelement(re.sub("(seg-)?source$", "target", source.tag)))
            target.tail, source.tail = source.tail, unit.text
        target.text, target[:] = written.text, list(written)
        marked = unit if unit.tag.endswith("segment") else target
        marked.set("state", "translated" if marked is unit else "needs-review-translation")


def _tag_name(markup: str) -> str:
    """Names the tag that stands for an inline element's markup. Anything that is no tag has no name."""
    if re.match(r'<(bpt|bx|sc|ept|ex|ec)\b|<[^>]*="(START|CLOSE)_', markup):  # the last are Angular's
        return "/span" if re.match(r'<e|<[^>]*="CLOSE_', markup) else "span"
    return "/g" if markup[1] == "/" else "g" if re.fullmatch(r"<\w[^<>]*(?<!/)>", markup) else ""


def _agreed(declared: str | None, language: str | None) -> str:
    """Gives a file's target language, and refuses a file that declares another than the model's."""
    if len({language_of(declared or ""), language_of(language or "")} - {None}) > 1:
        raise UserError(f"its translations are in {declared}, but the model writes {language}")
    if not (agreed := declared or language):
        raise UserError("its translations need a language, so name one with --target-language")
    return agreed


def _translation(message: str, masks: Masks, translate: Translate, escape: Translate = str) -> str:
    """Translates what may be a format string, or gives nothing if the program would fill that in wrongly."""
    masked = _DIRECTIVE.sub(lambda found: masks.hide(escape(found[0])), message)
    output = fill_text(masked, translate)
    unnumbered = [mask for mask, own in masks.items() if re.fullmatch(r"[%{][^$(%]+", own)]
    has_new_directive = masked != message and output.count("%") > masked.count("%")
    if has_new_directive or sorted(unnumbered, key=output.find) != unnumbered:
        logging.getLogger(__name__).warning(f"Left out, as it mixes up arguments: {masks.restored(output)!r}")
        return ""
    return masks.restored(output, escape)
