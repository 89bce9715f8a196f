"""What a program costs: memory, communication and kernels."""

import itertools
import math
import re
from collections import Counter
from typing import Any

import jax

_UNITS = {"B": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_SIZE = r"([\d.]+)([BKMGT])"
_KINDS = "all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute|collective-broadcast"
# An asynchronous one is a -start and a -done, and only the second has the result's own shape.
_COLLECTIVE = re.compile(rf"^\s*(?:ROOT )?\S+ = (.*?) ({_KINDS})(?:-done)?\(", re.MULTILINE)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_COMPUTATION = re.compile(r"^(?:ENTRY )?%?([\w.-]+) \(.*\{\n((?:[ \t].*\n)*)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?\S+ = .*? ([a-z][a-z-]*)\((.*)", re.MULTILINE)
_CALLED = re.compile(r"(?:condition|body|to_apply|_computation)=%?([\w.-]+)|branch_computations=\{(.*?)\}")
# These only name or order buffers.
_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier"}


def held_bytes(tree: Any) -> int:
    """The bytes of these arrays that one chip holds."""
    return sum(
        math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves(tree)
    )


def peak_bytes(compiled: jax.stages.Compiled) -> int:
    """The most memory that the program takes on one chip. A donated argument counts once."""
    memory: Any = compiled.memory_analysis()
    passed = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return passed + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes


def refused_bytes(message: str, held: int) -> int | None:
    """Reads a lower bound on a program's memory from libtpu's refusal, whose words vary by version."""
    if found := re.search(rf"Used {_SIZE} of \S+ hbm", message):
        return round(float(found[1]) * _UNITS[found[2]])
    if found := re.search(rf"HLO temporaries \({_SIZE}\)", message):
        return held + round(float(found[1]) * _UNITS[found[2]])
    if found := re.search(r"Allocation \(size=(\d+)\) would exceed", message):
        return max(held, int(found[1]))
    return None


def collectives(hlo: str) -> dict[str, dict[str, int]]:
    """Counts a compiled program's collectives of each kind, and the bytes of their results on one chip."""
    found: dict[str, dict[str, int]] = {}
    for result, kind in _COLLECTIVE.findall(hlo):
        entry = found.setdefault(kind, {"count": 0, "bytes": 0})
        entry["count"] += 1
        for bits, sizes in _ARRAY.findall(result):
            entry["bytes"] += math.prod(map(int, re.findall(r"\d+", sizes))) * int(bits or 8) // 8
    return dict(sorted(found.items()))


def loops(hlo: str) -> int:
    """Counts the while loops of a compiled program, with those that are inside others."""
    return sum(operation == "while" for operation, _ in _INSTRUCTION.findall(hlo))


def kernels_per_step(hlo: str) -> int:
    """Counts the kernels and copies that one turn of a compiled program's largest loop launches."""
    return len(_step(hlo))


def collectives_per_step(hlo: str) -> dict[str, int]:
    """Counts the collectives of each kind among those."""
    kinds = (operation.removesuffix("-start") for operation in _step(hlo))
    return dict(sorted(Counter(kind for kind in kinds if re.fullmatch(_KINDS, kind)).items()))


def _step(hlo: str) -> list[str]:
    """Lists the operations that one turn of the largest loop launches.

    A conditional counts as its largest branch, and an inner loop as one turn of it.
    """
    computations = {name: _INSTRUCTION.findall(lines) for name, lines in _COMPUTATION.findall(hlo)}

    def launched(operation: str, details: str) -> list[str]:
        if operation not in ("while", "call", "conditional"):
            return [operation] * (operation not in _NO_KERNEL and not operation.endswith("-done"))
        called = re.findall(r"[\w.-]+", " ".join(map("".join, _CALLED.findall(details))))
        parts = [[each for found in computations[name] for each in launched(*found)] for name in called]
        return max(parts, key=len) if operation == "conditional" else list(itertools.chain(*parts))

    found = (launched(*found) for found in _INSTRUCTION.findall(hlo) if found[0] == "while")
    return max(found, key=len, default=[])
