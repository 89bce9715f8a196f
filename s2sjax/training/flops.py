"""Counts the arithmetic in a traced program."""

import math

from jax.extend.core import Jaxpr, jaxprs_in_params


def matmul_flops(program: Jaxpr) -> int:
    """Counts the matmuls' operations, over all devices. XLA's own count takes a scan's body only once."""
    total = 0
    for equation in program.eqns:
        if equation.primitive.name == "dot_general":
            (contracted, _), _ = equation.params["dimension_numbers"]
            left, result = (variable.aval.shape for variable in (equation.invars[0], equation.outvars[0]))  # type: ignore[attr-defined]
            total += 2 * math.prod(result) * math.prod(left[axis] for axis in contracted)
        inner = [matmul_flops(body) for body in jaxprs_in_params(equation.params)]
        if equation.primitive.name == "cond":
            total += min(inner)
        else:
            total += sum(inner) * (equation.params["length"] if equation.primitive.name == "scan" else 1)
    return total
