"""Reads and scores the files of a test set, which must match line by line."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from s2sjax.data.spool import Spool
from s2sjax.data.text import read_lines
from s2sjax.errors import UserError
from s2sjax.files import STANDARD_INPUT, display_name
from s2sjax.metrics.measurement import ScoreOptions, Texts
from s2sjax.metrics.ngrams import count_words
from s2sjax.metrics.scoring import DEFAULT_METRICS, METRICS, check_aligned, check_metrics, score
from s2sjax.metrics.survey import Survey
from s2sjax.waiting import waiting

_MOST_CHARACTERS = 100_000
_FEW_LINES = 50  # for resampling

_log = logging.getLogger(__name__)


class Scorer:
    """Reads and checks all the files at once, so that no fault in them comes to light after decoding."""

    def __init__(
        self,
        hypothesis: str | None,
        source: str | None,
        references: Sequence[str],
        baseline: str | None,
        metrics: Sequence[str] | None,
        options: ScoreOptions,
        encoding: str,
    ) -> None:
        self._metrics = metrics or DEFAULT_METRICS
        check_metrics(self._metrics)
        self.lines = lines = _spool_aligned([hypothesis, source, *references, baseline], encoding)
        _check_words({path: texts for path, texts in lines.items() if path != source}, self._metrics)
        self._sources, self._baseline = lines.get(source or ""), lines.get(baseline or "")
        self.references = [lines[path] for path in references]
        self._survey = Survey(self.references, options)
        self._survey.warn(self._metrics)

    def score(self, outputs: Texts, *, by_length: bool) -> dict[str, dict[str, Any]]:
        sources, options = self._sources if by_length else None, self._survey.options
        if baseline := self._baseline:
            few = f" With under {_FEW_LINES} lines it is not to be trusted." * (len(baseline) < _FEW_LINES)
            _log.info(f"p covers the luck of the test set alone, and not that of training.{few}")
        return score(outputs, self.references, self._metrics, options, baseline=baseline, sources=sources)


def read_aligned(paths: Sequence[str | None], encoding: str) -> dict[str, list[str]]:
    return {path: list(texts) for path, texts in _spool_aligned(paths, encoding).items()}


def _spool_aligned(paths: Sequence[str | None], encoding: str) -> dict[str, Texts]:
    """Reads the lines of each path that is given. A large file's are not held in memory.

    A file may end in more blank lines than another, if their last texts are on the same line.
    """
    if paths.count(STANDARD_INPUT) > 1:
        raise UserError("only one of the files can be standard input")
    last_texts = {}

    def checked(path: str) -> Iterator[str]:
        last_texts[path] = 0
        for number, line in enumerate(read_lines(path, encoding, longest=_MOST_CHARACTERS), 1):
            if line.strip():
                last_texts[path] = number
            yield line

    with waiting("Reading the files"):
        lines = {path: Spool(checked(path)) for path in dict.fromkeys(paths) if path is not None}
    if len(set(last_texts.values())) == 1 and (shortest := min(map(len, lines.values()))):
        for path in [path for path in lines if len(lines[path]) > shortest]:
            blanks = len(lines[path]) - shortest
            _log.info(f"Blank lines left out at the end of {display_name(path)}: {blanks:,}")
            lines[path] = Spool(itertools.islice(lines[path], shortest))
    check_aligned([(display_name(path), texts) for path, texts in lines.items()])
    return dict(lines)


def _check_words(lines: Mapping[str, Texts], metrics: Sequence[str]) -> None:
    """Refuses a line that a metric would need gigabytes or hours for."""
    if not (limits := [(most, name) for name in metrics if (most := METRICS[name].most_words)]):
        return
    most, name = min(limits)
    for path, texts in lines.items():
        for number, line in enumerate(texts, 1):
            if len(line) > most and (words := count_words(line)) > most:
                raise UserError(
                    f"{display_name(path)}, line {number} has {words:,} words, "
                    f"and {name} takes at most {most:,}"
                )
