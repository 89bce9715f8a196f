"""What a run has left in its folder so far, and the same in a few phrases. It may be training still."""

import datetime
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from s2sjax.data.config import DataConfig
from s2sjax.errors import UserError
from s2sjax.files import read_bytes
from s2sjax.inference.config import DecodeConfig
from s2sjax.machine import in_words
from s2sjax.metrics.scoring import check_aligned
from s2sjax.report.charts import display_name
from s2sjax.runs.folder import RunFolder
from s2sjax.runs.journal import read_records
from s2sjax.training.job import TEACHER
from s2sjax.training.validation import reference_name

_KINDS = {"transformer": "Transformer", "gru": "GRU", "lstm": "LSTM"}


class HeldOut(NamedTuple):
    split: str
    sources: list[str]
    references: list[list[str]]  # one list for each set of them
    outputs: list[str] | None  # None until the run has finished
    tags: tuple[str, ...] = ()

    @property
    def untagged(self) -> list[str]:
        """The sources as they were written, for counting their words."""
        parts = (source.partition(" ") for source in self.sources)
        return [rest if first in self.tags else first + space + rest for first, space, rest in parts]


class History(NamedTuple):
    config: dict[str, Any]
    records: list[dict[str, float]]  # one for each logged step
    results: dict[str, Any]  # empty until the run has finished
    held_out: HeldOut | None
    teachers: list[str]  # of a distilled run


def read_history(folder: RunFolder, *, test: bool = True) -> History:
    """Its held-out set is the test set if `test` allows, and otherwise the validation set."""
    if not folder.holds_run():
        raise UserError(f"{folder} is not a run folder; name the --out of s2sjax train")
    config, results = folder.read_config(), folder.read_json("results.json")
    # A run that was told to train on still holds the results and outputs of its earlier end.
    finished = bool(results) and results["planned_steps"] == config["train"]["steps"]
    # The test set stays unseen while there are still choices to make.
    held_out = _held_out(folder, ("test", "valid") if finished and test else ("valid",), finished)
    held_out = held_out and held_out._replace(tags=DataConfig.parse(config["data"]).tags)
    teachers = (folder.read_json(TEACHER) or {}).get("teachers", [])
    return History(config, read_records(folder.path), results if finished else {}, held_out, teachers)


def _held_out(folder: RunFolder, splits: tuple[str, ...], finished: bool) -> HeldOut | None:
    for split in splits:
        sources, first = (_lines(folder, f"{split}/{name}.txt") for name in ("source", "reference"))
        others = (_lines(folder, f"{split}/{reference_name(number)}.txt") for number in itertools.count(2))
        references = [first, *itertools.takewhile(bool, others)]
        outputs = _lines(folder, f"{split}/output.txt") if finished else []
        if sources:
            sides = {"source": sources, "output": outputs or sources}
            sides |= {reference_name(number): texts for number, texts in enumerate(references, 1)}
            check_aligned([(str(folder.path / split / f"{name}.txt"), side) for name, side in sides.items()])
            return HeldOut(split, sources, references, outputs or None)
    return None


def _lines(folder: RunFolder, name: str) -> list[str]:
    """What follows the last line feed is still being written."""
    path = folder.path / name
    return read_bytes(str(path)).decode(errors="replace").split("\n")[:-1] if path.exists() else []


def describe_run(history: History) -> dict[str, str]:
    config, results = history.config, history.results
    planned = config["train"]["steps"]
    facts = {"Model": _model(config["model"])}
    if history.teachers:
        facts["Model"] += f", distilled from {' and '.join(history.teachers)}"
    if not results:
        logged = history.records[-1]["step"] if history.records else 0
        return facts | {"Training": f"Unfinished: {logged:,} of {planned:,} steps logged"}

    steps, best, machine = results["steps"], results["best_step"], results["machine"]
    facts["Model"] += f"; {results['parameters']:,} weights"
    facts["Training"] = (
        f"{steps:,} steps"
        + (f" of {planned:,}, stopped early," if steps < planned else "")
        + f" in {datetime.timedelta(seconds=round(results['train_seconds']))}"
        + f", at {results['train_tokens_per_second']:,} target tokens a second"
    )
    criterion = display_name(config["train"]["select_by"])
    facts["Checkpoint"] = f"Step {best:,}, the best by validation {criterion}" if best else "The last"
    facts["Machine"] = f"{in_words(machine)}; JAX {machine['jax']}"
    return facts


def describe_search(config: DecodeConfig) -> str:
    if config.strategy != "beam":
        return "sampling" if config.strategy == "sample" else f"{config.strategy} search"
    rule = "" if config.beam_rule == "default" else f" under the {config.beam_rule} rule"
    return f"beam search of width {config.beam_size}{rule}"


def describe_ranking(config: DecodeConfig) -> str:
    divisor = {"power": " / tokens^{:g}", "gnmt": " / ((5 + tokens) / 6)^{:g}", "none": ""}
    coverage = " + coverage penalty" if config.coverage_penalty else ""
    return "log P" + divisor[config.length_penalty].format(config.alpha).removesuffix("^1") + coverage


def _model(model: Mapping[str, Any]) -> str:
    if not model:
        return "Built in Python"
    if "pretrained" in model:
        return f"{model['pretrained']}, fine-tuned" + " with LoRA" * bool(model.get("lora"))
    parts = [
        f"{model[half]['layers']}-layer {_KINDS.get(model[half]['kind'], model[half]['kind'])} {half}"
        for half in ("encoder", "decoder")
    ]
    if attention := model["decoder"].get("attention"):
        parts.append("no attention" if attention == "none" else f"{attention.capitalize()} attention")
    return ", ".join([*parts, *(name for name in ("pointer", "coverage") if model[name])])
