"""Reads the files of a test set, which must match line by line, and prints their scores."""

import itertools
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from s2sjax.errors import UserError
from s2sjax.waiting import waiting

if TYPE_CHECKING:
    from s2sjax.metrics.measurement import ScoreOptions, Texts

_MOST_CHARACTERS = 100_000
_FEW_LINES = 50  # for resampling

_log = logging.getLogger(__name__)


def read_aligned(paths: Sequence[str | None], encoding: str) -> dict[str, list[str]]:
    return {path: list(texts) for path, texts in spool_aligned(paths, encoding).items()}


def spool_aligned(paths: Sequence[str | None], encoding: str) -> dict[str, "Texts"]:
    """The lines of each path that is given. A large file's are not held in memory.

    A file may end in more blank lines than another, if their last texts are on the same line.
    """
    from s2sjax.data.spool import Spool
    from s2sjax.data.text import read_lines
    from s2sjax.files import STANDARD_INPUT, display_name
    from s2sjax.metrics.scoring import check_aligned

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
            _log.info(
                f"Blank lines left out at the end of {display_name(path)}: {len(lines[path]) - shortest:,}"
            )
            lines[path] = Spool(itertools.islice(lines[path], shortest))
    check_aligned([(display_name(path), texts) for path, texts in lines.items()])
    return dict(lines)


def check_words(lines: Mapping[str, "Texts"], metrics: Sequence[str]) -> None:
    """Refuses a line that a metric would need gigabytes or hours for."""
    from s2sjax.files import display_name
    from s2sjax.metrics.ngrams import count_words
    from s2sjax.metrics.scoring import METRICS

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


def score_texts(
    hypotheses: "Texts",
    references: Sequence["Texts"],
    metrics: Sequence[str],
    options: "ScoreOptions",
    *,
    baseline: "Texts | None",
    sources: "Texts | None",
) -> dict[str, dict[str, Any]]:
    from s2sjax.metrics.scoring import score

    scores = score(hypotheses, references, metrics, options, baseline=baseline, sources=sources)
    if baseline:
        few = f" With under {_FEW_LINES} lines it is not to be trusted." * (len(baseline) < _FEW_LINES)
        _log.info(f"p covers the luck of the test set alone, and not that of training.{few}")
    return scores


def print_scores(scores: Mapping[str, Mapping[str, Any]], *, as_json: bool) -> None:
    from s2sjax.metrics.display import format_scores

    print(json.dumps(scores, indent=2) if as_json else format_scores(scores))
