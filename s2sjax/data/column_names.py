"""What people call the columns of a corpus."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import langcodes
import language_data.names
import regex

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
_TAG = re.compile(r"[a-z]{2,3}([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?", re.IGNORECASE)
# Most words of three letters are the code of some small language, "the" and "der" among them.
_FEWEST_SPEAKERS = 1_000_000


def language_of(cell: str) -> str | None:
    """The code for a language's tag, or for its name in any language: `de` for `deu_Latn` or `Allemand`."""
    cell = cell.strip()
    if _TAG.fullmatch(cell) and langcodes.tag_is_valid(cell):
        language = langcodes.get(cell).prefer_macrolanguage()
        if len(cell) != 3 or len(language.language or "") == 2 or _is_widely_spoken(language):
            return language.language
    codes = _language_names().get(language_data.names.normalize_name(cell)) if cell.isprintable() else None
    return langcodes.get(codes[0].decode()).prefer_macrolanguage().language if codes else None


def language_in(name: str) -> str | None:
    """The language that a column's name gives, as in `translation.de`, `German (CH)` or `term_de`."""
    name, _, aside = name.rpartition(".")[2].partition("(")
    if language := language_of(name):
        return language
    words = regex.findall(r"[\p{L}\p{M}]+", normalized(f"{name} {aside}"))
    others = [word for word in words if word not in _USUAL_WORDS and word != "term"]
    return language_of(others[0]) if len(others) == 1 and len(words) > 1 else None


def _is_widely_spoken(language: langcodes.Language) -> bool:
    return language.speaking_population() >= _FEWEST_SPEAKERS


@functools.cache
def _language_names() -> Any:
    """The table behind `langcodes.find`, which would also take "Mandatory" for Manda."""
    return language_data.names.load_trie(
        language_data.names.data_filename("trie/und/name_to_language.marisa")
    )


def normalized(name: str) -> str:
    """`Source_Text`, ` source text ` and `SOURCE-TEXT` are one name."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """The columns that fit `wanted` best: exactly, in any spelling, or as `en` fits `translation.en-GB`,
    `eng_Latn` and `Englisch`."""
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
    """Such as `Source text`, `pt-BR`, `Englisch (USA)` or `text_de`."""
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
