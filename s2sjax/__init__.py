"""Sequence-to-sequence models in JAX.

The names in `__all__` are the public Python interface. Each is imported when it is first used, so that
importing this package is quick. It changes no setting of the process.
"""

import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from s2sjax.errors import UserError
from s2sjax.forks import check_not_forked

if TYPE_CHECKING:
    import optax

    from s2sjax.data.batches import Batch
    from s2sjax.documents.model import TextModel
    from s2sjax.interface import Prediction, Seq2Seq, Tokens
    from s2sjax.models.contract import Builder, check_model
    from s2sjax.noise import Noise
    from s2sjax.search.functions import beam_search, greedy_search, sample
    from s2sjax.tables.custom import Measure, System
    from s2sjax.training.objectives import Loss, Objective, ObjectiveBatch
    from s2sjax.training.step import Learner

    __version__: str

_MODULES = {
    "Batch": "data.batches",
    "Learner": "training.step",
    "Noise": "noise",
    "ObjectiveBatch": "training.objectives",
    "Prediction": "interface",
    "Seq2Seq": "interface",
    "Tokens": "interface",
    "beam_search": "search.functions",
    "check_model": "models.contract",
    "greedy_search": "search.functions",
    "sample": "search.functions",
}

__all__ = [
    "Batch",
    "Learner",
    "Noise",
    "ObjectiveBatch",
    "Prediction",
    "Seq2Seq",
    "Tokens",
    "UserError",
    "__version__",
    "beam_search",
    "check_model",
    "greedy_search",
    "load",
    "reproduce",
    "sample",
    "score",
    "train",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    model: "Builder | None" = None,
    optimizer: "optax.GradientTransformation | optax.MultiSteps | None" = None,
    loss: "Loss | None" = None,
    objective: "Objective | None" = None,
    on_record: Callable[[dict[str, float]], object] | None = None,
) -> dict[str, Any]:
    """Does what `s2sjax train` does, and returns what it writes to `results.json`. The same call resumes.

    Progress goes to the logger `s2sjax`. Ctrl-C saves the step, and then raises `SystemExit`.

    Args:
        config: The path of a YAML config, or its sections as a dictionary.
        out: The run folder.
        model: A function or class that builds a `Seq2Seq`, in place of the config's `model` section. It is
            called as `model(vocab_size, rngs=rngs)`, with `nnx.Rngs` made from `train.seed`.
        optimizer: An Optax optimiser, as for `Learner`.
        loss: A function `loss(logits, targets)`, as for `Learner`.
        objective: A function `objective(model, batch, noise)` that gives the summed loss, as for `Learner`.
        on_record: A function such as `wandb.log`. The first host gives it each record of `metrics.jsonl`.
    """
    from s2sjax.data.locator import Locator
    from s2sjax.runs.folder import RunFolder
    from s2sjax.training import job
    from s2sjax.training.config_file import read_config_file
    from s2sjax.training.run_config import RunConfig

    check_not_forked()
    if not isinstance(config, Mapping | str | os.PathLike):
        raise UserError(f"config should be the path of a YAML file or a dictionary, not {config!r}")
    if on_record is not None and not callable(on_record):
        raise UserError(f"on_record= takes a function that is given each record, not {on_record!r}")
    values = dict(config) if isinstance(config, Mapping) else read_config_file(os.fspath(config))
    custom = job.Custom(model, optimizer, loss, objective)
    settings = RunConfig.parse({"custom": custom.given} | values)
    locator = Locator(None if isinstance(config, Mapping) else Path(config))
    return job.train(settings, RunFolder(out), locator, custom, on_record=on_record)


