"""Refuses a model that cannot fit in memory, before a byte of it is allocated."""

import math
from pathlib import Path

import jax
import psutil

from s2sjax.errors import UserError
from s2sjax.models.build import abstract_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.weights import named_weights
from s2sjax.training.config import TrainConfig

_OPTIMIZER_COPIES = {"adam": 2, "adadelta": 2, "muon": 1, "adagrad": 1}  # of the weights, in its state
_MOST_TRACED_LAYERS = 8
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def check_capacity(
    model: ModelConfig, train: TrainConfig, vocab_size: int, *, in_shards: bool = False
) -> None:
    """Refuses a model that is too large by a lower bound, so nothing that could train is refused."""
    count = _count_weights(model, vocab_size)
    copies = 2 + _OPTIMIZER_COPIES.get(train.optimizer, 0) + bool(train.average_decay)
    host = _host_memory()
    if jax.default_backend() == "cpu":
        devices = host * jax.process_count()
    else:
        devices = (jax.local_devices()[0].memory_stats() or {}).get(
            "bytes_limit", math.inf
        ) * jax.device_count()
    whole = 0 if in_shards else 4 * count
    for needed, memory, task in ((4 * count * copies, devices, "training"), (whole, host, "building")):
        if needed > memory:
            raise UserError(
                f"the model has about {count:,} weights, so {task} it takes at least {needed / 1e9:,.0f} GB, "
                f"and there are {memory / 1e9:,.0f} GB; lower model.width or the layers and their sizes"
            )


def _count_weights(model: ModelConfig, vocab_size: int) -> int:
    """Counts the weights, those of a deep stack from its first layers, since tracing it could take hours."""
    stacks = {"encoder": model.encoder, "decoder": model.decoder}
    shallow = {
        name: half.model_copy(update={"layers": min(half.layers, _MOST_TRACED_LAYERS)})
        for name, half in stacks.items()
    }
    try:
        weights = named_weights(abstract_model(model.model_copy(update=shallow), vocab_size, 0))
    except (OverflowError, TypeError, ValueError):
        raise UserError(
            "the model is too large to describe; lower model.width or its layers' sizes"
        ) from None
    count = 0
    for name, weight in weights.items():
        half, *path = name.split(".")
        is_last = half in stacks and next(filter(str.isdecimal, path), None) == str(_MOST_TRACED_LAYERS - 1)
        repeats = 1 + stacks[half].layers - shallow[half].layers if is_last else 1
        count += repeats * math.prod(weight.shape)
    return count


def _host_memory() -> int:
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    installed = psutil.virtual_memory().total
    return (min(int(limit), installed) if limit.isdecimal() else installed) + psutil.swap_memory().total
