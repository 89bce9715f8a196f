"""A model as the server offers it, with its name, its languages and its limits."""

import asyncio
import functools
from dataclasses import dataclass
from typing import Any

import langcodes

from s2sjax.data.languages import language_of
from s2sjax.documents.model import TextModel
from s2sjax.errors import UserError
from s2sjax.pretrained.languages import token_for

MOST_BEAMS, MOST_TOKENS, _MOST_TEXTS = 8, 1024, 4096


@dataclass
class Service:
    model: TextModel
    name: str
    api_key: str | None
    max_characters: int
    places: asyncio.Semaphore  # one for each request that may be under way

    def checked(self, given: str | list[str]) -> list[str]:
        """Lists a request's texts, unless they are too much."""
        texts = [given] if isinstance(given, str) else given
        if sum(map(len, texts)) > self.max_characters or len(texts) > _MOST_TEXTS:
            raise UserError(f"the limit is {self.max_characters:,} characters, in {_MOST_TEXTS:,} texts")
        return texts

    def for_alternatives(self, count: int) -> dict[str, Any]:
        """Gives the options for so many alternatives. They come in two sizes, since each must be compiled."""
        size = 4 if count < 4 else MOST_BEAMS
        return {"beam_size": max(size, self.model.traits.beams), "n_best": size} if count else {}

    @functools.cached_property
    def languages(self) -> list[dict[str, Any]]:
        """Lists the languages as LibreTranslate does, by the codes that clients know: `de` for `deu_Latn`."""
        traits = self.model.traits
        sources, targets = _short(traits.sources), _short(traits.targets)
        return [
            {"code": code, "name": langcodes.get(code).display_name(), "targets": targets * (code in sources)}
            for code in dict.fromkeys(sources + targets if traits.translates else [])
        ]

    def direction(self, source: str, target: str) -> dict[str, Any]:
        """Checks a request's languages, and gives the options that choose them."""
        traits, options = self.model.traits, {}
        if not (traits.translates and traits.targets):
            raise UserError("the model has no languages; serve it with --target-language or T5's --prefix")
        for side, asked, known in ("source", source, traits.sources), ("target", target, traits.targets):
            if known and (asked != "auto" or len(known) > 1):
                options[f"{side}_language"] = token_for(asked, known, side)
        return options


def _short(codes: list[str]) -> list[str]:
    starts = [code[:3] for code in codes]  # zho_Hans and zho_Hant must stay apart
    return [(starts.count(c[:3]) == 1 and language_of(c)) or langcodes.standardize_tag(c) for c in codes]
