"""Puts a plan into words, with advice where it does not fit."""

from collections.abc import Mapping
from typing import Any

_ESTIMATE = "ESTIMATE from the CPU compiler. An accelerator's memory use and collectives will differ."


def format_plan(plan: dict[str, Any]) -> str:
    train, decode, valid = plan["train"], plan["decode"], plan.get("validation")
    mesh = " x ".join(f"{axis} {size}" for axis, size in train["mesh"].items())
    chips = f"{plan['chips']} chips in {plan['topology']}" if plan["chips"] > 1 else "1 chip"
    rows = [
        ("Hardware", f"{plan['hardware']}: {chips}, as {mesh}"),
        ("Model", f"{plan['parameters']:,} weights; {_size(train['state_bytes_per_chip'])} of state a chip"),
        *_program("Train step", train, _train_memory(train)),
        *_program(f"Search ({decode['strategy']})", decode, _search_memory(plan, decode)),
        *([("", _kernels(decode))] if decode["loops"] else []),
        *(_program("Validation", valid, _search_memory(plan, valid)) if valid else []),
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
        lines.append(_train_advice(plan))
    lines += [_search_advice(plan, search) for search in (decode, valid) if search and not search["fits"]][:1]
    if "smallest" in plan:
        lines.append(_smallest(plan["smallest"]))
    return "\n".join([_ESTIMATE] * plan["estimate"] + lines)


def _program(title: str, program: dict[str, Any], parts: Mapping[str, int]) -> list[tuple[str, str]]:
    shape = f"{program['rows']:,} rows of {program['source_length']} and {program['target_length']} tokens"
    notes = [
        f"{entry['count']} x {kind}, {_size(entry['bytes'])}"
        for kind, entry in (program["collectives"] or {}).items()
    ]
    return [
        (title, f"{_size(program['bytes_per_chip'])} a chip, for {shape}"),
        *(("", f"{_size(size)} of {part}") for part, size in parts.items() if size > 0),
        *(("", note) for note in notes or [program["refusal"] or "no collectives"]),
    ]


def _train_memory(train: dict[str, Any]) -> dict[str, int]:
    weights, state = train["weight_bytes_per_chip"], train["state_bytes_per_chip"]
    rest = (train["bytes_per_chip"] or 0) - state
    return {"weights": weights, "the optimiser's state": state - weights, "gradients and activations": rest}


def _search_memory(plan: dict[str, Any], search: dict[str, Any]) -> dict[str, int]:
    state = plan["train"]["state_bytes_per_chip"]
    form = f"in {search['shards']} shards" if search["shards"] > 1 else "whole"
    form += f" on {search['hosts']} hosts" * (search["hosts"] > 1)
    weights = search["weight_bytes_per_chip"]
    rest = (search["bytes_per_chip"] or 0) - weights - state
    return {f"weights, {form}": weights, "caches and activations": rest, "training state beside it": state}


def _state_advice(plan: dict[str, Any]) -> str:
    train = plan["train"]
    keys = ["raise parallel.fsdp, under strategy: mesh"] * (train["mesh"]["data"] > 1)
    keys += ["set train.optimizer: adafactor"] * (train["optimizer"] not in ("adafactor", "sgd"))
    return ", or ".join(keys) or "it takes more chips"


def _train_advice(plan: dict[str, Any]) -> str:
    """Names the keys that would shrink whatever takes most of a step's memory, and are not yet set."""
    train = plan["train"]
    weights, optimizer, rest = _train_memory(train).values()
    if weights + optimizer >= rest - weights:  # the gradients are divided as the weights are
        return f"The training state takes most of the step's memory; {_state_advice(plan)}."
    rows = train["rows"] // (train["mesh"]["data"] * train["mesh"]["fsdp"] * train["accumulate"])
    keys = ["raise train.accumulate"] * (rows > 1)
    keys += [f"set train.{key}: true" for key in ("remat", "scan_layers") if not train[key]]
    keys += ["set train.precision: bfloat16"] * (train["precision"] == "float32")
    return f"Activations take most of the step's memory; {', or '.join([*keys, 'lower data.max_length'])}."


def _search_advice(plan: dict[str, Any], search: dict[str, Any]) -> str:
    """Does the same for a search. A lower precision is no remedy, since validation is in float32."""
    weights, rest, state = _search_memory(plan, search).values()
    if state > max(weights, rest):
        return f"The training state takes most of the search's memory; {_state_advice(plan)}."
    keys = [f"set decode.shards: {search['most_shards']}"] * (search["shards"] < search["most_shards"])
    if rest >= weights:
        keys = ["lower decode.batch_size or decode.max_length", *keys]
        return f"Caches take most of the search's memory; {', or '.join(keys)}."
    return f"The weights take most of the search's memory; {', or '.join(keys) or 'it takes more chips'}."


def _smallest(found: dict[str, Any] | None) -> str:
    if found is None:
        return "No number of these chips was found on which it fits."
    section = ", ".join(f"{key}: {value}" for key, value in found["parallel"].items())
    size = _size(found["bytes_per_chip"])
    return f"The smallest that fits is {found['hardware']}, in {size} a chip, with parallel: {{{section}}}"


def _kernels(search: dict[str, Any]) -> str:
    among = ", ".join(f"{count} x {kind}" for kind, count in search["collectives_per_step"].items())
    loops = f"{search['loops']} loop{'s' * (search['loops'] > 1)}"
    return f"{loops}, {search['kernels_per_step']} kernels a step" + f", among them {among}" * bool(among)


def _size(count: int | None) -> str:
    if count is None:
        return "an unknown amount"
    return f"{count / 2**30:.2f} GiB" if count >= 2**30 else f"{count / 2**20:.2f} MiB"
