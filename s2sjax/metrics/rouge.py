"""ROUGE F1 (Lin 2004), as Google's rouge-score computes it."""

import functools
import itertools
from collections.abc import Sequence
from importlib import metadata

import regex

from s2sjax.metrics.measurement import Metric, ScoreOptions
from s2sjax.metrics.ngrams import UNSPACED
from s2sjax.metrics.survey import FittedOptions

_OTHER_LETTER = rf"[[\p{{L}}\p{{Nd}}]--[\p{{Latin}}\p{{Common}}{UNSPACED}]]"
_TOKEN = regex.compile(rf"[a-z0-9]+|[[{UNSPACED}]--\p{{P}}]|(?:{_OTHER_LETTER}\p{{M}}*)+", regex.VERSION1)
# rouge-score would find one word, "t", in both "été" and "tôt".
_ACCENTED_TOKEN = regex.compile(rf"(?:[\p{{Latin}}0-9]\p{{M}}*)+|{_TOKEN.pattern}", regex.VERSION1)

# Summaries are often scored in lower case, where a splitter that looks for capitals finds no sentence.
_SENTENCE_END = regex.compile(
    r"""(?<!(?<![\w])[\p{Cased}\d_]|\b(?:mrs?|ms|dr|st))[.!?]+["'’”)]*(?=\s)"""  # after no initial or title
    r"""|[\p{Sentence_Terminal}--[.!?．]]+["'’”)」』）]*"""  # the marks of other scripts
    r"""|\n""",
    regex.IGNORECASE | regex.VERSION1,
)


def sentences(text: str) -> list[str]:
    cuts = [0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)]
    return [sentence for start, end in itertools.pairwise(cuts) if (sentence := text[start:end].strip())]


class Rouge(Metric):
    """Mean ROUGE over lines, each against its best reference. ROUGE-Lsum goes sentence by sentence."""

    keys = ("rouge1", "rouge2", "rougeL", "rougeLsum")
    most_words = 5000

    def __init__(self, options: ScoreOptions) -> None:
        # NLTK is slow to import, and no other metric needs it.
        from nltk.stem.porter import PorterStemmer
        from rouge_score.rouge_scorer import RougeScorer

        super().__init__(options)
        self._accented = isinstance(options, FittedOptions) and options.accented
        self._stem = functools.lru_cache(2**16)(PorterStemmer().stem if options.stem else str)
        self._scorer = RougeScorer(self.keys, tokenizer=self)

    def tokenize(self, text: str) -> list[str]:
        """Splits Latin text as rouge-score does, and keeps the words of the scripts that it would delete."""
        words = (_ACCENTED_TOKEN if self._accented else _TOKEN).findall(text.lower())
        return [self._stem(word) if len(word) > 3 else word for word in words]

    def count(self, hypothesis: str, references: Sequence[str]) -> Sequence[Sequence[float]]:
        # <n> is how PEGASUS, and files of one summary a line, mark the end of a sentence.
        ours, *theirs = ("\n".join(sentences(t.replace("<n>", "\n"))) for t in (hypothesis, *references))
        result = self._scorer.score_multi(theirs, ours)
        return [(result[key].fmeasure, 1) for key in self.keys]

    def signature(self, key: str, nrefs: int | str) -> str:
        stem, split = "porter" if self.options.stem else "no", "|split:sentences" * (key == "rougeLsum")
        accents, version = "|accents:kept" * self._accented, metadata.version("rouge-score")
        return f"nrefs:{nrefs}|f1|case:lc|stem:{stem}{accents}{split}|rouge-score:{version}"
