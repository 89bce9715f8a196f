"""Builds a page that compares runs: their scores and curves, and where their outputs differ most."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from sacrebleu.metrics import CHRF

from s2sjax.errors import UserError
from s2sjax.metrics.scoring import LOWER_IS_BETTER, score
from s2sjax.metrics.survey import composed, present
from s2sjax.report import charts
from s2sjax.report.history import HeldOut, History, read_history
from s2sjax.report.lengths import score_by_length
from s2sjax.report.page import decoded, open_probe, render
from s2sjax.report.wording import describe_run
from s2sjax.runs.folder import RunFolder
from s2sjax.training.run_config import ScoreConfig

_SENTENCES = 12


class Answer(NamedTuple):
    """One run's output for one source."""

    output: str
    references: Sequence[str] = ()
    chrf: float = 0.0


def build_comparison(folders: Sequence[RunFolder], sentences: Sequence[str] = ()) -> bytes:
    """Renders the page. Each run's output for `sentences` is shown before the held-out ones."""
    named = _named(folders)
    histories = {name: read_history(folder) for name, folder in named.items()}
    tested = all(each.held_out and each.held_out.split == "test" for each in histories.values())
    if not tested:
        histories = {name: read_history(folder, test=False) for name, folder in named.items()}

    sets: dict[str, HeldOut] = {}
    faults: dict[str, str | None] = {}
    own: dict[str, dict[str, Answer]] = {sentence: {} for sentence in sentences}
    for name, folder in named.items():
        held_out, probe = histories[name].held_out, None
        if sentences or (held_out and not held_out.outputs):
            probe, faults[name] = open_probe(folder, required=bool(sentences))
        if held_out and (held_out := decoded(held_out, probe)).outputs:
            sets[name] = held_out
        for result in probe.decode(sentences) if probe else ():
            own[result.input.text][name] = Answer(result.text)

    answers = shared_answers(sets)
    return render(
        "comparison.html",
        name=", ".join(named),
        colours=dict(zip(named, charts.COLOURS, strict=False)),
        facts={name: describe_run(history) for name, history in histories.items()},
        faults=faults,
        split="test" if tested else "valid",
        curves=charts.shared_curves({name: history.records for name, history in histories.items()}),
        own=own,
        answers=answers,
        differing=most_different(answers, _SENTENCES),
        keys=differing_keys({name: history.config for name, history in histories.items()}),
        **_scores(histories, sets),
    )


def _named(folders: Sequence[RunFolder]) -> dict[str, RunFolder]:
    """Names each run by the shortest end of its path that tells them all apart."""
    if len(folders) > len(charts.COLOURS):
        raise UserError(f"a page compares at most {len(charts.COLOURS)} runs, not {len(folders)}")
    paths = [PurePath(os.fspath(folder.path.resolve())).parts for folder in folders]
    for folder, path in zip(folders, paths, strict=True):
        if paths.count(path) > 1:
            raise UserError(f"{folder} is named twice")
    count = 1
    while len({path[-count:] for path in paths}) < len(paths):
        count += 1
    return {str(PurePath(*path[-count:])): folder for path, folder in zip(paths, folders, strict=True)}


def _scores(histories: Mapping[str, History], sets: Mapping[str, HeldOut]) -> dict[str, Any]:
    """Scores each run. Those with the first one's sources and references are compared with it."""
    if not sets:
        return {"scores": {}, "lengths": None}
    configs = {name: ScoreConfig.parse(histories[name].config["score"]) for name in sets}
    first, config = next(iter(sets.values())), next(iter(configs.values()))
    scores, bands = {}, {}
    for name, each in sets.items():
        outputs = each.outputs or ()
        same_set = _texts(each) == _texts(first)
        baseline = first.outputs if same_set and each is not first else None
        options = config if same_set else configs[name]
        scores[name] = score(outputs, each.references, config.metrics, options, baseline=baseline)
        if same_set:
            bands[name] = score_by_length(each.untagged, each.references, outputs, config)
    best = {
        key: (min if key in LOWER_IS_BETTER else max)(scores[name][key]["score"] for name in bands)
        for key in next(iter(scores.values()))
    }
    by_run = {name: bands.get(name, ()) for name in histories}
    lengths = charts.shared_lengths(by_run) if len(bands) > 1 else None
    return {"scores": scores, "comparable": list(bands), "best": best, "lengths": lengths}


def _texts(held_out: HeldOut) -> list[list[str]]:
    return [list(map(composed, texts)) for texts in (held_out.sources, *held_out.references)]


def shared_answers(sets: Mapping[str, HeldOut]) -> dict[str, dict[str, Answer]]:
    """Collects the outputs by source and by run, for the sources that all the runs have."""
    rows = [{source: row for row, source in enumerate(each.sources)} for each in sets.values()]
    if len(rows) < 2:
        return {}
    chrf = CHRF()

    def answer(held_out: HeldOut, row: int) -> Answer:
        output = (held_out.outputs or ())[row]
        references = present([composed(texts[row]) for texts in held_out.references])
        return Answer(output, references, chrf.sentence_score(composed(output), references).score)

    return {
        source: {name: answer(sets[name], own[source]) for name, own in zip(sets, rows, strict=True)}
        for source in rows[0]
        if all(source in own for own in rows)
    }


def most_different(answers: Mapping[str, Mapping[str, Answer]], count: int) -> list[str]:
    """Picks the sources whose outputs have the widest gap from the best chrF to the worst."""

    def gap(source: str) -> float:
        scores = [answer.chrf for answer in answers[source].values()]
        return max(scores) - min(scores)

    differing = [source for source in answers if len({each.output for each in answers[source].values()}) > 1]
    return sorted(differing, key=gap, reverse=True)[:count]


def differing_keys(sections: Mapping[str, Any], path: str = "") -> dict[str, list[str]]:
    """Lists each run's value of each config key on which they do not all agree."""
    values = list(sections.values())
    if all(value == values[0] for value in values):
        return {}
    if all(isinstance(value, list) and value and isinstance(value[0], dict) for value in values):  # corpora
        return differing_keys({name: dict(enumerate(value)) for name, value in sections.items()}, path)
    if not all(isinstance(value, dict) for value in values):
        return {path[1:]: [json.dumps(value, ensure_ascii=False) for value in values]}
    found: dict[str, list[str]] = {}
    for key in dict.fromkeys(key for value in values for key in value):
        found |= differing_keys({name: value.get(key) for name, value in sections.items()}, f"{path}.{key}")
    return found
