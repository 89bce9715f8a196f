"""What a program does differently on a CPU, a GPU and a TPU. `machine` has the settings of a process."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from s2sjax.parallel.axes import by_rows_and_heads

_SPLASH_TILE, _SPLASH_BLOCK = 128, 512
_ONE_THREAD = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_enable_concurrency_optimized_scheduler": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


def current() -> str:
    """The one that is being traced for. Under `plan`, a mesh stands for chips that are not there."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.platform if device else jax.default_backend()


def aligned(size: int, platform: str) -> int:
    """With its padding: cuDNN refuses odd lengths, and tensor cores and a TPU's tiles work by eights."""
    return size if platform == "cpu" else size + -size % 8


def search_compiler_options(platform: str) -> dict[str, Any]:
    """On a CPU, a search stays on one thread: its kernels find the idle cores for themselves."""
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
        return by_rows_and_heads(lambda *own: _splash(*own, causal=causal), queries, keys, values, *segments)
    suits_cudnn = queries.dtype == jnp.bfloat16 and size % 8 == query % 2 == length % 2 == 0 and size <= 128
    if suits_cudnn and jax.default_backend() == "gpu":  # JAX asks the GPU itself as it traces this
        mask = segments[0][:, None, :, None] == segments[1][:, None, None]
        return jax.nn.dot_product_attention(
            queries.swapaxes(1, 2),
            keys.swapaxes(1, 2),
            values.swapaxes(1, 2),
            bias=None if bias is None else bias[None].astype(queries.dtype),
            mask=jnp.tril(mask) if causal else mask,
            scale=1.0,
            implementation="cudnn",
        ).swapaxes(1, 2)
    return None


def _splash(queries: Array, keys: Array, values: Array, *segments: Array, causal: bool) -> Array:
    """JAX's Pallas kernel for a TPU. Rows are filled up to whole tiles, with a segment of their own."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    def tiled(x: Array, axis: int, filling: int = 0) -> Array:
        padding = [(0, -size % _SPLASH_TILE * (place == axis)) for place, size in enumerate(x.shape)]
        return jnp.pad(x, padding, constant_values=filling)

    ids = splash.SegmentIds(*(tiled(side.astype(jnp.int32), 1, -1) for side in segments))
    shape = (ids.q.shape[1], ids.kv.shape[1])
    q, kv = (math.gcd(length, _SPLASH_BLOCK) for length in shape)
    blocks = splash.BlockSizes(q, kv, block_q_dkv=q, block_kv_dkv=kv, block_q_dq=q, block_kv_dq=kv)
    mask: Any = splash.CausalMask(shape) if causal else splash.FullMask(shape)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * queries.shape[1]), block_sizes=blocks
    )
    return jax.vmap(kernel)(tiled(queries, 2), tiled(keys, 2), tiled(values, 2), ids)[
        :, :, : queries.shape[2]
    ]
