"""Finds the text that each unknown token of an output stands for.

T5's vocabulary lacks letters of its own languages, so it writes "Österreich" as "<unk>sterreich". Forbidding
the token makes it write about something else. So the token stays, and its text is found after the search.
"""

import functools
import itertools
import string
from collections.abc import Sequence
from typing import NamedTuple

import regex

from s2sjax.data.languages import languages_asked_for
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.inference.engine import Engine
from s2sjax.inference.inspection import inspect_pairs
from s2sjax.inference.results import Output, Result
from s2sjax.inference.task import UNKNOWN, Task

_WORD_WITH_GAPS = regex.compile(rf"(?<![\p{{L}}\p{{N}}])(?:[\p{{L}}\p{{N}}]*+{UNKNOWN})++[\p{{L}}\p{{N}}]*+")
_VOWELS = "aeiouéAEIOU"
_AFTER_A_VOWEL = {"i": "ï", "e": "ë"}
# The letters that may open a word in T5's languages, and that its vocabulary lacks.
_INITIALS = {"de": "ÄÖ", "fr": "ÀÂÇÊÔœ", "ro": "ĂŞŢ"}
_SENTENCE_START = regex.compile(r"(?r)(?:^|[.!?:] |[«\"(] ?)$")
_FINALISTS = 3  # how many plain letters the model chooses among
_CONTEXT = 5  # letters on each side of a gap that are looked up in the vocabulary


class _Gap(NamedTuple):
    """One unknown token."""

    result: Result
    output: Output
    number: int  # among those of its output
    fill: str | None  # None until it is known


def with_unknowns_filled(engine: Engine, task: Task, results: Sequence[Result]) -> list[Result]:
    """Replaces unknown tokens where the user asks for it, or where they would be dropped in silence."""
    tokenizer, config = task.bundle.tokenizer, task.config
    hides = UNKNOWN in tokenizer.hidden_tokens
    if not (config.replace_unknown or (hides and not config.raw and not config.keep_special_tokens)):
        return list(results)
    damaged = [
        (r, output) for r in results for output in r.outputs if tokenizer.specials.unknown in output.ids
    ]
    gaps = [
        _Gap(result, output, number, fill)
        for result, output in damaged
        for number, fill in enumerate(_copied(task, result, output))
    ]
    if hides:
        gaps = _with_letters(engine, task, gaps)
    fills = (gap.fill or "" for gap in _with_attended(engine, task, gaps, only_unknown=hides))

    def filled(result: Result, output: Output) -> Output:
        own = tuple(next(fills) for token in output.ids if token == tokenizer.specials.unknown)
        return output._replace(text=task.text(output.ids, result.source, own), fills=own) if own else output

    return [result._replace(outputs=[filled(result, o) for o in result.outputs]) for result in results]


def _copied(task: Task, result: Result, output: Output) -> list[str | None]:
    """For each unknown token, its text if the rest of its word is a word of the source."""
    tokenizer, fills = task.bundle.tokenizer, list[str | None]()
    for word in _WORD_WITH_GAPS.findall(tokenizer.spell(output.ids, result.source.own_words)):
        known = word.split(UNKNOWN)
        pattern = r"([^\s\x21-\x3b\x3f]{1,3}?)".join(map(regex.escape, known))
        matches = regex.finditer(rf"(?<!\w){pattern}(?!\w)", result.input.text) if any(known) else ()
        # A name may have lost its accents in the source, but a short word could match by chance.
        is_long = sum(map(len, known)) > 4
        found = (m.groups() for m in matches if is_long or tokenizer.lacking(m[0], target=False))
        letters = next(found, None)
        fills += map(_accented, known, letters) if letters else [None] * (len(known) - 1)
    count = output.ids.count(tokenizer.specials.unknown)
    return fills if len(fills) == count else [None] * count  # or the text itself spells the token


def _accented(left: str, letter: str) -> str:
    """Gives a letter the diaeresis that would explain its unknown token, as in "Israël" for "Israel"."""
    return _AFTER_A_VOWEL.get(letter, letter) if left.endswith(tuple(_VOWELS)) else letter


