"""Recognises languages by their tags and names."""

import functools
import re
from collections.abc import Mapping
from typing import Any

import langcodes
import language_data.names

T5_TRANSLATION = re.compile(r"\s*translate (\w+) to (\w+): ?", re.IGNORECASE)

_TAG = re.compile(r"[a-z]{2,3}([-_][a-z]{4})?([-_]([a-z]{2}|\d{3}))?", re.IGNORECASE)
# Most words of three letters are the code of some small language, "the" and "der" among them.
_FEWEST_SPEAKERS = 1_000_000


def language_of(name: str) -> str | None:
    """Finds the code for a language's tag, or its name in any language: `de` for `deu_Latn` or `Allemand`."""
    name = name.strip()
    if _TAG.fullmatch(name) and langcodes.tag_is_valid(name):
        language = langcodes.get(name).prefer_macrolanguage()
        is_clear = len(name) != 3 or len(language.language or "") == 2
        if is_clear or language.speaking_population() >= _FEWEST_SPEAKERS:
            return language.language
    codes = _language_names().get(language_data.names.normalize_name(name)) if name.isprintable() else None
    return langcodes.get(codes[0].decode()).prefer_macrolanguage().language if codes else None


def languages_asked_for(options: Mapping[str, Any]) -> tuple[str | None, str | None]:
    """Finds the source and target languages that decoding options name, in their keys or in T5's prefix."""
    named = T5_TRANSLATION.match(options.get("prefix") or "")
    source, target = map(language_of, named.groups()) if named else (None, None)
    return options.get("source_language") or source, options.get("target_language") or target


@functools.cache
def _language_names() -> Any:
    """Loads the table behind `langcodes.find`, which itself would take "Mandatory" for Manda."""
    names = language_data.names
    return names.load_trie(names.data_filename("trie/und/name_to_language.marisa"))
