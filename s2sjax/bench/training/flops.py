"""The two sides of model FLOP utilisation (Chowdhery et al. 2022): the work needed, and the most possible."""

import math
import timeit
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, jaxprs_in_params

# Dense bfloat16 FLOP/s, from the makers' data sheets, by the start of JAX's name for the device.
_RATED = {
    "NVIDIA A100": 312e12,
    "NVIDIA H100 80GB": 989e12,
    "NVIDIA H200": 989e12,
    "TPU v4": 275e12,
    "TPU v5 lite": 197e12,
    "TPU v5": 459e12,
    "TPU v6": 918e12,
}


def matmul_flops(function: Callable[..., Any], *arguments: Any) -> int:
    return _count(jax.make_jaxpr(function)(*arguments).jaxpr)


def _count(program: Jaxpr) -> int:
    flops = 0
    for step in program.eqns:
        if step.primitive.name == "dot_general":
            (summed, _), _ = step.params["dimension_numbers"]
            left, result = (variable.aval.shape for variable in (step.invars[0], step.outvars[0]))  # type: ignore[attr-defined]
            flops += 2 * math.prod(result) * math.prod(left[axis] for axis in summed)
        repeats = step.params["length"] if step.primitive.name == "scan" else 1
        flops += repeats * sum(map(_count, jaxprs_in_params(step.params)))
    return flops


def peak_rate(precision: str) -> dict[str, Any]:
    """Of all devices: as rated where we know that, and otherwise as measured on large matmuls."""
    kind, devices = jax.devices()[0].device_kind, jax.device_count()
    rated = next((rate for name, rate in _RATED.items() if kind.startswith(name)), None)
    if rated and precision == "bfloat16":
        return {"peak_flops": rated * devices, "peak_is": "rated"}
    size = 1024 if kind == "cpu" else 8192
    matrices = jax.pmap(lambda _: jnp.ones((size, size), precision))(jnp.arange(devices))
    square = jax.pmap(lambda x: x @ x)
    seconds = min(timeit.repeat(lambda: square(matrices).block_until_ready(), number=1, repeat=20))
    return {"peak_flops": round(devices * 2 * size**3 / seconds), "peak_is": "measured"}
