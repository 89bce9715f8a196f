"""Puts a run, a search or a metric's key into words, for reports and tables."""

import datetime
from collections.abc import Mapping
from typing import Any

from s2sjax.inference.config import DecodeConfig
from s2sjax.machine import in_words
from s2sjax.report.history import History
from s2sjax.search.config import For

_KINDS = {"transformer": "Transformer", "gru": "GRU", "lstm": "LSTM"}
_NAMES = {
    "bleu": "BLEU",
    "chrf": "chrF",
    "chrf++": "chrF++",
    "ter": "TER",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "rougeLsum": "ROUGE-Lsum",
}
# The options that have an effect whenever they differ from their defaults.
_SAMPLING = ("samples", "temperature", "top_k", "top_p", "epsilon", "mbr", "utility")
_OPTIONS = (
    *_SAMPLING,
    "beam_groups",
    "diversity_penalty",
    "beam_threshold",
    "min_length",
    "no_repeat_ngram",
    "repetition_penalty",
)


def display_name(key: str) -> str:
    """Spells a logged metric's key for readers. The name of the set that it was measured on may follow."""
    metric, space, part = key.removeprefix("valid_").partition(" ")
    return _NAMES.get(metric, metric) + space + part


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


def describe_decoding(config: DecodeConfig) -> str:
    """Names the search, its ranking and each option that changes its outputs."""
    parts = [describe_search(config)]
    if config.beams > 1 and config.purpose is not For.SAMPLING:
        parts.append(f"ranked by {describe_ranking(config)}")
    given = config.model_dump(include=set(_OPTIONS), exclude_defaults=True)
    parts += [_option(key, given[key]) for key in _OPTIONS if key in given]
    parts += ["from a list of allowed outputs"] * (config.allowed is not None)
    return ", ".join([*parts, "raw" if config.raw else "not raw"])


def _option(key: str, value: Any) -> str:
    return key if value is True else f"{key} {value}" if isinstance(value, str) else f"{key} {value:g}"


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
