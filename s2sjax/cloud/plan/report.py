"""Compiles a config's programs for some hardware, and weighs them against its chips."""

import logging
from collections.abc import Sequence
from typing import Any

import jax

from s2sjax.cloud.hardware import Chip, Gpus, Slice
from s2sjax.cloud.plan import costs
from s2sjax.cloud.plan.programs import Program, abstract_bundle, decoding, train_step
from s2sjax.inference.bundle import Bundle
from s2sjax.models.weights import named_weights
from s2sjax.training.run_config import RunConfig
from s2sjax.training.validation import VALIDATION_OPTIONS

_COMPILERS = {"tpu": "libtpu", "gpu": "cuda", "cpu": "cpu"}

_log = logging.getLogger(__name__)


def plan(config: RunConfig, hardware: Slice | Gpus, devices: Sequence[Any]) -> dict[str, Any]:
    chip, bundle = hardware.chip, abstract_bundle(config)
    step = train_step(config, bundle, devices)
    state = costs.held_bytes(step.held)
    _log.info("Compiling the train step")
    train, _ = _measure(step, chip, beside=0)
    train["state_bytes_per_chip"] = state

    def search(bundle: Bundle) -> dict[str, Any]:
        program = decoding(config, bundle, devices, chip.memory, state, hardware.workers)
        _log.info("Compiling the search")
        found, hlo = _measure(program, chip, beside=state)  # a run validates with its training state in place
        found["weight_bytes_per_chip"] = costs.held_bytes(program.held)
        found |= {"loops": hlo and costs.loops(hlo), "kernels_per_step": hlo and costs.kernels_per_step(hlo)}
        return found | {"collectives_per_step": hlo and costs.collectives_per_step(hlo)}

    searches = {"decode": search(bundle)}
    if searches["decode"]["precision"] != "float32":  # otherwise, validation needs no more than that
        searches["validation"] = search(bundle._replace(defaults=[*bundle.defaults, VALIDATION_OPTIONS]))

    # A step can be no quicker than its matmuls, nor than reading the state and writing it back.
    flops = train.pop("flops")
    bounds = {"compute": flops / hardware.chips / chip.flops, "memory": 2 * state / chip.bandwidth}
    needs = [each["bytes_per_chip"] for each in (train, *searches.values())]
    platform = devices[0].platform
    return {
        "hardware": hardware.name,
        "topology": hardware.topology,
        "chips": hardware.chips,
        "workers": hardware.workers,
        "compiler": _COMPILERS[platform],
        "estimate": platform == "cpu",
        "parameters": sum(weight.size for weight in named_weights(bundle.model).values()),
        "fits": all(each["fits"] for each in (train, *searches.values())),
        "bytes_per_chip": None if None in needs else max(needs),
        "capacity_bytes_per_chip": round(chip.memory),
        "flops_per_step": flops,
        "min_step_seconds": max(bounds.values()),
        "bound_by": max(bounds, key=bounds.__getitem__),
        "train": train,
        **searches,
    }


def _measure(program: Program, chip: Chip, beside: int) -> tuple[dict[str, Any], str | None]:
    """Compiles a program, and returns its costs and its HLO. A program that is refused has no HLO."""
    try:
        compiled = program.lowered.compile()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        needed = costs.refused_bytes(str(error), costs.held_bytes(program.held))
        refusal = " ".join(str(error).strip().split("\n\n")[0].split())
        refused = {"fits": False, "bytes_per_chip": needed and needed + beside, "collectives": None}
        return program.sizes | refused | {"refusal": refusal}, None
    needed, hlo = costs.peak_bytes(compiled) + beside, compiled.as_text() or ""
    found = {"fits": needed <= chip.memory, "bytes_per_chip": needed, "collectives": costs.collectives(hlo)}
    return program.sizes | found | {"refusal": None}, hlo
