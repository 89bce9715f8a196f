"""A row's sweep: the values to try for some keys of its recipe, such as `decode.beam_size`."""

import functools
import itertools
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

_MOST_POINTS = 256

Sweep = Mapping[str, Sequence[Any]]
Point = dict[str, Any]  # one value for each key


def check_sweep(sweep: Sweep) -> None:
    for key, values in sweep.items():
        if not values or len(set(map(spelt, values))) < len(values):
            raise ValueError(f"{key} needs a list of different values, and full paths of different names")
    if (count := math.prod(map(len, sweep.values()))) > _MOST_POINTS:
        raise ValueError(f"it has {count:,} combinations, and the limit is {_MOST_POINTS}")


def points(sweep: Sweep) -> list[Point]:
    """Lists every combination of the values."""
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]


def as_changes(key: str, value: Any) -> dict[str, Any]:
    """Nests a value as a recipe has it: `decode.alpha` becomes `{decode: {alpha: ...}}`."""
    return functools.reduce(lambda inner, name: {name: inner}, reversed(key.split(".")), value)


def value_at(recipe: Any, key: str) -> Any:
    """Returns what a recipe gives for a key such as `decode.alpha`, or None."""
    for name in key.split("."):
        recipe = recipe.get(name) if isinstance(recipe, Mapping) else None
    return recipe


def without_folder(path: str) -> str:
    """Strips the folder from a full path, since it may be private and helps no reader."""
    return PurePath(path).name if os.path.isabs(os.path.expanduser(path)) else path


def spelt(value: Any) -> str:
    """Writes a value for the results, which name no folder of a full path."""
    return without_folder(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def in_words(point: Point) -> str:
    """Describes a point as "beam_size 4, alpha 0.6". Keys that end alike keep their sections."""
    ends = [key.rpartition(".")[2] for key in point]
    names = ends if len(set(ends)) == len(ends) else point
    return ", ".join(f"{name} {spelt(value)}" for name, value in zip(names, point.values(), strict=True))


def row_names(row: str, sweep: Sweep) -> list[str]:
    """Names the row of each point, as `beam-4`. Values that would be named alike are numbered."""

    def named(values: Sequence[Any]) -> list[str]:
        names = [re.sub(r"[^\w.+-]+", "_", spelt(value)).strip("_")[:30] for value in values]
        return names if len(set(names)) == len(names) else [str(place + 1) for place in range(len(names))]

    return ["-".join([row, *parts]) for parts in itertools.product(*map(named, sweep.values()))]
