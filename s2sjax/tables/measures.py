"""Measures a finished trial by a column's metric."""

import math
import statistics

import numpy as np

from s2sjax.metrics import scoring
from s2sjax.metrics.scoring import METRIC_OF, Measurement, ScoreOptions
from s2sjax.metrics.significance import SentenceStats
from s2sjax.tables.store import Store

_ROUNDING = 1e-3  # by which a log-probability may differ between batches


def measure(store: Store, key: str, metric: str, options: ScoreOptions) -> dict[str, Measurement]:
    """Measures a trial's outputs by `metric`, and by those that come with it, as ROUGE-2 with ROUGE-1."""
    outputs = store.lines(key, "output")
    if metric == "speed":
        passes = (store.record(key) or {})["timed_seconds"]
        signature = f"sentences a second|compiled|median of {len(passes)}"
        return {metric: Measurement(len(outputs) / statistics.median(passes), signature)}
    if metric == "perplexity":
        losses = np.array([line.split() for line in outputs], float)  # each with its count of tokens
        stats = SentenceStats(losses, lambda sums: math.exp(min(sums[0] / sums[1], 700)))
        return {metric: Measurement(stats.score(), "per:model token|end:counted", stats)}
    if metric == "length-ratio":
        return {metric: _length_ratio(outputs, store.references(key), options)}
    if metric == "empty":
        return {
            metric: _mean(np.array([100.0 * (not text.strip()) for text in outputs]), "percent|blank text")
        }
    if metric == "model-score":
        return {metric: _mean(store.model_scores(key).log_probs, "log P|per:sentence|end:counted")}
    if metric == "proved":
        return {metric: _mean(100.0 * store.model_scores(key).proved, "percent|within the budget")}
    return scoring.measure(METRIC_OF[metric], outputs, store.references(key), options, keep_stats=True)


def search_errors(store: Store, key: str, exact_key: str) -> Measurement | None:
    """Measures the share of outputs that are less likely than the best (Stahlberg and Byrne 2019).

    Only the sentences whose best output is proved count. If there are none, there is no figure.
    """
    ours, best = store.model_scores(key), store.model_scores(exact_key)
    counted = best.proved & ~np.isnan(best.log_probs)  # a blank source has no output
    if not counted.any():
        return None
    errors = ~(ours.log_probs >= best.log_probs - _ROUNDING)  # so it is one to have no output at all
    signature = f"percent|log P|of:{counted.sum()} proved"
    return _mean(np.where(counted, 100.0 * errors, np.nan), signature)


def _length_ratio(outputs: list[str], references: list[list[str]], options: ScoreOptions) -> Measurement:
    """Divides the outputs' length by the references', as BLEU does for its brevity penalty."""
    bleu = scoring.measure("bleu", outputs, references, options, keep_stats=True)["bleu"]
    assert bleu.stats
    stats = SentenceStats(bleu.stats.counts[:, :2], lambda lengths: lengths[0] / max(lengths[1], 1))
    fields = (field for field in bleu.signature.split("|") if field.startswith(("nrefs:", "tok:")))
    return Measurement(stats.score(), "|".join(fields), stats)


def _mean(values: np.ndarray, signature: str) -> Measurement:
    stats = SentenceStats.of_mean(values)
    return Measurement(stats.score(), signature, stats)
