"""How a multilingual model is told its languages: by codes that frame a text, or by a tag before a source."""

import copy
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from s2sjax.data.tokenizers.base import Source, Tokenizer
from s2sjax.errors import UserError

_log = logging.getLogger(__name__)

TAG = re.compile(r"<2[a-z]{2,3}([_-]\w+)*>|>>\S+?<<")  # Johnson et al. 2017's form, and Marian's
CODE = re.compile(r"[a-z]{2,3}_[A-Z]([A-Z]|[a-z]{3})|__[a-z]{2,3}__")  # mBART's, NLLB's and M2M100's
_MARKS = re.compile(r"^(<2|>>|__)|(>|<<|__)$")
_NOT_STANDARD = {"ns": "nso", "pob": "pt-BR"}  # M2M100's and Marian's

# These tokenizers number their codes in this order, which their files do not state.
_MBART_50 = """ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT lv_LV
my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR id_ID ka_GE km_KH
mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI"""
_M2M100 = """af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd gl gu ha he
hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr ms my ne nl no ns oc or
pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur uz vi wo xh yi yo zh zu"""
BUILT_IN = {
    "MBart": _MBART_50.split()[:25],
    "MBart50": _MBART_50.split(),
    "m2m100": [f"__{code}__" for code in _M2M100.split()],
    "wmt21": [f"__{code}__" for code in ("en", "ha", "is", "ja", "cs", "ru", "zh", "de")],
}


def code_of(token: str) -> str:
    """A token's language code as a user types it: de for <2de>, >>de<< or __de__."""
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
    """The one token for a language on the "source" or "target" side. None, or several, is an error."""
    found = matching(language, tokens)
    if not found:
        raise UserError(f"this model has no {side} language {language!r}; it has {listed(tokens)}")
    if len(found) > 1:
        raise UserError(f"the {side} language {language!r} could be any of {listed(found)}; name one")
    return found[0]


class Tagging:
    """Puts a language's tag before each source that does not open with one already."""

    def __init__(
        self,
        tags: Iterable[str] = (),
        language: str | None = None,
        *,
        usual: bool = False,
        leading: Collection[str] = (),
        warned: set[str] | None = None,
    ) -> None:
        """A `usual` language is that of the model's own options, which may be there only for BLEU's sake.

        A tag follows the prefix, as in training, unless it is among the `leading` ones.
        """
        self._leading, self._warned = leading, set() if warned is None else warned
        self._tags, self.tag, self._warning = tuple(filter(TAG.fullmatch, tags)), None, ""
        # With one tag, a model may have one more language, which it writes when it sees none.
        if language and (len(self._tags) > 1 or matching(language, self._tags)):
            self.tag = token_for(language, self._tags, "target")
        elif language and not usual:
            self._warning = f"This model has no tag for {language!r}, so that does not change what it writes"
        elif len(self._tags) > 1:
            self._warning = (
                "This model writes several languages, and will guess which, since none is named; "
                f"--target-language takes {listed(self._tags)}"
            )

    def __call__(self, source: str, prefix: str = "") -> str:
        if source.startswith(self._tags) or any(tag in prefix for tag in self._tags):
            return prefix + source
        if self.tag in self._leading:
            return f"{self.tag} {prefix}{source}"
        if self.tag:
            return f"{prefix}{self.tag} {source}"
        if source.strip():
            self.warn(prefix)
        return prefix + source

    def warn(self, prefix: str) -> None:
        """Warns once if the language that was asked for, or the lack of one, leaves the model with no tag."""
        if self._warning and not any(tag in prefix for tag in self._tags):
            _warn_once(self._warning, self._warned)


def _warn_once(warning: str, warned: set[str]) -> None:
    if warning not in warned:
        warned.add(warning)
        _log.warning(warning)


