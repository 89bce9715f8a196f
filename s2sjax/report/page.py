"""Gathers what there is to say about a run, and fills the page with it."""

import logging
import unicodedata
from collections.abc import Sequence
from typing import Any

import jinja2
import yaml

from s2sjax.errors import UserError
from s2sjax.inference.loading import open_run
from s2sjax.metrics.scoring import score
from s2sjax.report import charts, tree
from s2sjax.report.history import (
    HeldOut,
    History,
    describe_ranking,
    describe_run,
    describe_search,
    read_history,
)
from s2sjax.report.lengths import score_by_length, spread_by_length
from s2sjax.report.probe import Probe
from s2sjax.report.trace import RUNNERS_UP
from s2sjax.runs.folder import RunFolder
from s2sjax.training.run_config import ScoreConfig

_SAMPLES = 5

_log = logging.getLogger(__name__)


def build_page(folder: RunFolder, sentences: Sequence[str] = ()) -> bytes:
    """`sentences` are shown before the held-out samples, and each gets a tree."""
    history = read_history(folder)
    probe, fault = None, None
    if sentences or history.held_out:
        try:
            probe = Probe(open_run(folder))
        except UserError as error:  # such as a run before its first checkpoint, which still has curves
            if sentences:
                raise
            _log.warning(f"The page has no samples: {error}")
            fault = str(error)
    page = _templates().get_template("page.html")
    return page.render(
        name=folder.path.resolve().name,
        facts=describe_run(history),
        results=history.results,
        config=yaml.safe_dump(history.config, sort_keys=False, allow_unicode=True),
        curves=charts.learning_curves(history.records, history.results.get("best_step")),
        split=history.held_out.split if history.held_out else None,
        fault=fault,
        **_scores(history, probe),
        **_examples(history.held_out, sentences, probe),
    ).encode(errors="backslashreplace")  # a folder's name need not be UTF-8


def _scores(history: History, probe: Probe | None) -> dict[str, Any]:
    scores = {split: entry for split, entry in history.results.items() if split in ("valid", "test")}
    if not history.held_out:
        return {"scores": scores, "bands": []}
    split, sources, references, outputs = history.held_out
    config = ScoreConfig.parse(history.config["score"])
    if outputs is None and probe:
        _log.info(f"Decoding the {len(sources):,} sources of the {split} set")
        outputs = [result.text for result in probe.decode(sources)]
        scores[split] = score(outputs, references, config.metrics, config)
    return {
        "scores": scores,
        "bands": score_by_length(sources, references, outputs, config) if outputs else [],
    }


def _examples(held_out: HeldOut | None, sentences: Sequence[str], probe: Probe | None) -> dict[str, Any]:
    pairs: list[tuple[str, str | None]] = [(sentence, None) for sentence in sentences]
    if held_out:
        rows = spread_by_length(held_out.sources, _SAMPLES)
        pairs += [(held_out.sources[row], held_out.references[0][row]) for row in rows]
    if not (probe and pairs):
        return {"samples": [], "trees": []}
    sources, references = zip(*pairs, strict=True)
    return {
        "samples": probe.samples(sources, references),
        "trees": [probe.tree(source) for source in sentences or sources[:1]],
        "bundle": probe.task.bundle,
        "decoding": probe.task.config,
        "beam": probe.beam_task.config,
    }


def _direction(text: str) -> str:
    """That of the first letter, as a browser decides it."""
    kinds = (kind for kind in map(unicodedata.bidirectional, text) if kind in ("L", "R", "AL"))
    return "ltr" if next(kinds, "L") == "L" else "rtl"


def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("s2sjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {
        "box_width": tree.BOX_WIDTH,
        "box_height": tree.BOX_HEIGHT,
        "runners_up": RUNNERS_UP,
    }
    templates.filters |= {
        "direction": _direction,
        "fixed": lambda figure, places=2: f"{figure:.{places}f}".replace("-", "−"),
        "image": charts.as_image,
        "length_chart": charts.length_chart,
        "metric": charts.display_name,
        "ranking": describe_ranking,
        "search": describe_search,
    }
    return templates
