"""Measures a model on held-out pairs. No pair is ever left out."""

from collections.abc import Sequence

from s2sjax.data.corpus import Pair
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.decoding import decode_windows
from s2sjax.inference.engine import Engine
from s2sjax.inference.likelihood import check_targets, mean_loss, score_pairs
from s2sjax.inference.refinement import refined
from s2sjax.inference.task import Task
from s2sjax.metrics.scoring import score
from s2sjax.models.weights import Weights, with_weights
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
    windows = (refined(engine, task, window) for window in decode_windows(engine, task, sources))
    outputs = [result.text for window in windows for result in window]
    scores = score(outputs, [targets], [_METRIC_OF[config.train.select_by]], config.score)
    loss = mean_loss(score_pairs(engine, task, sources, targets))
    return {"loss": loss, **{name: entry["score"] for name, entry in scores.items()}}
