"""How a multilingual model is told its languages: by codes that frame a text, or by a tag before a source."""

import logging
import re
from collections.abc import Collection, Iterable

from s2sjax.errors import UserError

_log = logging.getLogger(__name__)

_TAG = re.compile(r"<2[a-z]{2,3}([_-]\w+)*>|>>\S+?<<")  # Johnson et al. 2017's form, and Marian's
_MARKS = re.compile(r"^(<2|>>|__)|(>|<<|__)$")
_NOT_STANDARD = {"ns": "nso", "pob": "pt-BR"}  # M2M100's and Marian's


def code_of(token: str) -> str:
    """As a user types it: de for <2de>, >>de<< or __de__."""
    return _MARKS.sub("", token)


def listed(tokens: Iterable[str]) -> str:
    return ", ".join(sorted(map(code_of, tokens)))


def matching(language: str, tokens: Collection[str]) -> list[str]:
    """The tokens that best stand for a language: de finds de_DE or deu_Latn, and zh-TW finds zho_Hant."""
    import langcodes

    def parsed(code: str) -> langcodes.Language:
        code = _NOT_STANDARD.get(code, code).removesuffix("_XX")
        return langcodes.get(code if langcodes.tag_is_valid(code) else "und").prefer_macrolanguage()

    def script(each: langcodes.Language) -> str | None:
        return each.maximize().script if each.script or each.territory else None

    wanted, known = parsed(language), {token: parsed(code_of(token)) for token in tokens}
    kin = [
        token
        for token, each in known.items()
        if wanted.language
        and each.language == wanted.language
        and len({script(each), script(wanted)} - {None}) < 2
    ]
    return (
        [token for token in tokens if code_of(token) == language]
        or [token for token in kin if known[token] == wanted]
        or [token for token in kin if script(known[token]) and script(wanted) and known[token].script]
        or [token for token in kin if known[token].to_tag() == wanted.language]
        or kin
    )


def token_for(language: str, tokens: Collection[str], side: str) -> str:
    """`side` is "source" or "target"."""
    found = matching(language, tokens)
    if not found:
        raise UserError(f"this model has no {side} language {language!r}; it has {listed(tokens)}")
    if len(found) > 1:
        raise UserError(f"the {side} language {language!r} could be any of {listed(found)}; name one")
    return found[0]


class Tagging:
    """Puts a language's tag before each source that does not open with one already."""

    def __init__(self, tags: Iterable[str] = (), language: str | None = None) -> None:
        self._tags, self._warned = tuple(filter(_TAG.fullmatch, tags)), False
        # With one tag, the model's other language is the one that it writes when it sees none.
        asked = language and (len(self._tags) > 1 or matching(language, self._tags))
        self.tag = token_for(language, self._tags, "target") if language and asked else None

    def __call__(self, source: str) -> str:
        if source.startswith(self._tags):
            return source
        if self.tag:
            return f"{self.tag} {source}"
        if len(self._tags) > 1 and source.strip() and not self._warned:
            self._warned = True
            _log.warning(
                "This model writes several languages, and will guess which, since none is named; "
                f"--target-language takes {listed(self._tags)}"
            )
        return source
