"""Builds the page about one run."""

import logging
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

import jinja2

from s2sjax.data.yaml_values import dump_yaml
from s2sjax.errors import UserError
from s2sjax.inference.loading import open_run
from s2sjax.metrics.scoring import score
from s2sjax.report import charts
from s2sjax.report.history import HeldOut, History, read_history
from s2sjax.report.lengths import score_by_length, spread_by_length
from s2sjax.report.probe import BOX_HEIGHT, BOX_WIDTH, Probe
from s2sjax.report.trace import RUNNERS_UP
from s2sjax.report.wording import describe_ranking, describe_run, describe_search, display_name
from s2sjax.runs.folder import RunFolder
from s2sjax.training.run_config import ScoreConfig

_SAMPLES = 5

_log = logging.getLogger(__name__)


def build_page(folder: RunFolder, sentences: Sequence[str] = ()) -> bytes:
    """Renders the page. `sentences` are shown before the held-out samples, and each gets a tree."""
    history = read_history(folder)
    wanted = sentences or history.held_out
    probe, fault = open_probe(folder, required=bool(sentences)) if wanted else (None, None)
    return render(
        "page.html",
        name=folder.path.resolve().name,
        facts=describe_run(history),
        results=history.results,
        config=dump_yaml(history.config).decode(),
        curves=charts.learning_curves(history.records, history.results.get("best_step")),
        split=history.held_out.split if history.held_out else None,
        fault=fault,
        **_scores(history, probe),
        **_examples(history.held_out, sentences, probe),
    )


def open_probe(folder: RunFolder, *, required: bool) -> tuple[Probe | None, str | None]:
    """Opens the run's model, or else says why it cannot. A run with no checkpoint still has curves."""
    try:
        return Probe(open_run(folder)), None
    except UserError as error:
        if required:
            raise
        _log.warning(f"The page has no samples: {error}")
        return None, str(error)


def decoded(held_out: HeldOut, probe: Probe | None) -> HeldOut:
    """Fills in the outputs from the best checkpoint so far, if the run has left none."""
    if held_out.outputs or not probe:
        return held_out
    _log.info(f"Decoding the {len(held_out.sources):,} sources of the {held_out.split} set")
    return held_out._replace(outputs=[result.text for result in probe.decode(held_out.sources)])


def _scores(history: History, probe: Probe | None) -> dict[str, Any]:
    """Collects the scores by split, by each set of a split that has several, and by source length."""
    splits: list[str] = [split for split in ("valid", "test") if split in history.results]
    scores = {split: history.results[split] for split in splits}
    sets = {split: history.results.get(f"{split}_sets", {}) for split in splits}
    bands = []
    if history.held_out and (held_out := decoded(history.held_out, probe)).outputs:
        config = ScoreConfig.parse(history.config["score"])
        if not history.held_out.outputs:
            scores[held_out.split] = score(held_out.outputs, held_out.references, config.metrics, config)
        bands = score_by_length(held_out.untagged, held_out.references, held_out.outputs, config)
    return {"scores": scores, "scores_of_sets": sets, "bands": bands}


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
    """Returns a text's writing direction, which is its first letter's, as a browser decides it."""
    kinds = (kind for kind in map(unicodedata.bidirectional, text) if kind in ("L", "R", "AL"))
    return "ltr" if next(kinds, "L") == "L" else "rtl"


def render(template: str, **values: Any) -> bytes:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("s2sjax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"box_width": BOX_WIDTH, "box_height": BOX_HEIGHT, "runners_up": RUNNERS_UP}
    templates.filters |= {
        "direction": _direction,
        "exp": math.exp,
        "fixed": lambda figure, places=2: f"{figure:.{places}f}".replace("-", "−"),
        "image": charts.as_image,
        "length_chart": charts.length_chart,
        "metric": display_name,
        "ranking": describe_ranking,
        "search": describe_search,
    }
    page = templates.get_template(template).render(values)
    return page.encode(errors="backslashreplace")  # a folder's name need not be UTF-8
