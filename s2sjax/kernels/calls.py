"""Calls a kernel from inside a JAX program."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

Live = Bool[Array, "batch query"]


def call(kernel: str, results: Any, *arrays: Any, **options: Any) -> Any:
    # The kernels read float32, and under `jax_enable_x64` a model's own weights may be wider.
    given = (array.astype(jnp.float32) if array.dtype == jnp.float64 else array for array in arrays)
    return jax.ffi.ffi_call(f"s2sjax_{kernel}", results, vmap_method="sequential", **options)(*given)


def floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def live_rows(mask: Live | None, shape: tuple[int, ...]) -> Live:
    """Returns the mask of live rows, or all true for rows of another shape than the mask's."""
    return mask if mask is not None and mask.shape == shape else jnp.ones(shape, bool)
