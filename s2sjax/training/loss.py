"""Cross-entropy with label smoothing, computed in little memory."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from s2sjax import platforms
from s2sjax.interface import Tokens
from s2sjax.parallel.axes import batch_shards

_MOST_LOGITS = 2**27  # at once on a device: half a gibibyte

Logits = Float[Array, "batch target vocab"]
PerToken = Float[Array, "batch target"]


@partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def cross_entropy(
    logits: Logits, targets: Int[Array, "batch target"], smoothing: float, vocab_size: int
) -> PerToken:
    """(1 - e) (-log p_y) + (e / V) sum_v (-log p_v), label smoothing by Szegedy et al. 2016.

    The sum leaves out a copying model's ids beyond V. The gradient, p minus the smoothed labels, is
    written out because autodiff would build and add two more tables the size of the logits.
    """
    return _forward(logits, targets, smoothing, vocab_size)[0]


def _forward(
    logits: Logits, targets: Array, smoothing: float, vocab_size: int
) -> tuple[PerToken, tuple[Array, ...]]:
    log_total = jax.nn.logsumexp(logits, axis=-1)
    right = jnp.take_along_axis(logits, targets[..., None], axis=-1)[..., 0]
    loss = log_total - (1 - smoothing) * right
    if smoothing:
        loss -= smoothing * logits[..., :vocab_size].mean(-1)
    return loss, (logits, targets, log_total)


def _backward(
    smoothing: float, vocab_size: int, saved: tuple[Array, ...], scale: PerToken
) -> tuple[Logits, None]:
    logits, targets, log_total = saved
    vocab = jnp.arange(logits.shape[-1])
    labels = (1 - smoothing) * (vocab == targets[..., None]) + smoothing / vocab_size * (vocab < vocab_size)
    return (jnp.exp(logits - log_total[..., None]) - labels) * scale[..., None], None


cross_entropy.defvjp(_forward, _backward)


def summed_cross_entropy(
    features: Float[Array, "batch target width"],
    table: Float[Array, "vocab width"],
    targets: Tokens,
    smoothing: float,
    most_logits: int = _MOST_LOGITS,
    z_loss: float = 0.0,
) -> Float[Array, ""]:
    """The sum of `cross_entropy` for the logits features . table, which are made a chunk at a time.

    It adds z_loss (log Z)^2 for each token, which keeps the logits near 0 (Chowdhery et al. 2022, section 5).
    """
    vocab = len(table)
    loss = partial(_factored_loss, smoothing, z_loss, table.dtype, vocab)
    # Widened here, so that all of the table's gradient is summed in float32 and rounded once.
    table = jnp.pad(
        table.astype(jnp.float32), ((0, platforms.aligned(vocab, platforms.current()) - vocab), (0, 0))
    )
    shards = math.gcd(batch_shards(), len(features))
    tokens = targets.ids.size // shards
    chunks = math.ceil(tokens * len(table) / most_logits)
    parts = (features, targets.ids, targets.mask)
    if chunks == 1:
        return loss(table, *(part.reshape(-1, *part.shape[2:]) for part in parts))

    def in_chunks(part: Array) -> Array:
        flat = part.reshape(shards, tokens, *part.shape[2:])
        flat = jnp.pad(flat, [(0, 0), (0, -tokens % chunks), *[(0, 0)] * (flat.ndim - 2)])
        return flat.reshape(shards, chunks, -1, *part.shape[2:])

    # Each shard keeps a sum of its own, so that the devices add them up once and not for each chunk.
    return jax.vmap(partial(_sum_over_chunks, loss, table))(*map(in_chunks, parts)).sum()


def _factored_loss(
    smoothing: float,
    z_loss: float,
    dtype: Any,
    vocab: int,
    table: Array,
    features: Array,
    targets: Array,
    mask: Array,
) -> Float[Array, ""]:
    """Sums `cross_entropy` over rows of features. Only its normaliser needs all the logits.

    The table's rows from `vocab` on are zeros, which only align it.
    """
    labels = (1 - smoothing) * table[targets] + smoothing / vocab * table.sum(0)
    log_total = _log_total(dtype, vocab, features, table)
    losses = log_total - (features.astype(dtype) * labels).sum(-1)
    if z_loss:
        losses += z_loss * log_total**2
    return jnp.where(mask, losses, 0).sum()


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sum_over_chunks(loss: Callable[..., Array], table: Array, *chunks: Array) -> Float[Array, ""]:
    """Sums `loss` over the chunks, and takes its gradient in the same pass (Hsu et al. 2024).

    A sum's gradient is known but for a factor, so the logits need be neither kept nor made again.
    """
    return _sum_over_chunks_forward(loss, table, *chunks)[0]


def _sum_over_chunks_forward(loss: Callable[..., Array], table: Array, *chunks: Array) -> tuple[Array, Any]:
    def add(sums: tuple[Array, Array], chunk: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        value, (of_table, of_features) = jax.value_and_grad(loss, (0, 1))(table, *chunk)
        return (sums[0] + value, sums[1] + of_table), of_features

    (total, of_table), of_features = jax.lax.scan(add, (jnp.float32(0), jnp.zeros_like(table)), chunks)
    return total, (of_table, of_features)


_sum_over_chunks.defvjp(
    _sum_over_chunks_forward, lambda _, grads, scale: (scale * grads[0], scale * grads[1], None, None)
)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _log_total(
    dtype: Any, vocab: int, x: Float[Array, "rows width"], table: Float[Array, "vocab width"]
) -> Float[Array, " rows"]:
    """logsumexp(x . table), multiplied in `dtype`. The backward pass multiplies by the forward pass's own
    exponentials, and scales the small side of each product, so it makes no table the size of the logits."""
    return _log_total_forward(dtype, vocab, x, table)[0]


def _log_total_forward(dtype: Any, vocab: int, x: Array, table: Array) -> tuple[Array, tuple[Array, ...]]:
    table = table.astype(dtype)
    logits = jnp.einsum("ri,oi->ro", x.astype(dtype), table, preferred_element_type=jnp.float32)
    if vocab < len(table):
        logits = jnp.where(jnp.arange(len(table)) < vocab, logits, -jnp.inf)
    top = logits.max(-1)
    exponentials = jnp.exp(logits - top[:, None])
    total = exponentials.sum(-1)
    return top + jnp.log(total), (x, table, exponentials.astype(dtype), total)


def _log_total_backward(
    dtype: Any, vocab: int, saved: tuple[Array, ...], scale: Array
) -> tuple[Array, Array]:
    x, table, exponentials, total = saved
    share, product = (scale / total)[:, None], partial(jnp.matmul, preferred_element_type=jnp.float32)
    # The barrier keeps the transpose on the small matrix. A CPU's compiler would move it to the large one.
    scaled = platforms.cpu_barrier((x * share).T.astype(dtype))
    return share * product(exponentials, table), product(scaled, exponentials).T


_log_total.defvjp(_log_total_forward, _log_total_backward)
