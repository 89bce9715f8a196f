"""Decodes with transformers, in a process of its own, since PyTorch may be in another environment."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from s2sjax.bench.process import Process
from s2sjax.errors import UserError
from s2sjax.inference.config import CLOSED_BATCH_SIZE, HARDWARE_KEYS, DecodeConfig
from s2sjax.pretrained.generation import decode_options, stated_settings
from s2sjax.pretrained.hub import read_json

_MODEL = "s2sjax.bench.transformers_model:TransformersModel"
_BATCHES_IN_WINDOW = 16  # sorted by length together, and answered together
_THEIR_NAMES = {
    "beam_size": "num_beams",
    "alpha": "length_penalty",
    "max_length": "max_new_tokens",
    "min_length": "min_new_tokens",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "repetition_penalty": "repetition_penalty",
}
_EARLY_STOPPING = {"heuristic": False, "full": True, "never": "never"}
_ALL_THAT_IT_DOES = {
    "strategy": ("beam", "greedy"),
    "length_penalty": ("power",),
    "beam_rule": ("transformers",),
    "precision": ("float32",),
    "raw": (True,),
}


def generate_arguments(decode: Mapping[str, Any]) -> dict[str, Any]:
    """Converts our options to those of transformers' `generate`, and refuses any that it cannot follow."""
    arguments: dict[str, Any] = {"do_sample": False}
    for key, value in decode.items():
        if key in _THEIR_NAMES:
            arguments[_THEIR_NAMES[key]] = value
        elif key == "transformers_stop":
            arguments["early_stopping"] = _EARLY_STOPPING[value]
        elif key not in ("prefix", *HARDWARE_KEYS) and value not in _ALL_THAT_IT_DOES.get(key, ()):
            raise UserError(f"transformers cannot follow decode.{key}: {value}")
    if "max_length" not in decode:
        raise UserError("transformers needs decode.max_length, as its own limit is not ours")
    return arguments


def search_config(model: Path, decode: Mapping[str, Any]) -> DecodeConfig:
    """The search that transformers is made to run: `decode`, over the model's own generation config."""
    separate = model / "generation_config.json"
    stated = stated_settings(
        read_json(model / "config.json"), read_json(separate) if separate.exists() else None
    )
    own = decode_options(stated | {"do_sample": False})
    return DecodeConfig.layered(own, DecodeConfig.in_effect(decode, [own]))


def versions(python: str) -> dict[str, str]:
    """The versions of transformers and PyTorch that this Python has."""
    with Process("transformers", "importlib.metadata", python=python) as peer:
        return {package: peer.call("version", package) for package in ("transformers", "torch")}


def stream(python: str, model: Path, sources: Sequence[str], decode: Mapping[str, Any]) -> Iterator[str]:
    """Yields transformers' output for each source, in order."""
    config = search_config(model, decode)
    arguments = generate_arguments(decode) | {"num_beams": config.beams}
    batch_size = config.batch_size or CLOSED_BATCH_SIZE
    window = batch_size * _BATCHES_IN_WINDOW
    with Process("transformers", _MODEL, str(model), python=python) as peer:
        for start in range(0, len(sources), window):
            texts = [config.prefix + source for source in sources[start : start + window]]
            yield from peer.call("generate", texts, batch_size, arguments)
