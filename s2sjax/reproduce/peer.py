"""Decodes with transformers, in a process of its own, since PyTorch may be in another environment."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig
from s2sjax.pretrained.generation import decode_options, stated_settings
from s2sjax.pretrained.hub import read_json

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
    """Our options as those of its `generate`. One that it cannot follow is refused, never dropped."""
    arguments: dict[str, Any] = {"do_sample": False}
    for key, value in decode.items():
        if key in _THEIR_NAMES:
            arguments[_THEIR_NAMES[key]] = value
        elif key == "transformers_stop":
            arguments["early_stopping"] = _EARLY_STOPPING[value]
        elif key not in ("prefix", "batch_size") and value not in _ALL_THAT_IT_DOES.get(key, ()):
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
    """Of transformers and PyTorch."""
    [found] = _answers(python, None)
    return found


def stream(python: str, model: Path, sources: Sequence[str], decode: Mapping[str, Any]) -> Iterator[str]:
    config = search_config(model, decode)
    request = {
        "model": str(model),
        "texts": [config.prefix + source for source in sources],
        "batch_size": config.batch_size,
        "arguments": generate_arguments(decode) | {"num_beams": config.beams},
    }
    return _answers(python, request)


def _answers(python: str, request: Any) -> Iterator[Any]:
    # With -P, the script's neighbours cannot stand in for the modules that it imports.
    command = [python, "-P", str(Path(__file__).with_name("peer_script.py"))]
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as log:
        given.write(json.dumps(request).encode())
        given.seek(0)
        try:
            process = subprocess.Popen(command, stdin=given, stdout=subprocess.PIPE, stderr=log)
        except OSError as error:
            raise UserError(f"cannot run {python}: {error.strerror}") from None
        with process:
            try:
                yield from map(json.loads, process.stdout or ())
                process.wait()
            finally:
                process.kill()
        if process.returncode:
            log.seek(0)
            reason = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            hint = "; install s2sjax's `peers` extra, or name a Python that has it with --peer-python"
            raise UserError(
                f"transformers stopped: {reason or f'status {process.returncode}'}" + hint * (request is None)
            )
