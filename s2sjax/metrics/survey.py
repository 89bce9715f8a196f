"""Inspects references, to choose a tokenizer for each of their scripts and to warn of what would mislead."""

import itertools
import logging
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

import langcodes
import numpy as np
import regex

from s2sjax.metrics.measurement import Metric, References, ScoreOptions
from s2sjax.metrics.ngrams import SEGMENTERS, UNSPACED, bleu_tokenizer, tokenizer

_BY_LANGUAGE = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab"}  # sacreBLEU's own choices
_STRAY = 1 / 20  # the share of lines, such as names, that a set may have in another script than its own
_EAST_ASIAN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_ACCENT = regex.compile(r"[\p{Latin}--\p{ASCII}]", regex.VERSION1)
_ACCENTED = 0.03  # the share of words with such a letter that English stays below
_TOKENIZE = "--tokenize (score.tokenize in a config)"

_log = logging.getLogger(__name__)

# `han` is Chinese, and `unspaced` any other script with no spaces. `segmented` has characters of those, but
# also spaces between its words, or too few characters to tell.
Script = Literal["spaced", "segmented", "han", "unspaced"]

_UNSPACED_RUN = regex.compile(rf"[{UNSPACED}]+")
_NOT_HAN = regex.compile(rf"[[{UNSPACED}]--\p{{Han}}]", regex.VERSION1)


def present(references: Sequence[str]) -> list[str]:
    """Drops a line's blank references, which as the closest in length would excuse any brevity."""
    return [text for text in references if text.strip()] or [""]


def first_references(references: References) -> list[str]:
    """Returns each line's first reference that is not blank."""
    return [present(texts)[0] for texts in zip(*references, strict=True)]


def composed(text: str) -> str:
    """Normalises a text to NFC, with each accent as part of its letter, as our tokenizers write it."""
    return unicodedata.normalize("NFC", text)


def script_of(text: str) -> Script:
    if text.isascii() or not (runs := _UNSPACED_RUN.findall(text)):
        return "spaced"
    # Text that someone has already cut into words has few runs of three characters.
    if sum(len(run) for run in runs if len(run) >= 3) <= len(text.split()):
        return "segmented"
    return "unspaced" if _NOT_HAN.search(text) else "han"


class FittedOptions(ScoreOptions):
    """Options that are fitted to a corpus's references, so that any part of it is scored as the whole is."""

    other_tokenizers: tuple[tuple[Script, str], ...] = ()  # for the scripts that `tokenize` does not suit
    accented: bool = False  # whether ROUGE must keep accented letters inside their words


class ByScript:
    """Counts each line with the form of one metric that has the tokenizer for the line's script."""

    def __init__(self, main: Metric, options: FittedOptions) -> None:
        self._main = main
        self._others = {script: main.with_tokenizer(name) for script, name in options.other_tokenizers}

    def count(self, hypothesis: str, references: Sequence[str]) -> np.ndarray:
        return np.array(self._others.get(script_of(references[0]), self._main).count(hypothesis, references))

    def signature(self, key: str, nrefs: int | str) -> str:
        """Joins the values in which the lines differ, as in `tok:13a+zh`."""
        fields: dict[str, list[str]] = {}
        signatures = (metric.signature(key, nrefs) for metric in (self._main, *self._others.values()))
        for field in dict.fromkeys(itertools.chain(*(signature.split("|") for signature in signatures))):
            name, colon, value = field.partition(":")
            fields.setdefault(name + colon, []).append(value)
        return "|".join(name + "+".join(values) for name, values in fields.items())


