"""The search that a trial ran, in words for its table."""

from s2sjax.inference.config import DecodeConfig
from s2sjax.report.history import describe_ranking, describe_search

# Those that have an effect whenever they differ from their defaults.
_NAMED = (
    *("samples", "temperature", "top_k", "top_p", "mbr"),
    *("beam_threshold", "min_length", "no_repeat_ngram", "repetition_penalty"),
)


def search_in_words(config: DecodeConfig) -> str:
    """`config` has the model's own settings under the row's, so it is the search that really runs."""
    parts = [describe_search(config)]
    if config.beams > 1 or config.strategy == "exhaustive":
        parts.append(f"ranked by {describe_ranking(config)}")
    changed = config.model_dump(include=set(_NAMED), exclude_defaults=True)
    parts += [key if changed[key] is True else f"{key} {changed[key]:g}" for key in _NAMED if key in changed]
    return ", ".join([*parts, "raw" if config.raw else "not raw"])
