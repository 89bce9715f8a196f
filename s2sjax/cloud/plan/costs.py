"""What a program costs: memory and communication."""

import math
import re
from typing import Any

import jax

_UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_SIZE = r"([\d.]+)([BKMGT])"
_KINDS = "all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute|collective-broadcast"
# An asynchronous one is a -start and a -done, and only the second has the result's own shape.
_COLLECTIVE = re.compile(rf"^\s*(?:ROOT )?\S+ = (.*?) ({_KINDS})(?:-done)?\(", re.MULTILINE)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")


def held_bytes(tree: Any) -> int:
    """One chip's share."""
    return sum(
        math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
    )


def peak_bytes(compiled: jax.stages.Compiled) -> int:
    """On one chip. An output that reuses a donated argument counts once."""
    memory: Any = compiled.memory_analysis()
    passed = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return passed + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes


def refused_bytes(message: str, held: int) -> int | None:
    """What a program needs at least, from the words in which libtpu refuses it. They vary by version."""
    if found := re.search(rf"Used {_SIZE} of \S+ hbm", message):
        return round(float(found[1]) * _UNITS[found[2]])
    if found := re.search(rf"HLO temporaries \({_SIZE}\)", message):
        return held + round(float(found[1]) * _UNITS[found[2]])
    if found := re.search(r"Allocation \(size=(\d+)\) would exceed", message):
        return max(held, int(found[1]))
    return None


def collectives(hlo: str) -> dict[str, dict[str, int]]:
    """Of each kind, how many the compiled program has, and the bytes of their results on one chip."""
    found: dict[str, dict[str, int]] = {}
    for result, kind in _COLLECTIVE.findall(hlo):
        entry = found.setdefault(kind, {"count": 0, "bytes": 0})
        entry["count"] += 1
        for bits, sizes in _ARRAY.findall(result):
            entry["bytes"] += math.prod(map(int, re.findall(r"\d+", sizes))) * int(bits or 8) // 8
    return dict(sorted(found.items()))