def load(
    *models: str | os.PathLike[str],
    checkpoint: str | int = "best",
    model: "Builder | None" = None,
    **options: Any,
) -> "TextModel":
    """Opens a model, to run it on text.

    Args:
        models: A run folder, a Hugging Face model id or a folder in that format. Several make an ensemble.
        checkpoint: `best`, `last`, a step, or `last:N` for the mean of the latest N.
        model: What was given to `train` as `model`, if anything. A run folder holds no code.
        options: Keys of a config's `decode` section. They become the defaults of every call.
    """
    from s2sjax.documents.model import TextModel
    from s2sjax.inference.generator import Generator
    from s2sjax.inference.loading import for_decoding, open_models

    check_not_forked()
    layout = for_decoding(options, members=len(models))
    bundle = open_models([os.fspath(name) for name in models], str(checkpoint), model, layout)
    return TextModel(Generator(bundle), options)


def score(
    outputs: Sequence[str],
    references: Sequence[str] | Sequence[Sequence[str]],
    metrics: Sequence[str] = ("bleu", "chrf"),
    *,
    baseline: Sequence[str] | None = None,
    **options: Any,
) -> dict[str, dict[str, Any]]:
    """Does what `s2sjax score` does. For each measurement, it returns the `score` and its `signature`.

    Args:
        outputs: One text for each source.
        references: One text for each output. For several references, a list of such lists, as in sacreBLEU.
        metrics: Names such as `bleu`, `chrf` and `rouge`.
        baseline: Another system's outputs. Each entry then has that system's score and a p-value.
        options: The other keys of a config's `score` section, such as `tokenize`.
    """
    from s2sjax.metrics import scoring

    if isinstance(outputs, str) or isinstance(references, str) or isinstance(baseline, str):
        raise UserError("give lists of texts, not one string")
    sets: Any = [references] if all(isinstance(text, str) for text in references) else references
    names = [metrics] if isinstance(metrics, str) else metrics
    return scoring.score(outputs, sets, names, scoring.ScoreOptions.parse(options), baseline=baseline)


def reproduce(
    table: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    systems: "Mapping[str, System] | None" = None,
    metrics: "Mapping[str, Measure] | None" = None,
    scale: str = "full",
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    seeds: int = 1,
    prepared: str | os.PathLike[str] | None = None,
    peer_python: str | None = None,
) -> dict[str, Any]:
    """Does what `s2sjax reproduce` does, and returns what it writes to the table's JSON file.

    The same call resumes. A cell that fails does not stop the others, and raises a `UserError` at the end.

    Args:
        table: The path of a table's YAML file.
        out: The folder for the results, and for the work behind them.
        systems: Functions `system(model, sources)` that give one output for each source, by the names that
            recipes have under `system`. `model` is the row's, as `load` gives it, or None if it has none.
            One that no row names gets a row of its own.
        metrics: Functions `measure(outputs, references, sources)` that give one score, or one for each
            output, by the names that columns have under `metric`. `references` is as for `score`.
            One that no column names gets a column for each test set.
        scale: `full` or `small`.
        rows: The names of the rows to run. By default, all.
        columns: Likewise, of the columns.
        seeds: How many times each row is trained and sampled.
        prepared: A folder that `s2sjax prepare` has filled.
        peer_python: Another Python, which has transformers and PyTorch.
    """
    from s2sjax.tables import run
    from s2sjax.tables.custom import Custom
    from s2sjax.tables.table_file import read_table

    check_not_forked()
    if not isinstance(table, str | os.PathLike):
        raise UserError(f"table should be the path of a YAML file, not this {type(table).__name__}")
    if scale not in ("full", "small"):
        raise UserError(f"scale is full or small, not {scale!r}")
    if not isinstance(seeds, int) or seeds < 1:
        raise UserError(f"seeds is 1 or more, not {seeds!r}")
    rows, columns = ([names] if isinstance(names, str) else names for names in (rows, columns))
    folder, custom = None if prepared is None else os.fspath(prepared), Custom(systems or {}, metrics or {})
    options = run.TableOptions(rows, columns, seeds, peer_python, folder, custom=custom)
    read = read_table(Path(table), "small" if scale == "small" else "full")
    outcome = run.reproduce(read, Path(table), os.fspath(out), options)
    outcome.check()
    return outcome.results.model_dump(mode="json", exclude_defaults=True)
