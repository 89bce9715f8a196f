"""Recognises the names that people give to the columns of a corpus."""

import re
import unicodedata
from collections.abc import Sequence

import regex

from s2sjax.data.languages import language_of

SOURCE_AND_TARGET = (
    ("source", "target"),
    ("src", "tgt"),
    ("src", "trg"),
    ("source text", "target text"),
    ("input", "output"),
    ("input", "target"),
    ("question", "answer"),
    ("prompt", "response"),
    ("prompt", "completion"),
    ("article", "highlights"),
    ("article", "summary"),
    ("document", "summary"),
    ("text", "summary"),
    ("original", "compressed"),
)
"""Names that say which column is which, whatever their order."""

_ROLES = """
    abstract complex compression context corrected correction headline id language paraphrase phrase query
    reference reply segment sentence simple simplification simplified string title translated translation
    utterance verse word words
"""
_ROLES_IN_OTHER_LANGUAGES = """
    quelle ziel quelltext zieltext ausgangstext übersetzung satz cible traduction texte
    origen destino fuente traducción texto tradução sorgente traduzione testo bron doel vertaling
    оригинал перевод текст 原文 译文 譯文 訳文 翻訳 翻译 원문 번역문
"""
_USUAL_WORDS = {
    *_ROLES.split(),
    *_ROLES_IN_OTHER_LANGUAGES.split(),
    *(word for names in SOURCE_AND_TARGET for name in names for word in name.split()),
}


def language_in(name: str) -> str | None:
    """Finds the language that a column's name gives, as in `translation.de`, `German (CH)` or `term_de`."""
    name, _, aside = name.rpartition(".")[2].partition("(")
    if language := language_of(name):
        return language
    words = regex.findall(r"[\p{L}\p{M}]+", normalized(f"{name} {aside}"))
    others = [word for word in words if word not in _USUAL_WORDS and word != "term"]
    return language_of(others[0]) if len(others) == 1 and len(words) > 1 else None


def normalized(name: str) -> str:
    """Gives one spelling to `Source_Text`, ` source text ` and `SOURCE-TEXT`."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """Finds the columns that fit `wanted` best: exactly, in any spelling, or as `en` fits `Englisch`."""
    exact = [index for index, name in enumerate(names) if name == wanted]
    respelled = [index for index, name in enumerate(names) if normalized(name) == normalized(wanted)]
    short = [
        index
        for index, name in enumerate(names)
        if normalized(name.rpartition(".")[2].partition("-")[0]) == normalized(wanted)
    ]
    if exact or respelled or short or re.search("[-_]", wanted) or not (language := language_of(wanted)):
        return exact or respelled or short
    return [index for index, name in enumerate(names) if language_of(name.rpartition(".")[2]) == language]


def could_be_name(cell: str) -> bool:
    """Whether the cell is too short and bare to be a sentence."""
    return len(cell.split()) <= 4 and len(cell) <= 40 and not cell.strip().endswith(tuple(".!?…。！？؟।"))


def is_usual_name(cell: str) -> bool:
    """Whether it is a usual column name, such as `Source text`, `pt-BR`, `Englisch (USA)` or `text_de`."""
    if not could_be_name(cell):
        return False
    if language_of(cell) or language_of(cell.partition("(")[0]):
        return True
    words = regex.findall(r"[\p{L}\p{M}]+", normalized(cell))
    languages = [word for word in words if word not in _USUAL_WORDS]
    # Two would take "it is" and "to be" for names.
    return bool(words) and len(languages) <= 1 and all(map(language_of, languages))


def is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*[-+]?\d[\d.,]*\s*", cell) is not None
