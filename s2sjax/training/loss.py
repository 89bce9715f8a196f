"""The training objective, as sums over target tokens. The step divides by the global token count."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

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


def factored_cross_entropy(
    features: Float[Array, "batch target width"],
    table: Float[Array, "vocab width"],
    targets: Int[Array, "batch target"],
    smoothing: float,
) -> PerToken:
    """`cross_entropy` of features . table. Of its three terms only the normaliser needs all the logits."""
    rounded = features.astype(table.dtype).astype(jnp.float32)
    labels = (1 - smoothing) * table[targets].astype(jnp.float32) + smoothing * table.mean(0, jnp.float32)
    log_total = _log_total(features.reshape(-1, features.shape[-1]), table).reshape(targets.shape)
    return log_total - (rounded * labels).sum(-1)


@jax.custom_vjp
def _log_total(x: Float[Array, "rows width"], table: Float[Array, "vocab width"]) -> Float[Array, " rows"]:
    """logsumexp(x . table). The backward pass multiplies by the forward pass's own exponentials, and
    scales the small side of each product, so it makes no table the size of the logits."""
    return _log_total_forward(x, table)[0]


def _log_total_forward(x: Array, table: Array) -> tuple[Array, tuple[Array, ...]]:
    logits = jnp.einsum("ri,oi->ro", x.astype(table.dtype), table, preferred_element_type=jnp.float32)
    top = logits.max(-1)
    exponentials = jnp.exp(logits - top[:, None])
    total = exponentials.sum(-1)
    return top + jnp.log(total), (x, table, exponentials.astype(table.dtype), total)


def _log_total_backward(saved: tuple[Array, ...], scale: Array) -> tuple[Array, Array]:
    x, table, exponentials, total = saved
    share = (scale / total)[:, None]
    # The barrier keeps the transpose on the small matrix. XLA would move it to the large one.
    scaled = jax.lax.optimization_barrier((x * share).T.astype(table.dtype))
    return share * jnp.matmul(exponentials, table, preferred_element_type=x.dtype), (scaled @ exponentials).T


_log_total.defvjp(_log_total_forward, _log_total_backward)


def coverage_loss(attention: Float[Array, "batch target source"]) -> PerToken:
    """See et al. 2017, equation 12: sum_i min(a_ti, c_ti), where c_t is the sum of earlier attention."""
    return jnp.minimum(attention, attention.cumsum(1) - attention).sum(-1)
