"""ROUGE F1 (Lin 2004), as Google's rouge-score computes it."""

import functools
from collections.abc import Callable, Sequence
from importlib import metadata

import regex

from s2sjax.metrics.measurement import Measurement, References, ScoreOptions

_KINDS = ("rouge1", "rouge2", "rougeL", "rougeLsum")

# How a file of one summary a line marks the sentence ends that ROUGE-Lsum needs.
_SENTENCE_BREAK = "<n>"

_UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_OTHER_LETTER = rf"[[\p{{L}}\p{{Nd}}]--[\p{{Latin}}\p{{Common}}{_UNSPACED_SCRIPTS}]]"
_TOKEN = regex.compile(rf"[a-z0-9]+|[{_UNSPACED_SCRIPTS}]|(?:{_OTHER_LETTER}\p{{M}}*)+", regex.VERSION1)


class _AnyScriptTokenizer:
    """rouge-score's own tokens for Latin text, and words or characters for the scripts that it deletes."""

    def __init__(self, stem: Callable[[str], str]) -> None:
        self._stem = functools.cache(stem)

    def tokenize(self, text: str) -> list[str]:
        return [self._stem(word) if len(word) > 3 else word for word in _TOKEN.findall(text.lower())]


def rouge(hypotheses: Sequence[str], references: References, options: ScoreOptions) -> dict[str, Measurement]:
    """The mean over sentences, each scored against its best reference."""
    # NLTK is slow to import, and no other metric needs it.
    from nltk.stem.porter import PorterStemmer
    from rouge_score.rouge_scorer import RougeScorer

    scorer = RougeScorer(_KINDS, tokenizer=_AnyScriptTokenizer(PorterStemmer().stem if options.stem else str))
    results = []
    for texts in zip(hypotheses, *references, strict=True):
        hypothesis, *targets = (text.replace(_SENTENCE_BREAK, "\n") for text in texts)
        results.append(scorer.score_multi(targets, hypothesis))
    stem, version = "porter" if options.stem else "no", metadata.version("rouge-score")
    signature = f"nrefs:{len(references)}|f1|case:lc|stem:{stem}|rouge-score:{version}"
    return {
        kind: Measurement.mean_of([100 * result[kind].fmeasure for result in results], signature)
        for kind in _KINDS
    }