class Coded(Tokenizer):
    """A tokenizer that frames each text with its language's code, as those of mBART, M2M100 and NLLB do.

    A source is `code text </s>`, and so is a target, whose code the search forces. In the first mBART a
    source is `text </s> code`, and the target's code is the decoder's start token.
    """

    def __init__(
        self, plain: Tokenizer, kind: str, codes: Mapping[str, int], stated: Mapping[str, Any]
    ) -> None:
        """`stated` has the settings of the checkpoint and of its tokenizer, which may name the languages."""
        self.plain, self._kind, self._codes = plain, kind, codes
        self._tokens = {i: token for token, i in codes.items()}
        self.vocab_size, self.closes_up, self.tags = plain.vocab_size, plain.closes_up, plain.tags
        self.remedies, self.files = plain.remedies, plain.files
        self.hidden_tokens = [token for token in plain.hidden_tokens if token not in codes]
        forced = self._tokens.get(stated.get("forced_bos_token_id", -1))
        start = self._tokens.get(plain.specials.start)
        self._code_last = kind == "MBart" or bool(stated.get("legacy_behaviour"))
        self._starts_with_code = not forced and (kind == "MBart" or bool(start))
        by_code = {code_of(token): token for token in codes}
        self._source = by_code.get(stated.get("src_lang") or "")
        self._set_target(forced or start or by_code.get(stated.get("tgt_lang") or ""))
        self._english = min(codes, key=lambda token: token not in ("en_XX", "eng_Latn", "__en__"))
        self._insists = False

    def in_languages(self, source: str | None, target: str | None) -> "Coded":
        """A copy, which speaks up if it is made to encode a source with a language still unnamed."""
        chosen = copy.copy(self)
        chosen._source = token_for(source, self._codes, "source") if source else self._source
        chosen._set_target(token_for(target, self._codes, "target") if target else self._target)
        chosen._insists = True
        # The cache of a corpus's tokens knows a tokenizer by its files.
        chosen.files = {**self.files, "languages": f"{chosen._source} {chosen._target}".encode()}
        return chosen

    @property
    def has_one_language(self) -> bool:
        """Whether it is set to write the language that it reads, as a summariser is."""
        return self._source is not None and self._source == self._target

    def _set_target(self, token: str | None) -> None:
        self._target, self.specials, self.first_token = token, self.plain.specials, None
        if token and self._starts_with_code:
            self.specials = self.specials._replace(start=self._codes[token])
        elif token:
            self.first_token = self._codes[token]

    def settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What tells transformers these languages: settings of its tokenizer, and of generation."""
        # Its tokenizers for these two do not open if they are to start in a language that was added.
        fixed = (
            [*BUILT_IN["MBart50"], *BUILT_IN["m2m100"]]
            if self._kind in ("MBart50", "M2M100")
            else self._codes
        )
        sides = {"src_lang": self._source, "tgt_lang": self._target}
        key = "decoder_start_token_id" if self._starts_with_code else "forced_bos_token_id"
        return (
            {side: code_of(token) for side, token in sides.items() if token and token in fixed},
            {key: self._codes[self._target]} if self._target else {},
        )

    def encode_sources(self, texts: Sequence[str]) -> list[Source]:
        if self._insists and not self._target:
            raise UserError(
                "this model writes many languages; name one with --target-language "
                f"(decode.target_language in a config): {listed(self._codes)}"
            )
        source = self._source or self._english
        if self._insists and not self._source:
            warning = f"Sources are read as {code_of(source)}; --source-language names another language"
            _warn_once(warning, self.plain.warned)
        code, end = self._codes[source], self.specials.end
        phrases = map(self.encode_phrase, texts)
        return [Source([*ids, end, code] if self._code_last else [code, *ids, end]) for ids in phrases]

    def encode_targets(
        self, texts: Sequence[str], copied_from: Sequence[Source] | None = None
    ) -> list[list[int]]:
        opening = [] if self.first_token is None else [self.first_token]
        return [[*opening, *self.encode_phrase(text), self.specials.end] for text in texts]

    def encode_phrase(self, text: str) -> list[int]:
        return self.plain.encode_phrase(text)

    def pieces(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> list[str]:
        return self.plain.pieces(ids)

    def decode(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        return self.plain.decode([i for i in ids if i not in self._tokens])

    def spell(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        return self.plain.spell([i for i in ids if i not in self._tokens])

    def lacking(self, text: str, *, target: bool) -> list[str]:
        return self.plain.lacking(text, target=target)
