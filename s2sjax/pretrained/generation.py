"""A checkpoint's own generation settings, as keys of our `decode` section, and back."""

import re
from collections.abc import Collection, Mapping
from typing import Any

# Under this key, a config.json holds what transformers has no setting for.
OWN_KEY = "s2sjax"
OWN_OPTIONS = (
    "prefix",
    "target_prefix",
    "banned_words",
    "keep_special_tokens",
    "translation",
    "split_sentences",
    "keep_markup",
    "source_language",
    "target_language",
    "truncate",
)

_SAME_MEANING = {
    "no_repeat_ngram_size": "no_repeat_ngram",
    "repetition_penalty": "repetition_penalty",
    "forced_bos_token_id": "forced_first_token",
    "forced_eos_token_id": "forced_last_token",
    "renormalize_logits": "renormalize",
}
# Settings that we lack. Each does nothing when it is empty, or has the value given here.
_UNSUPPORTED = {
    **dict.fromkeys(("encoder_repetition_penalty", "guidance_scale", "num_beam_groups"), 1),
    **dict.fromkeys(("num_return_sequences", "typical_p"), 1),
    **dict.fromkeys(("diversity_penalty", "encoder_no_repeat_ngram_size", "epsilon_cutoff", "eta_cutoff")),
    **dict.fromkeys(("begin_suppress_tokens", "constraints", "force_words_ids", "forced_decoder_ids")),
    **dict.fromkeys(("exponential_decay_length_penalty", "max_time", "sequence_bias", "stop_strings")),
    **dict.fromkeys(
        ("dola_layers", "min_p", "penalty_alpha", "token_healing", "top_h", "watermarking_config")
    ),
}
_SAMPLING = {"temperature": 1, "top_k": 50, "top_p": 1}  # likewise
_FORCE_BOS = "force_bos_token_to_be_generated"
_HONOURED = (
    "do_sample|num_beams|early_stopping|length_penalty|suppress_tokens|bad_words_ids"
    "|(min|max)_(length|new_tokens)"
)
# With those that change no output.
_KNOWN = re.compile(
    rf"{_HONOURED}|{_FORCE_BOS}|(bos|eos|pad|decoder_start)_token_id"
    r"|_.*|.*(cache|compile).*|output_.*|return_dict_in_generate|remove_invalid_values|transformers_version"
)
_STOPS = {False: "heuristic", True: "full", "never": "never"}


def stated_settings(config: Mapping[str, Any], separate: Mapping[str, Any] | None) -> dict[str, Any]:
    """A checkpoint's generation settings, from generation_config.json or, in older ones, config.json."""
    settings = dict(config if separate is None else separate)
    if (settings.get(_FORCE_BOS) or config.get(_FORCE_BOS)) and settings.get("forced_bos_token_id") is None:
        settings["forced_bos_token_id"] = settings.get("bos_token_id", config.get("bos_token_id"))
    return settings


def ignored_settings(config: Mapping[str, Any], separate: Mapping[str, Any] | None) -> list[str]:
    """Every generation setting that the checkpoint asks for, and `decode_options` leaves out."""
    given = {key: value for key, value in stated_settings(config, separate).items() if value}
    idle = _UNSUPPORTED | ({} if given.get("do_sample") else _SAMPLING)
    ignored = [key for key in given if key in idle and given[key] != idle[key]]
    ignored += [
        key
        for key in separate or ()
        if key in given and key not in _UNSUPPORTED | _SAMPLING | _SAME_MEANING and not _KNOWN.fullmatch(key)
    ]
    if separate is not None:  # transformers reads no generation settings from config.json then
        idle |= {"max_length": 20, "num_beams": 1, "length_penalty": 1, "repetition_penalty": 1}
        ignored += [
            f"{key} in config.json"
            for key, value in config.items()
            if (key in idle | _SAME_MEANING or re.fullmatch(_HONOURED, key))
            and value
            and value != idle.get(key)
            and key not in separate
        ]
    if given.get("do_sample") and given.get("num_beams", 1) > 1:
        ignored.append("num_beams when sampling")
    if (config.get("prefix") or "").strip() and "prefix" not in config.get(OWN_KEY, {}):
        ignored.append(f"prefix (--prefix {config['prefix']!r} applies it)")
    return ignored


def decode_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Turns generation settings into ours. With no stated limit, ours applies, not transformers' 20."""
    given = {key: value for key, value in settings.items() if value is not None}
    beams, ends = given.get("num_beams", 1), given.get("eos_token_id")
    ends = ends if isinstance(ends, list) else [ends]
    # transformers never bans an end token by itself.
    phrases = [ids for ids in given.get("bad_words_ids", []) if ids not in ([end] for end in ends)]
    options = {ours: given[theirs] for theirs, ours in _SAME_MEANING.items() if theirs in given}
    options |= {
        "strategy": "sample" if given.get("do_sample") else "beam" if beams > 1 else "greedy",
        "beam_rule": "transformers",
        "transformers_stop": _STOPS.get(given.get("early_stopping", False)),
        "alpha": given.get("length_penalty", 1.0),
        "banned_tokens": [*given.get("suppress_tokens", []), *(ids[0] for ids in phrases if len(ids) == 1)],
        "banned_phrases": [ids for ids in phrases if len(ids) > 1],
    }
    if ends[1:]:
        options["end_tokens"] = ends[1:]
    if options["strategy"] == "beam":
        options["beam_size"] = beams
    if given.get("do_sample"):
        options |= {key: given[key] for key in ("temperature", "top_p") if key in given}
        options["top_k"] = given.get("top_k", 50) or None
    # Their lengths count the start token.
    options["min_length"] = given.get("min_new_tokens", max(0, given.get("min_length", 0) - 1))
    if "max_new_tokens" in given or "max_length" in given:
        options["max_length"] = given.get("max_new_tokens") or given["max_length"] - 1
    return options


def generation_settings(
    settings: Mapping[str, Any], options: Mapping[str, Any], chosen: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """Lays the `chosen` ones of our `options` over `settings`, and also returns those that have no place."""
    strategy, sampling = options["strategy"], options["strategy"] == "sample"
    search = {"num_beams": options["beam_size"] if strategy == "beam" else 1, "do_sample": sampling}
    if sampling:
        search |= {key: options[key] or 0 for key in ("temperature", "top_k", "top_p")}
    stated = settings.get("bad_words_ids") or ()
    lone = [ids for ids in stated if len(ids) == 1 and ids[0] in options["banned_tokens"]]
    bad_words = {"bad_words_ids": [*lone, *map(list, options["banned_phrases"])] or None}
    theirs: dict[str, dict[str, Any]] = {
        **{ours: {key: options[ours]} for key, ours in _SAME_MEANING.items()},
        **dict.fromkeys(("beam_size", "temperature", "top_k", "top_p"), search),
        **({"strategy": search} if strategy in ("beam", "greedy", "sample") else {}),
        "alpha": {"length_penalty": options["alpha"]},
        "min_length": {"min_length": None, "min_new_tokens": options["min_length"]},
        "max_length": {"max_length": None, "max_new_tokens": options["max_length"]},
        "banned_tokens": {"suppress_tokens": list(options["banned_tokens"]) or None, **bad_words},
        "banned_phrases": bad_words,
    }
    changed = dict(settings)
    for key in chosen:
        changed |= theirs.get(key, {})
    lacking = [key for key in chosen if key not in {*theirs, *OWN_OPTIONS, "precision", "fast"}]
    return {key: value for key, value in changed.items() if value is not None}, lacking
