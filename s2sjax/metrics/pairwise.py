"""Sentence-level scores of every hypothesis against every reference, equal to sacreBLEU's.

A pair shares min(a, b) uses of an n-gram. With an n-gram's k-th use as a feature of its own, that is a dot
product, so one product of sparse matrices counts the matches of all pairs.
"""

from collections.abc import Sequence

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from s2sjax.metrics.measurement import ScoreOptions
from s2sjax.metrics.ngrams import bleu_tokenizer
from s2sjax.metrics.survey import Survey

Table = Float[np.ndarray, "hypotheses references"]

_CHRF_ORDERS, _CHRF_BETA, _BLEU_ORDERS = 6, 2, 4


def pairwise_chrf(hypotheses: Sequence[str], references: Sequence[str]) -> Table:
    """chrF (Popović 2015), from the mean precision and recall over the orders that both texts have."""
    ours, theirs = (["".join(text.split()) for text in side] for side in (hypotheses, references))
    matches = _matches(ours, theirs, _CHRF_ORDERS)
    written, wanted = _counts(ours, _CHRF_ORDERS)[..., None], _counts(theirs, _CHRF_ORDERS)[:, None]
    orders = np.maximum(((written > 0) & (wanted > 0)).sum(0), 1)
    precision, recall = ((matches / np.maximum(count, 1)).sum(0) / orders for count in (written, wanted))
    return (
        100 * (1 + _CHRF_BETA**2) * precision * recall / np.maximum(_CHRF_BETA**2 * precision + recall, 1e-30)
    )


def pairwise_bleu(hypotheses: Sequence[str], references: Sequence[str]) -> Table:
    """Sentence BLEU, over the orders that a hypothesis has, with a tokenizer that suits the references."""
    tokenize = bleu_tokenizer(Survey([references], ScoreOptions()).options)
    ours, theirs = ([tokenize(text).split() for text in side] for side in (hypotheses, references))
    matches, written = _matches(ours, theirs, _BLEU_ORDERS), _counts(ours, _BLEU_ORDERS)[..., None]
    # The k-th order with no match counts as 1 / 2^k of one (Chen and Cherry 2014, smoothing 3).
    precisions = np.where(matches > 0, matches, 0.5 ** (matches == 0).cumsum(0)) / np.maximum(written, 1)
    mean = (np.log(precisions) * (written > 0)).sum(0) / np.maximum((written > 0).sum(0), 1)
    brevity = np.minimum(0, 1 - _counts(theirs, 1) / np.maximum(written[0], 1))
    return np.where(matches[0] > 0, 100 * np.exp(brevity + mean), 0)


def _counts(texts: Sequence[Sequence[str]], orders: int) -> Int[np.ndarray, "order text"]:
    """How many n-grams each text has."""
    return np.maximum(np.array([len(text) for text in texts]) - np.arange(orders)[:, None], 0)


def _matches(
    ours: Sequence[Sequence[str]], theirs: Sequence[Sequence[str]], orders: int
) -> Float[np.ndarray, "order hypotheses references"]:
    """How many n-grams each pair shares. A text is a sequence of characters or of words."""
    texts, numbers = [*ours, *theirs], dict[str, int]()
    symbols = np.array([numbers.setdefault(symbol, len(numbers)) for text in texts for symbol in text], int)
    [lengths] = _counts(texts, 1)
    owners, ends = np.repeat(np.arange(len(texts)), lengths), np.repeat(lengths.cumsum(), lengths)
    grams, tables = np.zeros_like(symbols), []
    for n in range(orders):
        # Each place gets the number of the n-gram that starts there.
        grams = np.unique(grams * len(numbers) + np.roll(symbols, -n), return_inverse=True)[1]
        keys = np.sort((grams * len(texts) + owners)[np.arange(len(symbols)) + n < ends])
        uses = np.arange(len(keys)) - np.searchsorted(keys, keys)
        known, columns = np.unique(uses * len(symbols) + keys // len(texts), return_inverse=True)
        features = scipy.sparse.csr_array(
            (np.ones(len(keys)), (keys % len(texts), columns)), (len(texts), len(known))
        )
        tables.append((features[: len(ours)] @ features[len(ours) :].T).toarray())
    return np.stack(tables)
