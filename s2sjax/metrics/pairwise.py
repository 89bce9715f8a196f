"""Sentence-level scores of every hypothesis against every reference, equal to sacreBLEU's."""

from collections.abc import Sequence

import fastchrf
import numpy as np
import scipy.sparse
from jaxtyping import Float

from s2sjax.metrics.measurement import ScoreOptions
from s2sjax.metrics.ngrams import bleu_tokenizer, ngrams
from s2sjax.metrics.survey import Survey

Table = Float[np.ndarray, "hypotheses references"]

_ORDERS = np.arange(1, 5)


def pairwise_chrf(hypotheses: Sequence[str], references: Sequence[str]) -> Table:
    return np.array(fastchrf.pairwise_chrf([hypotheses], [references])[0])


def pairwise_bleu(hypotheses: Sequence[str], references: Sequence[str]) -> Table:
    """Sentence BLEU, over the orders that a hypothesis has, with exponential smoothing."""
    tokenize = bleu_tokenizer(Survey([references], ScoreOptions()).options)  # it suits their script
    ours, theirs = ([tokenize(text).split() for text in side] for side in (hypotheses, references))
    matches = np.stack([_clipped_matches(ours, theirs, n) for n in _ORDERS.tolist()], axis=-1)
    length, wanted = np.array([*map(len, ours)])[:, None], np.array([*map(len, theirs)])
    totals = length[..., None] + 1 - _ORDERS
    # The k-th order with no match counts as 1 / 2^k of one (Chen and Cherry 2014, smoothing 3).
    precisions = np.where(matches > 0, matches, 0.5 ** (matches == 0).cumsum(-1)) / np.maximum(totals, 1)
    mean = (np.log(precisions) * (totals > 0)).sum(-1) / np.clip(length, 1, len(_ORDERS))
    brevity = np.minimum(0, 1 - wanted / np.maximum(length, 1))
    return np.where(matches[..., 0] > 0, 100 * np.exp(brevity + mean), 0)


def _clipped_matches(ours: Sequence[Sequence[str]], theirs: Sequence[Sequence[str]], n: int) -> Table:
    """Counts each pair's shared n-grams in one product, in which an n-gram's k-th use is a feature."""
    columns: dict[object, int] = {}
    rows = [
        [
            columns.setdefault((gram, k), len(columns))
            for gram, uses in ngrams(words, n).items()
            for k in range(uses)
        ]
        for words in (*ours, *theirs)
    ]
    indices, starts = [column for row in rows for column in row], np.cumsum([0, *map(len, rows)])
    features = scipy.sparse.csr_array((np.ones(len(indices)), indices, starts), (len(rows), len(columns)))
    return (features[: len(ours)] @ features[len(ours) :].T).toarray()
