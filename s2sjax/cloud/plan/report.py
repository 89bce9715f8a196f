"""Compiles a config's programs for some hardware, and weighs them against its chips."""

import logging
from collections.abc import Sequence
from typing import Any

import jax

from s2sjax.cloud.hardware import Chip, Gpus, Slice
from s2sjax.cloud.plan import costs
from s2sjax.cloud.plan.programs import Program, abstract_bundle, decoding, train_step
from s2sjax.models.weights import named_weights
from s2sjax.training.run_config import RunConfig

_ESTIMATE = "ESTIMATE from the CPU compiler. An accelerator's memory use and collectives will differ."
_COMPILERS = {"tpu": "libtpu", "gpu": "cuda", "cpu": "cpu"}

_log = logging.getLogger(__name__)


def plan(config: RunConfig, hardware: Slice | Gpus, devices: Sequence[Any]) -> dict[str, Any]:
    chip, bundle = hardware.chip, abstract_bundle(config)
    step = train_step(config, bundle, devices)
    state = costs.held_bytes(step.held)
    search = decoding(config, bundle, devices[: hardware.chips // hardware.workers], chip.memory, state)
    _log.info("Compiling the train step")
    train, _ = _measure(step, chip, beside=0)
    train["state_bytes_per_chip"] = state
    _log.info("Compiling the search")
    decode, hlo = _measure(search, chip, beside=state)  # a run validates with its training state in place
    decode["weight_bytes_per_chip"] = costs.held_bytes(search.held)
    decode |= {"loops": hlo and costs.loops(hlo), "kernels_per_step": hlo and costs.kernels_per_step(hlo)}

    # A step can be no quicker than its matmuls, nor than reading the state and writing it back.
    flops = train.pop("flops")
    bounds = {"compute": flops / hardware.chips / chip.flops, "memory": 2 * state / chip.bandwidth}
    needs = [train["bytes_per_chip"], decode["bytes_per_chip"]]
    platform = devices[0].platform
    return {
        "hardware": hardware.name,
        "topology": hardware.topology,
        "chips": hardware.chips,
        "workers": hardware.workers,
        "compiler": _COMPILERS[platform],
        "estimate": platform == "cpu",
        "parameters": sum(weight.size for weight in named_weights(bundle.model).values()),
        "fits": train["fits"] and decode["fits"],
        "bytes_per_chip": None if None in needs else max(needs),
        "capacity_bytes_per_chip": round(chip.memory),
        "flops_per_step": flops,
        "min_step_seconds": max(bounds.values()),
        "bound_by": max(bounds, key=bounds.__getitem__),
        "train": train,
        "decode": decode,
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


def format_plan(plan: dict[str, Any]) -> str:
    train, decode = plan["train"], plan["decode"]
    mesh = " x ".join(f"{axis} {size}" for axis, size in train["mesh"].items())
    chips = f"{plan['chips']} chips in {plan['topology']}" if plan["chips"] > 1 else "1 chip"
    rows = [
        ("Hardware", f"{plan['hardware']}: {chips}, as {mesh}"),
        ("Model", f"{plan['parameters']:,} weights; {_size(train['state_bytes_per_chip'])} of state a chip"),
        *_program("Train step", train),
        *_program(f"Search ({decode['strategy']})", decode),
        ("", _weights(decode)),
        *([("", _kernels(decode))] if decode["loops"] else []),
        ("Step time", f"at least {1000 * plan['min_step_seconds']:.3g} ms, bound by {plan['bound_by']}"),
    ]
    if plan["estimate"]:
        verdict = "Estimated to fit" if plan["fits"] else "Estimated not to fit"
    else:
        verdict = "Fits" if plan["fits"] else "Does not fit"
    lines = [f"{title:<20}{text}" for title, text in rows]
    lines.append(
        f"{verdict}: {_size(plan['bytes_per_chip'])} of {_size(plan['capacity_bytes_per_chip'])} a chip"
    )
    if not train["fits"]:
        lines.append("To train in less, raise parallel.fsdp or train.accumulate, or set train.remat.")
    if not decode["fits"]:
        lines.append(_advice(plan))
    return "\n".join([_ESTIMATE] * plan["estimate"] + lines)


def _program(title: str, program: dict[str, Any]) -> list[tuple[str, str]]:
    shape = f"{program['rows']:,} rows of {program['source_length']} and {program['target_length']} tokens"
    notes = [
        f"{entry['count']} x {kind}, {_size(entry['bytes'])}"
        for kind, entry in (program["collectives"] or {}).items()
    ]
    return [
        (title, f"{_size(program['bytes_per_chip'])} a chip, for {shape}"),
        *(("", note) for note in notes or [program["refusal"] or "no collectives"]),
    ]


def _weights(search: dict[str, Any]) -> str:
    form = f"in {search['shards']} shards" if search["shards"] > 1 else "whole"
    return f"of which {_size(search['weight_bytes_per_chip'])} is the weights, {form}"


def _advice(plan: dict[str, Any]) -> str:
    """Names the keys that would shrink whatever takes most of a search's memory."""
    search, state = plan["decode"], plan["train"]["state_bytes_per_chip"]
    weights = search["weight_bytes_per_chip"]
    rest = (search["bytes_per_chip"] or 0) - weights - state
    if state > max(weights, rest):
        return "The training state takes most of the search's memory; raise parallel.fsdp."
    keys = ["set decode.precision: bfloat16"] * (search["precision"] == "float32")
    keys += [f"set decode.shards: {search['most_shards']}"] * (search["shards"] < search["most_shards"])
    if rest >= weights:
        return f"To search in less, {', or '.join(['lower decode.batch_size or decode.max_length', *keys])}."
    remedy = ", or ".join(keys) or "they must fit on the chips of one host, so choose larger ones"
    return f"The weights take most of the search's memory; {remedy}."


def _kernels(search: dict[str, Any]) -> str:
    return f"{search['loops']} loop{'s' * (search['loops'] > 1)}, {search['kernels_per_step']} kernels a step"


def _size(count: int | None) -> str:
    if count is None:
        return "an unknown amount"
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.2f} MiB"
