"""Scores outputs by source length, in bands that are fitted to the corpus."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from s2sjax.metrics.ngrams import count_words
from s2sjax.metrics.scoring import score
from s2sjax.metrics.survey import Survey, first_references
from s2sjax.training.run_config import ScoreConfig

_PERCENTILES = (20, 40, 60, 80, 95)  # the longest get a band of their own, since models fail there first
_FEWEST_IN_BAND = 10


class Band(NamedTuple):
    label: str
    sentences: int
    length_ratio: float | None  # the outputs' words over the references'
    scores: dict[str, float]


def score_by_length(
    sources: Sequence[str], references: Sequence[Sequence[str]], outputs: Sequence[str], config: ScoreConfig
) -> list[Band]:
    """Scores each band of source lengths, from the shortest to the longest."""
    lengths = np.array([count_words(source) for source in sources])
    starts = _band_starts(sorted(lengths))
    bands, options = [], Survey(references, config).options
    for place, start in enumerate(starts, 1):
        rows = np.flatnonzero(np.digitize(lengths, starts) == place).tolist()
        ours, *theirs = ([texts[row] for row in rows] for texts in (outputs, *references))
        written, wanted = (sum(map(count_words, texts)) for texts in (ours, first_references(theirs)))
        end = lengths[rows].max()
        scores = {key: entry["score"] for key, entry in score(ours, theirs, config.metrics, options).items()}
        label = f"{start}–{end}" if start < end else str(start)
        bands.append(Band(label, len(rows), written / wanted if wanted else None, scores))
    return bands


def _band_starts(ordered: Sequence[int]) -> list[int]:
    """Cuts sorted lengths at percentiles, so that none is in two bands and no band is too small."""
    cuts = [0]
    for percentile in _PERCENTILES:
        cut = bisect.bisect_left(ordered, ordered[len(ordered) * percentile // 100])
        if min(cut - cuts[-1], len(ordered) - cut) >= _FEWEST_IN_BAND:
            cuts.append(cut)
    return [ordered[cut] for cut in cuts]


def spread_by_length(sources: Sequence[str], count: int) -> list[int]:
    """Picks the rows of distinct sources at even quantiles of length, whatever their outputs."""
    first_rows = {source: row for row, source in reversed(list(enumerate(sources))) if source.strip()}
    rows = sorted(first_rows.values(), key=lambda row: (count_words(sources[row]), row))
    count = min(count, len(rows))
    return [rows[len(rows) * (2 * place + 1) // (2 * count)] for place in range(count)]
