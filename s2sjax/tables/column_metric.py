"""The metrics that a column may have, and which of them its key and title name."""

import math
import re
from typing import Literal

from s2sjax.metrics.scoring import LOWER_IS_BETTER, METRIC_OF

OF_MODEL_SCORES = ("model-score", "search-errors", "proved")  # these need each output's log-probability
METRICS = (*METRIC_OF, "perplexity", "speed", "length-ratio", "empty", *OF_MODEL_SCORES)

Best = Literal["highest", "lowest", "neither"]

# A word of a column's key or title, and the metrics that it may mean. The first that matches decides.
_MEANINGS = {
    r"textbook ?bleu": ("textbook-bleu",),
    r"(?:self|sp|sentence) ?bleu|chrf ?[13]|chrf\+(?!\+)": (),
    r"(?:sacre)?bleu(?: ?\d)?": ("bleu",),
    r"chrf2? ?(?:\+\+|pp|plus ?plus)": ("chrf++",),
    r"chrf2?": ("chrf",),
    r"ter|edit rate": ("ter",),
    r"rouge ?1": ("rouge1",),
    r"rouge ?2": ("rouge2",),
    r"rouge ?l ?sum": ("rougeLsum",),
    r"rouge ?l": ("rougeL",),
    r"rouge": ("rouge1", "rouge2", "rougeL", "rougeLsum"),
    r"dist(?:inct)? ?(?:1|unigrams)": ("distinct-1",),
    r"dist(?:inct)? ?(?:2|bigrams)": ("distinct-2",),
    r"distinct": ("distinct-1", "distinct-2"),
    r"repetition(?! penalty)": ("repetition",),
    r"perplexity|ppl": ("perplexity",),
    r"speed|sentences (?:a|per) second": ("speed",),
    r"meteor|comet|bleurt|bert ?score|cider|nist|ribes|sari|wer|cer|accuracy": (),  # which we do not have
}
_WORD = re.compile(rf"(?<![^\W_])(?:{'|'.join(f'({word})' for word in _MEANINGS)})(?![^\W\d_])")
# These are everyday words too, so they count only where nothing else names a metric.
_PLAIN_MEANINGS = {
    r"length ratio": "length-ratio",
    r"model score|log prob(?:ability)?": "model-score",
    r"empty": "empty",
    r"search errors?": "search-errors",
    r"proved": "proved",
}
# Papers print these under the plainer name.
_ALSO_CALLED = {"rougeLsum": "rougeL", "textbook-bleu": "bleu"}


def column_metric(key: str, title: str, given: str | None) -> str:
    """Returns the metric that is given, or else the one that the key and the title name.

    Raises a `ValueError` if the title names only others, or if they leave the metric in doubt.
    """
    in_title = _meanings(title)
    if given:
        if (
            given in METRICS
            and in_title
            and not any({given, _ALSO_CALLED.get(given)} & named for named in in_title)
        ):
            raise ValueError(f"the title {title!r} names another metric than {given}; change one of them")
        return given
    named = [*_meanings(key), *in_title] or _plain_meanings(f"{key}, {title}")
    if not named or len(agreed := set.intersection(*named)) != 1:
        raise ValueError(
            f"the key and the title {title!r} leave its metric in doubt; name it, as in metric: bleu"
        )
    return agreed.pop()


def best_of(metric: str) -> Best:
    if metric in ("length-ratio", "empty", "proved"):
        return "neither"
    return "lowest" if metric in (*LOWER_IS_BETTER, "search-errors") else "highest"


def bounds_of(metric: str) -> tuple[float, float]:
    """Returns the range of a metric's values, to which its intervals are cut."""
    if metric == "model-score" or metric not in METRICS:
        return -math.inf, math.inf
    return 0, math.inf if metric in ("ter", "perplexity", "length-ratio") else 100


def bleu_order(title: str) -> int | None:
    """Returns the N of a title that says BLEU-N."""
    found = re.search(r"(?i)\bbleu-?(\d)\b", title)
    return int(found[1]) if found else None


def _meanings(text: str) -> list[set[str]]:
    meanings = list(_MEANINGS.values())
    return [set(meanings[(found.lastindex or 1) - 1]) for found in _WORD.finditer(_words(text))]


def _plain_meanings(text: str) -> list[set[str]]:
    return [
        {metric} for words, metric in _PLAIN_MEANINGS.items() if re.search(rf"\b(?:{words})\b", _words(text))
    ]


def _words(text: str) -> str:
    return re.sub(r"[-_‐‑–\s]+", " ", text.lower())