def _with_letters(engine: Engine, task: Task, gaps: Sequence[_Gap]) -> list[_Gap]:
    """Fills the gaps in words. The model cannot write "Ö", but it can tell "österreich" from "ästerreich"."""
    offers, sources, targets = [], [], []
    for gap in gaps:
        before, left, right = _around(task.bundle.tokenizer, gap)
        language = task.languages[1] or languages_asked_for({"prefix": gap.result.input.text})[1]
        letters = {}
        if gap.fill is None and right[:1].islower():
            letters = _likely_letters(task.bundle.tokenizer, language, left, right)
        elif gap.fill is None and language == "fr" and not right and _SENTENCE_START.search(before):
            letters = {"à": "À"}
        offers.append(letters)
        sources += [gap.result.source.ids] * len(letters)
        targets += task.bundle.tokenizer.encode_targets([before + near + right for near in letters])
    views = inspect_pairs(engine, sources, [target[:-1] for target in targets])
    log_probs = (seen.log_probs.sum() for seen in views)
    return [
        gap._replace(fill=max(letters.values(), key=lambda _: next(log_probs), default=gap.fill))
        for gap, letters in zip(gaps, offers, strict=True)
    ]


def _around(tokenizer: Tokenizer, gap: _Gap) -> tuple[str, str, str]:
    """All the text before a gap, and the letters of its word on its left and on its right."""
    texts = tokenizer.spell(gap.output.ids, gap.result.source.own_words).split(UNKNOWN)
    before, after = UNKNOWN.join(texts[: gap.number + 1]), "".join(texts[gap.number + 1 : gap.number + 2])
    return before, regex.search(r"(?r)\p{L}*$", before)[0], regex.match(r"\p{L}*", after)[0]


def _likely_letters(tokenizer: Tokenizer, language: str | None, left: str, right: str) -> dict[str, str]:
    """The letters that may stand between two parts of a word, each under a near one that can be spelt."""
    if not left:
        initials = _INITIALS.get(language or "", "".join(_INITIALS.values()))
        return {letter.lower().replace("œ", "oe"): letter for letter in initials}
    if left[-1] in _VOWELS:
        return _AFTER_A_VOWEL
    pieces, left, right = _lexicon(tokenizer), left.lower()[-_CONTEXT:], right[:_CONTEXT]

    def evidence(near: str) -> int:
        """How much of the word around the letter is found within one piece of the vocabulary."""
        spans = itertools.product(range(len(left) + 1), range(len(right) + 1))
        return max((len(left) - a + b for a, b in spans if left[a:] + near + right[:b] in pieces), default=0)

    plain = sorted(string.ascii_lowercase + "é", key=evidence)[-_FINALISTS:]
    return {"oe": "œ"} | {letter: letter for letter in plain}


@functools.lru_cache(maxsize=4)
def _lexicon(tokenizer: Tokenizer) -> str:
    """The vocabulary's pieces, in small letters."""
    return " ".join(tokenizer.pieces(range(tokenizer.vocab_size))).lower()


def _with_attended(engine: Engine, task: Task, gaps: Sequence[_Gap], *, only_unknown: bool) -> list[_Gap]:
    """Fills the other gaps from the source token with the most attention (Jean et al. 2015, section 3.3)."""
    offers = [_offers(task, gap.result, only_unknown) if gap.fill is None else {} for gap in gaps]
    asked = [gap for gap, own in zip(gaps, offers, strict=True) if own]
    views = iter(inspect_pairs(engine, [g.result.source.ids for g in asked], [g.output.ids for g in asked]))
    unknown, filled = task.bundle.tokenizer.specials.unknown, []
    for gap, own in zip(gaps, offers, strict=True):
        if own and (attention := next(views).attention) is not None:
            step = [i for i, token in enumerate(gap.output.ids) if token == unknown][gap.number]
            gap = gap._replace(fill=own[max(own, key=attention[step].__getitem__)])
        filled.append(gap)
    return filled


def _offers(task: Task, result: Result, only_unknown: bool) -> dict[int, str]:
    """The text of each source token that an unknown token may stand for, by its place."""
    tokenizer, (ids, own_words) = task.bundle.tokenizer, result.source
    if not only_unknown:
        start = len(tokenizer.encode_sources([task.prefixed("")])[0].ids) - 1
        return {i: tokenizer.spell([ids[i]], own_words) for i in range(start, len(ids) - 1)}
    text = task.prefixed(result.input.text)
    lacking = regex.escape("".join(set(tokenizer.lacking(text, target=False))))
    runs = regex.findall(f"[{lacking}]+", text) if lacking else []
    places = [i for i, token in enumerate(ids) if token == tokenizer.specials.unknown]
    return dict(zip(places, runs, strict=True)) if len(places) == len(runs) else {}
