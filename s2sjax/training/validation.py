"""Measures a model on held-out pairs. The hosts share them, and each pair counts once."""

import itertools
import logging
import os
import time
from collections.abc import Sequence
from typing import Any

from s2sjax.data.corpus import Pair
from s2sjax.data.pairs import Part
from s2sjax.data.text import as_lines, one_line
from s2sjax.documents.model import TextModel
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.generator import Generator
from s2sjax.inference.likelihood import check_targets, score_pairs
from s2sjax.inference.results import Input
from s2sjax.inference.task import Task
from s2sjax.metrics.scoring import score
from s2sjax.metrics.survey import Survey, composed, present
from s2sjax.models.lora import merged
from s2sjax.models.weights import Weights, with_weights
from s2sjax.parallel import hosts
from s2sjax.runs.folder import RunFolder
from s2sjax.training.config import TrainConfig
from s2sjax.training.run_config import RunConfig
from s2sjax.training.text_validation import HeldOutText, distinct_names

Scores = dict[str, dict[str, Any]]

VALIDATION_OPTIONS = {"strategy": "greedy", "n_best": 1, "raw": True, "precision": "float32"}
_METRIC_OF = {"loss": "bleu", "bleu": "bleu", "chrf": "chrf", "rougeL": "rouge"}

_log = logging.getLogger(__name__)


class HeldOut:
    """A validation or test set. Its texts are scored as they are saved, so `s2sjax score` gives the same."""

    def __init__(
        self,
        split: str,
        by_reference: Sequence[Sequence[Pair]],
        config: RunConfig,
        parts: Sequence[Part] = (),
    ) -> None:
        """`by_reference` has the pairs once for each reference. Several `parts` are also scored alone."""
        own = [part.direction.metrics or config.score.metrics for part in parts] or [config.score.metrics]
        self.split, self._metrics = split, own[0] if len(set(own)) == 1 else config.score.metrics
        self.sources = [pair.source for pair in by_reference[0]]
        given = [[pair.target for pair in pairs] for pairs in by_reference]
        self.targets = [present(texts)[0] for texts in zip(*given, strict=True)]  # for the loss
        self._references = [list(map(one_line, texts)) for texts in given]
        self._survey = Survey(self._references, config.score)
        self._sets = _sets(parts) if len(parts) > 1 else {}
        self._own_metrics = dict(zip(_sets(parts), (part.direction.metrics for part in parts), strict=True))
        self._options = config.score
        self._survey.warn(self._metrics, f"data.{split}: ")
        decomposed = [text for text in itertools.chain(*given) if text != composed(text)]
        if decomposed and config.score.normalize:
            _log.info(
                f"data.{split}: References scored with composed accents (NFC), as the outputs are: "
                f"{len(decomposed):,}, such as {decomposed[0][:40]!r}"
            )

    def check(self, bundle: Bundle) -> None:
        """Refuses now any text or option that would otherwise end the run after hours of training."""
        task = Task.of(bundle)
        try:
            task.encode(self.sources)
            check_targets(task, bundle.tokenizer.encode_targets(self.targets))
        except UserError as error:
            raise UserError(f"data.{self.split}: {error}".replace("--truncate", "decode.truncate")) from None

    def selecting(self, config: TrainConfig) -> TrainConfig:
        """Makes `select_by` a score that can tell checkpoints apart on these references."""
        if config.select_by != "bleu" or self._survey.suits_bleu():
            return config
        _log.warning("chrF chooses the best checkpoint, as BLEU would stay at 0 on these references")
        return config.updated(select_by="chrf")

    def score(self, outputs: Sequence[str], metrics: Sequence[str] = ()) -> Scores:
        texts = list(map(one_line, outputs))
        return score(texts, self._references, metrics or self._metrics, self._survey.options)

    def score_sets(self, outputs: Sequence[str], metrics: Sequence[str] = ()) -> dict[str, Scores]:
        """Scores each part alone, by its own metrics if it has any, with the tokenizer that suits it."""
        scores = {}
        for name, own in self._sets.items():
            references = [
                self._references[0][own],
                *filter(any, (texts[own] for texts in self._references[1:])),
            ]
            texts, options = list(map(one_line, outputs[own])), Survey(references, self._options).options
            scores[name] = score(
                texts, references, self._own_metrics[name] or metrics or self._metrics, options
            )
        return scores

    def save(self, folder: RunFolder, outputs: Sequence[str] | None = None) -> None:
        folder.write(f"{self.split}/source.txt", as_lines(self.sources))
        for number, texts in enumerate(self._references, 1):
            folder.write(f"{self.split}/{reference_name(number)}.txt", as_lines(texts))
        if outputs is not None:
            folder.write(f"{self.split}/output.txt", as_lines(map(one_line, outputs)))


def _sets(parts: Sequence[Part]) -> dict[str, slice]:
    """Names each part's rows by its tag and its file, and where those are not enough, by its place."""
    names = [direction.tagged(os.path.basename(direction.name), "").source for direction, *_ in parts]
    edges = itertools.pairwise(itertools.accumulate((part.size for part in parts), initial=0))
    return dict(zip(distinct_names(names), itertools.starmap(slice, edges), strict=True))


def reference_name(number: int) -> str:
    return "reference" if number == 1 else f"reference-{number}"


def validate(
    config: TrainConfig,
    bundle: Bundle,
    valid: HeldOut | None,
    weights: Weights,
    text: HeldOutText | None = None,
) -> dict[str, float]:
    """Measures the loss, with no label smoothing, and the score of raw greedy search.

    That is several times quicker than a beam, and ranks checkpoints much as it does.
    """
    model = with_weights(bundle.model, merged(weights))
    generator = Generator(bundle._replace(model=model), cached=False, across_hosts=True)
    of_text = text.figures(generator, alone=not valid) if text else {}
    if not valid:
        return of_text
    sources, targets = valid.sources, valid.targets
    task = Task.of(bundle, VALIDATION_OPTIONS)

    def measure(own: slice) -> list[tuple[str, float, int]]:
        results = generator.run(task, [Input(text) for text in sources[own]])
        pairs = score_pairs(generator.engine(task), task, sources[own], targets[own])
        return [(r.text, -float(p.log_probs.sum()), len(p.ids)) for r, p in zip(results, pairs, strict=True)]

    outputs, losses, tokens = zip(*generator.divided(task, measure, sources), strict=True)
    scores = valid.score(outputs, metrics := [_METRIC_OF[config.select_by]])
    for name, own in valid.score_sets(outputs, metrics).items():
        scores |= {f"{metric} {name}": entry for metric, entry in own.items()}
    figures = {name: entry["score"] for name, entry in scores.items()}
    return {"loss": sum(losses) / sum(tokens), **figures, **of_text}


def evaluate(model: TextModel, held_out: HeldOut, folder: RunFolder) -> dict[str, Any]:
    """Decodes and scores a set, and saves its sources, references and outputs in the folder."""
    split, sources = held_out.split, held_out.sources
    _log.info(f"Decoding the {len(sources):,} sources of the {split} set raw, as generate --raw does")
    started = time.perf_counter()
    outputs = model.generate(sources)
    seconds = time.perf_counter() - started
    if hosts.is_first():
        held_out.save(folder, outputs)
    results = {split: held_out.score(outputs), f"{split}_seconds": round(seconds, 1)}
    return results | ({f"{split}_sets": sets} if (sets := held_out.score_sets(outputs)) else {})
