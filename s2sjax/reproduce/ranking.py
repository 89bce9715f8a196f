"""A table's length penalty, which its rows inherit whether or not their searches have outputs to rank."""

from collections.abc import Mapping
from typing import Any

from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig

_PENALTY_KEYS = ("alpha", "length_penalty")
_BEAM_KEYS = (*_PENALTY_KEYS, "transformers_stop", "early_stop", "beam_rule")


def own_options(inherited: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Makes a row's own length penalty take effect, by beam search in place of greedy, or refuses it."""
    own = dict(own)
    asked = [key for key in _PENALTY_KEYS if key in own]
    if asked and DecodeConfig.layered(inherited, own).strategy == "greedy":
        own.setdefault("strategy", "beam")
    merged = DecodeConfig.layered(inherited, own).model_dump(exclude_unset=True)
    if idle := [key for key in asked if key not in effective(merged)]:
        raise UserError(
            f"decode.{idle[0]} would have no effect: it needs a beam of 2 or more, and a length penalty"
        )
    return own


def effective(decode: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options without those for ranking that their search has no use for."""
    config, idle = DecodeConfig.layered(decode), set[str]()
    lone = config.beam_size == 1 and config.glossary is None and "beam_rule" not in decode
    if config.strategy in ("greedy", "sample") or lone:
        idle.update(_BEAM_KEYS)
    if config.length_penalty == "none" and config.alpha:
        idle.add("alpha")
    if "beam_rule" in decode and config.beam_rule != "transformers":
        idle.add("transformers_stop")
    return {key: value for key, value in decode.items() if key not in idle}
