"""Weights from and to a checkpoint's files. Matrices are stored as we hold them, outputs by inputs."""

import logging
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from s2sjax.errors import UserError
from s2sjax.models.build import abstract_model
from s2sjax.models.weights import Weights, named_weights
from s2sjax.parallel.shards import Onto, divided
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.generation import OWN_KEY
from s2sjax.pretrained.hub import PICKLE, SAFETENSORS, has_torch, needs_torch, read_json, weight_files
from s2sjax.waiting import waiting

_log = logging.getLogger(__name__)

_UNUSED_POSITIONS = 2  # the first rows of BART's table

Readers = dict[str, Callable[[], np.ndarray]]  # for each tensor of a file, what gives it in float32


def _open_safetensors(path: Path) -> Readers:
    def read(name: str) -> np.ndarray:
        # Opened for each tensor, so that the file's pages do not pile up in our memory.
        with safetensors.safe_open(path, "numpy") as file:
            return np.asarray(file.get_tensor(name), np.float32)

    try:
        with safetensors.safe_open(path, "numpy") as file:
            return {name: partial(read, name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise UserError(f"{path} is cut off or damaged: {error}") from None


def _open_pickle(path: Path) -> Readers:
    """Reads pytorch_model.bin with the weights-only loader, which builds tensors and refuses all else."""
    if not has_torch():
        raise needs_torch(path.parent)
    import torch

    def read(tensor: torch.Tensor) -> np.ndarray:
        return tensor.detach().to(torch.float32, copy=True).numpy()  # a copy, since the file is mapped

    try:
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        return {name: partial(read, value) for name, value in stored.items() if torch.is_tensor(value)}
    except Exception:  # of many kinds, and their advice is to load it unsafely
        raise UserError(
            f"{path} is damaged or holds more than weights; it is refused, since no code from a model is run"
        ) from None


def _open_all(folder: Path) -> Readers:
    """Opens one file or several shards, whose tensors are read one at a time. Safetensors are preferred."""
    safe = weight_files(folder, SAFETENSORS)
    if not (paths := safe or weight_files(folder, PICKLE)):
        raise UserError(f"{folder} has no weights: neither {SAFETENSORS} nor {PICKLE}")
    readers: Readers = {}
    for path in paths:
        if not path.is_file():
            raise UserError(f"{path} is missing")
        readers |= _open_safetensors(path) if safe else _open_pickle(path)
    return readers


def _check_one_table(readers: Readers) -> None:
    tables = [read for name, read in readers.items() if name.endswith("coder.embed_tokens.weight")]
    if len(tables) == 2 and not np.array_equal(tables[0](), tables[1]()):
        raise UserError("models with separate source and target embeddings are not supported")


def _has_own_output(folder: Path, stored: Callable[[str], Any]) -> bool:
    """Whether the output layer has a table of its own. As a rule, the weights tell.

    But Marian's converter left a stale `lm_head` in some OPUS-MT checkpoints, so there a config that ties
    the tables prevails. An export of ours holds only the weights that were in use.
    """
    if (output := stored("output.weight")) is None or np.array_equal(output, stored("embedding.table")):
        return False
    config = read_json(folder / "config.json")
    if (
        config.get("model_type") == "marian"
        and config.get("tie_word_embeddings", True)
        and OWN_KEY not in config
    ):
        _log.info("Ignoring a stale lm_head.weight, since the model's config ties it to the shared table")
        return False
    return True


def read_weights(description: Description, onto: Onto | None = None) -> Weights:
    """Reads the weights. With `onto`, each goes to its shards before the next is read."""
    folder, specials, size = description.folder, description.tokenizer.specials, description.vocab_size
    for name, token in {"eos": specials.end, "pad": specials.pad, "decoder_start": specials.start}.items():
        if token not in range(size):
            raise UserError(f"{name}_token_id in {folder} is {token!r}, and the model has {size:,} tokens")

    def stored(ours: str) -> np.ndarray | None:
        return next((readers[name]() for name in description.stored_names(ours) if name in readers), None)

    with waiting(f"Reading the weights in {folder}"):
        readers, weights = _open_all(folder), dict[str, Any]()
        config = description.model_config(own_output=_has_own_output(folder, stored))
        if config.tie in ("all", "inputs"):
            _check_one_table(readers)
        for name, wanted in named_weights(abstract_model(config, size, specials.unknown)).items():
            tensor, theirs = stored(name), description.stored_names(name)[0]
            if name == "output_bias":
                tensor = np.zeros(wanted.shape, np.float32) if tensor is None else tensor.ravel()
            if tensor is None:
                raise UserError(f"the weights in {folder} lack {theirs}")
            if name.endswith(".learned.table"):
                tensor = tensor[_UNUSED_POSITIONS:]
            if tensor.shape != wanted.shape:
                raise UserError(f"{theirs} in {folder} has a shape that config.json does not describe")
            if sharding := onto and onto(name, wanted.shape):
                weights[name] = divided(tensor, sharding)
            else:  # an accelerator may have room for them only at a lower precision
                weights[name] = jax.device_put(tensor) if jax.default_backend() == "cpu" else tensor
    return weights


def as_safetensors(description: Description, weights: Weights) -> bytes:
    tensors = {}
    for name, weight in weights.items():
        tensor = np.asarray(weight)
        if name == "output_bias":
            tensor = tensor[None]
        if name.endswith(".learned.table"):
            tensor = np.pad(tensor, ((_UNUSED_POSITIONS, 0), (0, 0)))
        tensors[description.stored_names(name)[0]] = np.ascontiguousarray(tensor)
    return safetensors.numpy.save(tensors, metadata={"format": "pt"})
