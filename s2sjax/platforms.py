"""What a program does differently on a CPU, a GPU and a TPU. `machine` has the settings of a process."""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from s2sjax.parallel.axes import by_rows_and_heads

_SPLASH_TILE, _SPLASH_BLOCK = 128, 512
_CUDNN_TILE, _CUDNN_LEAST_GENERATION = 128, 8
_ONE_THREAD = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def current() -> str:
    """The platform being traced for. Under `plan`, a mesh stands for chips that are not there."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.platform if device else jax.default_backend()


def aligned(size: int, platform: str) -> int:
    """Pads a size to a multiple of 8 on an accelerator, as tensor cores, TPU tiles and cuDNN prefer."""
    return size if platform == "cpu" else size + -size % 8


def search_compiler_options(platform: str) -> dict[str, Any]:
    """XLA's options for a search. On a CPU it gets one thread, as its kernels find idle cores themselves."""
    return _ONE_THREAD if platform == "cpu" else {}


def cpu_barrier(x: Array) -> Array:
    """Keeps a CPU's compiler from moving work across x. Elsewhere that would only prevent fusion."""
    return jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda same: same)


def kernel_attention(
    queries: Float[Array, "batch heads query size"],
    keys: Float[Array, "batch key_value_heads length size"],
    values: Float[Array, "batch key_value_heads length size"],
    bias: Float[Array, "heads query length"] | None,
    segments: tuple[Int[Array, "batch query"], Int[Array, "batch length"]],
    *,
    causal: bool,
) -> Float[Array, "batch heads query size"] | None:
    """Flash attention (Dao et al. 2022) within segments, or None if no kernel here suits these arrays."""
    (_, _, query, size), length = queries.shape, keys.shape[2]
    if current() == "tpu" and bias is None and min(query, length) >= _SPLASH_TILE:
        # Decoding asks for full precision, which the kernel's compiler has only for float32.
        precision = (
            jax.config.values["jax_default_matmul_precision"] if queries.dtype == jnp.float32 else None
        )
        with jax.default_matmul_precision(precision):
            return by_rows_and_heads(partial(_splash, causal=causal), queries, keys, values, *segments)
    suits_cudnn = queries.dtype == jnp.bfloat16 and size % 8 == query % 2 == length % 2 == 0 and size <= 128
    if suits_cudnn and _has_cudnn():
        return by_rows_and_heads(partial(_cudnn, causal=causal), queries, keys, values, *segments, bias)
    return None


def _has_cudnn() -> bool:
    """Whether the GPU is NVIDIA's, and Ampere or later. JAX asks a real GPU as it traces the kernel."""
    device = jax.local_devices()[0]
    if device.platform != "gpu" or "cuda" not in device.client.platform_version.lower():
        return False
    return int(device.compute_capability.partition(".")[0]) >= _CUDNN_LEAST_GENERATION


def _cudnn(
    queries: Float[Array, "batch heads query size"],
    keys: Float[Array, "batch key_value_heads length size"],
    values: Float[Array, "batch key_value_heads length size"],
    query_segments: Int[Array, "batch query"],
    key_segments: Int[Array, "batch length"],
    bias: Float[Array, "heads query length"] | None,
    *,
    causal: bool,
) -> Float[Array, "batch heads query size"]:
    """Calls cuDNN's kernel, and keeps from it two inputs on which its backward pass gives NaN."""
    mask = query_segments[:, None, :, None] == key_segments[:, None, None]
    mask = jnp.tril(mask) if causal else mask
    # A query that sees no key, as padding may, weighs them all evenly, as it does in plain attention.
    blind = ~mask.any(-1, keepdims=True)
    queries, mask = jnp.where(blind, 0, queries), mask | blind
    # On an H100, the missing half of a last tile scores 0, which overflows if a row's own scores are far
    # below that (pytorch/pytorch#196678). So that half is supplied, and masked.
    if keys.shape[2] % _CUDNN_TILE == _CUDNN_TILE // 2:
        keys, values, mask = (_tiled(x, axis, _CUDNN_TILE) for x, axis in ((keys, 2), (values, 2), (mask, 3)))
        bias = None if bias is None else _tiled(bias, 2, _CUDNN_TILE)
    return jax.nn.dot_product_attention(
        queries.swapaxes(1, 2),
        keys.swapaxes(1, 2),
        values.swapaxes(1, 2),
        bias=None if bias is None else bias[None].astype(queries.dtype),
        mask=mask,
        scale=1.0,
        implementation="cudnn",
    ).swapaxes(1, 2)


def _tiled(x: Array, axis: int, tile: int = _SPLASH_TILE, filling: int = 0) -> Array:
    """Pads that axis to whole tiles."""
    padding = [(0, -size % tile * (place == axis)) for place, size in enumerate(x.shape)]
    return jnp.pad(x, padding, constant_values=filling)


def _splash(queries: Array, keys: Array, values: Array, *segments: Array, causal: bool) -> Array:
    """Calls JAX's Pallas kernel for a TPU. Rows are padded to whole tiles, with a segment of their own."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    ids = splash.SegmentIds(*(_tiled(side.astype(jnp.int32), 1, filling=-1) for side in segments))
    shape = (ids.q.shape[1], ids.kv.shape[1])
    q, kv = (math.gcd(length, _SPLASH_BLOCK) for length in shape)
    blocks = splash.BlockSizes(q, kv, block_q_dkv=q, block_kv_dkv=kv, block_q_dq=q, block_kv_dq=kv)
    mask: Any = splash.CausalMask(shape) if causal else splash.FullMask(shape)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * queries.shape[1]), block_sizes=blocks
    )
    return jax.vmap(kernel)(*(_tiled(x, 2) for x in (queries, keys, values)), ids)[:, :, : queries.shape[2]]
