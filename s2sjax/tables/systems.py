"""Gets outputs from a row's system: our search, the caller's, transformers, the lead or a file."""

import gc
import time
import timeit
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from s2sjax.data.catalog import locate
from s2sjax.data.locator import Locator
from s2sjax.data.text import read_lines
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.documents.model import TextModel
from s2sjax.errors import UserError
from s2sjax.inference.generator import Generator
from s2sjax.inference.loading import for_decoding, open_models
from s2sjax.inference.task import Task
from s2sjax.metrics.rouge import sentences
from s2sjax.metrics.survey import present
from s2sjax.models.weights import named_weights
from s2sjax.parallel import hosts
from s2sjax.report.wording import describe_decoding
from s2sjax.search.config import For
from s2sjax.tables import peer
from s2sjax.tables.custom import Custom
from s2sjax.tables.provenance import pairs_hash
from s2sjax.tables.recipe import Recipe, Trial
from s2sjax.tables.store import resumed

Line = tuple[str, ...]  # a source and its references


class Answers(NamedTuple):
    """What a system made of a test set."""

    pairs: list[Line]  # those that it was run on
    outputs: list[str]
    facts: dict[str, Any]  # for the trial's record
    model_scores: dict[str, Sequence[Any]] | None = None  # the fields of `store.ModelScores`


class Systems(NamedTuple):
    peer_python: str
    custom: Custom

    def answer(
        self, trial: Trial, models: list[Path], pairs: list[Line], progress: Path | None, *, scored: bool
    ) -> Answers:
        """Runs the trial's system. A search that can resume keeps its outputs so far in `progress`."""
        recipe, sources = trial.recipe, _sources(pairs)
        if recipe.runs_our_model:
            return self._of_our_model(trial, models, pairs, progress, scored)
        if recipe.is_callers:
            return self._of_caller(recipe, None, pairs, scored=False)
        if recipe.system == "lead":
            return Answers(pairs, [" ".join(sentences(s)[: recipe.lead_sentences]) for s in sources], {})
        if not hosts.is_first():  # transformers runs on the first alone
            return Answers(pairs, [], {})
        search = peer.search_config(models[0], trial.options)
        stream = partial(peer.stream, self.peer_python, models[0], decode=trial.options)
        outputs, seconds = resumed(progress, sources, stream)
        return Answers(pairs, outputs, {"search": describe_decoding(search), "seconds": round(seconds, 1)})

    def _of_our_model(
        self, trial: Trial, models: list[Path], pairs: list[Line], progress: Path | None, scored: bool
    ) -> Answers:
        recipe, layout = trial.recipe, for_decoding(trial.options, across_hosts=True, members=len(models))
        bundle = open_models([str(model) for model in models], recipe.checkpoint, layout=layout)
        if recipe.known_words_only:
            pairs = _with_known_words(pairs, bundle.tokenizer)
        sources = _sources(pairs)
        facts: dict[str, Any] = {
            "parameters": sum(each.size for each in named_weights(bundle.model).values())
        }
        model = TextModel(Generator(bundle, across_hosts=True), trial.options)
        if trial.forced:
            records = model.score(sources, [present(references)[0] for _, *references in pairs])
            return Answers(pairs, [f"{-each['log_prob']} {len(each['tokens'])}" for each in records], facts)

        if recipe.is_callers:
            answers = self._of_caller(recipe, model, pairs, scored)
            again = partial(self.custom.decode, recipe, model, sources)
        else:
            search = Task.of(bundle, trial.options).config
            # A sample depends on its line's number, and timing needs every shape compiled.
            afresh = search.purpose is For.SAMPLING or recipe.timed_passes
            answers = _searched(model, pairs, None if afresh else progress, scored)
            facts["search"], again = describe_decoding(search), partial(model.generate, sources)
        facts |= answers.facts
        if recipe.timed_passes:
            passes = timeit.Timer(again, gc.enable).repeat(recipe.timed_passes, 1)
            facts["timed_seconds"] = [round(each, 4) for each in passes]
        # BLEU's tokenizers would make three wrong words of the one.
        return answers._replace(
            outputs=[text.replace("<unk>", "UNK") for text in answers.outputs], facts=facts
        )

    def _of_caller(self, recipe: Recipe, model: TextModel | None, pairs: list[Line], scored: bool) -> Answers:
        sources, started = _sources(pairs), time.perf_counter()
        outputs = self.custom.decode(recipe, model, sources)
        facts = {"seconds": round(time.perf_counter() - started, 1), "outputs": pairs_hash(zip(outputs))}
        if not (model and scored):
            return Answers(pairs, outputs, facts)
        log_probs = [record["log_prob"] for record in model.score(sources, outputs)]
        return Answers(pairs, outputs, facts, {"log_probs": log_probs, "proved": [False] * len(pairs)})


def read_outputs(recipe: Recipe, lines: list[Line], locator: Locator) -> Answers:
    """Reads a file of outputs, for the whole test set or for the part of it that the recipe uses."""
    assert recipe.outputs
    outputs, pairs = list(read_lines(locate(recipe.outputs, locator.beside))), lines[: recipe.test_pairs]
    while len(outputs) > len(lines) and not outputs[-1].strip():
        outputs.pop()
    if len(outputs) not in (len(lines), len(pairs)):
        raise UserError(
            f"{recipe.outputs} has {len(outputs):,} lines but the test set has {len(lines):,}; "
            "they must match line by line"
        )
    return Answers(
        pairs, [text.lower() if recipe.prepare.lowercase else text for text in outputs[: len(pairs)]], {}
    )


def _searched(model: TextModel, pairs: list[Line], progress: Path | None, scored: bool) -> Answers:
    def with_scores(sources: Sequence[str]) -> Iterator[tuple[str, float | None, bool]]:
        for record in model.records(sources):
            log_prob = record["hypotheses"][0]["log_prob"] if record["hypotheses"] else None
            yield record["text"], log_prob, bool(record.get("proved"))

    if not scored:
        outputs, seconds = resumed(
            progress, _sources(pairs), lambda rest: ("".join(o[:1]) for o in model.stream(rest))
        )
        return Answers(pairs, outputs, {"seconds": round(seconds, 1)})
    found, seconds = resumed(progress, _sources(pairs), with_scores)
    texts, log_probs, proved = zip(*found, strict=True)
    return Answers(
        pairs, list(texts), {"seconds": round(seconds, 1)}, {"log_probs": log_probs, "proved": proved}
    )


def _sources(pairs: Sequence[Line]) -> list[str]:
    return [source for source, *_ in pairs]


def _with_known_words(pairs: Sequence[Line], tokenizer: Tokenizer) -> list[Line]:
    unknown = tokenizer.specials.unknown
    known = [pair for pair in pairs if all(unknown not in ids for ids in tokenizer.encode_targets(pair))]
    if not known:
        raise UserError("known_words_only leaves no test pair: each has a word outside the vocabulary")
    return known
