"""Measures a model on held-out pairs. The hosts share them, and each pair counts once."""

from collections.abc import Sequence

from s2sjax.data.corpus import Pair
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.decoding import decode_windows
from s2sjax.inference.engine import Engine
from s2sjax.inference.generator import Generator
from s2sjax.inference.likelihood import check_targets, mean_loss, score_pairs
from s2sjax.inference.records import Record
from s2sjax.inference.refinement import refined
from s2sjax.inference.task import Task
from s2sjax.metrics.scoring import score
from s2sjax.models.weights import Weights, with_weights
from s2sjax.parallel import hosts
from s2sjax.training.run_config import RunConfig

_METRIC_OF = {"loss": "bleu", "bleu": "bleu", "chrf": "chrf", "rougeL": "rouge"}


def check_pairs(bundle: Bundle, pairs: Sequence[Pair], split: str) -> None:
    """Finds now what would otherwise end the run after hours of training."""
    task = Task(bundle, DecodeConfig.layered(*bundle.defaults))
    try:
        task.encode([pair.source for pair in pairs])
        check_targets(task, bundle.tokenizer.encode_targets([pair.target for pair in pairs]))
    except UserError as error:
        raise UserError(f"data.{split}: {error}".replace("--truncate", "decode.truncate")) from None


def validate(config: RunConfig, bundle: Bundle, pairs: Sequence[Pair], weights: Weights) -> dict[str, float]:
    """The loss, with no label smoothing, and the score of greedy search, which is several times quicker
    than a beam and ranks checkpoints much as it does."""
    task = Task(bundle, DecodeConfig.layered(*bundle.defaults, {"strategy": "greedy", "n_best": 1}))
    engine = Engine(with_weights(bundle.model, weights), bundle.tokenizer.specials)
    sources, targets = zip(*pairs, strict=True)

    def measure(own: slice) -> list[tuple[str, Record]]:
        windows = (refined(engine, task, window) for window in decode_windows(engine, task, sources[own]))
        texts = [result.text for window in windows for result in window]
        return list(zip(texts, score_pairs(engine, task, sources[own], targets[own]), strict=True))

    outputs, likelihoods = zip(*hosts.divided(measure, len(pairs)), strict=True)
    scores = score(outputs, [targets], [_METRIC_OF[config.train.select_by]], config.score)
    return {"loss": mean_loss(likelihoods), **{name: entry["score"] for name, entry in scores.items()}}


def outputs_for(generator: Generator, sources: Sequence[str]) -> list[str]:
    def generate(own: slice) -> list[str]:
        # Blank lines cost nothing and keep each source's number, which seeds its sampling.
        return generator.generate([*[""] * own.start, *sources[own]])[own.start :]

    return hosts.divided(generate, len(sources))
