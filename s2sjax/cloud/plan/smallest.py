"""Finds the fewest chips of a kind, and a mesh of them, on which a config fits."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

from s2sjax.cloud.hardware import Gpus, Slice
from s2sjax.cloud.plan.programs import abstract_bundle, batch_rows
from s2sjax.cloud.plan.report import plan
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.placement import possible_shards
from s2sjax.models.config import ModelConfig
from s2sjax.parallel.config import ParallelConfig
from s2sjax.training.run_config import RunConfig

_LEAST_GAIN = 0.9  # a larger slice that needs more than this share of the last one's memory ends the search

_log = logging.getLogger(__name__)


def smallest(
    config: RunConfig,
    planned: dict[str, Any],
    sizes: Sequence[Slice | Gpus],
    devices_of: Callable[[Slice | Gpus], Sequence[Any]],
) -> dict[str, Any] | None:
    """Plans for each size in turn until one fits, and gives its name, `parallel` section and memory.

    `planned` is the config's plan for any size. One that cannot fit, even if all its memory were divided
    evenly, is not compiled.
    """
    bundle, needed = abstract_bundle(config), math.inf
    least = planned["train"]["state_bytes"]  # on all chips together
    for hardware in sizes:
        if least / hardware.chips > hardware.chip.memory or hardware.chips % (
            config.decode.get("shards") or 1
        ):
            continue
        parallel = _mesh(config, bundle, hardware)
        is_planned = (hardware.name, parallel) == (planned["hardware"], config.parallel)
        _log.info(f"Trying {hardware.name}")
        tried = config.model_copy(update={"parallel": parallel})
        found = planned if is_planned else plan(tried, hardware, devices_of(hardware))
        if found["fits"]:
            section = parallel.model_dump(exclude_defaults=True)
            return {"hardware": hardware.name, "parallel": section, "bytes_per_chip": found["bytes_per_chip"]}
        if taken := found["bytes_per_chip"]:
            if taken > _LEAST_GAIN * needed:
                return None
            needed, least = taken, max(least, found["train"]["bytes_per_chip"] * hardware.chips)
    return None


def _mesh(config: RunConfig, bundle: Bundle, hardware: Slice | Gpus) -> ParallelConfig:
    """Divides the state over all chips: along `fsdp` while each has rows to work on, and then by heads."""
    chips, (shape,) = hardware.chips, bundle.members
    assert isinstance(shape, ModelConfig)
    if chips == 1:
        return ParallelConfig()
    rows = batch_rows(config, bundle)[0] // config.train.accumulate
    possible = possible_shards(bundle.model, chips // hardware.workers, chips // hardware.workers)
    tensor = next((size for size in possible if chips // size <= rows), possible[-1])
    return ParallelConfig(strategy="mesh", fsdp=math.gcd(chips // tensor, shape.width), tensor=tensor)