class Survey:
    """Fits scoring options to a set of references. It sees no output, so all systems are scored alike."""

    def __init__(self, references: References, options: ScoreOptions) -> None:
        self._references, self._given = references, options
        self._lines: Counter[str] = Counter()  # of each kind
        self._first: dict[str, int] = {}
        self._words = self._accented_words = 0
        self._east_asian = False
        for number, texts in enumerate(zip(*references, strict=True), 1):
            given = [composed(text) for text in texts if text.strip()]
            kinds = ["text", script_of(given[0]), *["missing"] * (len(texts) - len(given))] if given else []
            for kind in kinds or ["blank"]:
                self._lines[kind] += 1
                self._first.setdefault(kind, number)
            self._count_letters(" ".join(given))
        self._unspaced = self._lines["han"] + self._lines["unspaced"]
        self.options = self._fitted()
        bleu_tokenizer(self.options)  # it may need an extra

    def suits_bleu(self) -> bool:
        """Tells whether a tenth of the lines have an n-gram of the highest order. If not, BLEU stays at 0."""
        main, wanted = bleu_tokenizer(self.options), self._lines["text"] / 10
        others = {script: tokenizer(name) for script, name in self.options.other_tokenizers}
        for texts in zip(*self._references, strict=True):
            split = others.get(script_of(present(texts)[0]), main)
            wanted -= any(len(split(text).split()) >= self.options.max_order for text in texts)
            if wanted <= 0:
                return True
        return False

    def warn(self, metrics: Sequence[str], heading: str = "") -> None:
        for note in self._notes(metrics):
            _log.warning(heading + note)

    def _notes(self, metrics: Sequence[str]) -> Iterator[str]:
        if self._lines["missing"]:
            yield f"Blank references, each taken as a missing one: {self._where('missing')}"
        if self._lines["blank"]:
            yield f"Lines with a blank for their only reference, scored against it: {self._where('blank')}"
        name = self.options.tokenize
        if not set(metrics) - {"chrf", "chrf++", "rouge"}:
            return
        others = self.options.other_tokenizers
        if name not in SEGMENTERS and not others and self._unspaced > _STRAY * self._lines["text"]:
            yield (
                f"References without spaces, whose words the tokenizer {name} cannot find: "
                f"{self._unspaced:,}. Choose zh, ja-mecab or char with {_TOKENIZE}."
            )
        elif "bleu" in metrics and not self.suits_bleu():
            yield (
                f"Hardly any reference has {self.options.max_order} words, so BLEU says little. "
                "Go by chrF, or lower --max-order (score.max_order in a config)."
            )
        if name in SEGMENTERS and not (others or self._given.tokenize or self._for_language()):
            yield f"The references have no spaces, so the tokenizer is {name}. {_TOKENIZE} chooses another."

    def _where(self, kind: str) -> str:
        return f"{self._lines[kind]:,}, from line {self._first[kind]}"

    def _count_letters(self, text: str) -> None:
        self._words += len(words := text.split())
        if not text.isascii():
            self._accented_words += sum(bool(_ACCENT.search(word)) for word in words)
            self._east_asian = self._east_asian or bool(_EAST_ASIAN.search(text))

    def _fitted(self) -> FittedOptions:
        given = self._given
        name = given.tokenize or self._for_language() or self._for_script()
        fitted: dict[str, object] = {"tokenize": name}
        if given.by_script:
            fitted["other_tokenizers"] = () if given.tokenize else tuple(self._other_tokenizers(name))
            fitted["accented"] = self._is_accented()
        return FittedOptions.parse(given.model_dump(include=set(ScoreOptions.model_fields)) | fitted)

    def _language(self) -> str | None:
        tag = self._given.target_language
        return langcodes.get(tag).prefer_macrolanguage().language if tag else None

    def _for_language(self) -> str | None:
        """Names the target language's tokenizer, unless this set is in another script."""
        if self._given.by_script and not self._east_asian:
            return None
        return _BY_LANGUAGE.get(self._language() or "")

    def _for_script(self) -> str:
        """Names the commonest script's tokenizer. It is never MeCab, which may not be installed."""
        if self._unspaced <= self._lines["text"] / 2:
            return "13a"
        return "zh" if self._lines["han"] > self._unspaced / 2 else "char"

    def _other_tokenizers(self, main: str) -> Iterator[tuple[Script, str]]:
        """Names a tokenizer for each script whose words the main one would miss, or cut into letters."""
        lines, stray = self._lines, _STRAY * self._lines["text"]
        if main == "13a" and self._unspaced > lines["segmented"]:  # or someone has cut them into words
            chinese = lines["han"] > _STRAY * self._unspaced  # Japanese has some lines with no kana
            if chinese:
                yield from (("han", "zh"), ("segmented", "zh"))
            else:
                yield "han", "char"
            if lines["unspaced"]:
                yield "unspaced", "char"
        elif main != "13a" and not self._for_language():
            if lines["spaced"] > stray:
                yield "spaced", "13a"
            if main == "zh" and lines["unspaced"] > stray:
                yield "unspaced", "char"

    def _is_accented(self) -> bool:
        """Tells whether ROUGE keeps accents. English drops its stray ones, as published figures do."""
        if language := self._language():
            return language != "en" and self._accented_words > 0
        return self._accented_words > _ACCENTED * self._words
