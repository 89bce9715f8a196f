"""Minimum-Bayes-risk choice among samples (Eikema and Aziz 2020), with chrF as the utility."""

from collections import Counter
from collections.abc import Sequence

from sacrebleu.metrics import CHRF


def most_agreed(candidates: Sequence[str]) -> int:
    """Returns the index of the first candidate with the highest mean chrF against all of them."""
    counts = Counter(candidates)
    # Samples repeat. Each different pair is scored once, and each reference's n-grams are counted once.
    utility = dict.fromkeys(counts, 0.0)
    for reference, count in counts.items():
        scorer = CHRF(references=[[reference]])
        for candidate in counts:
            utility[candidate] += count * scorer.corpus_score([candidate], None).score
    return max(range(len(candidates)), key=lambda index: utility[candidates[index]])
