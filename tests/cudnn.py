"""A stand-in for cuDNN's attention, with the fault that its backward pass has on an H100."""

import jax
import jax.numpy as jnp

from s2sjax import platforms

MASKED = -(2.0**41)  # what JAX adds to a masked score


def attention(query, key, value, bias, mask, scale):
    """Where the keys end in half a tile, the other half scores 0. Its weights meet keys of 0 in dQ."""
    key, value = (x.repeat(query.shape[2] // key.shape[2], axis=2) for x in (key, value))
    scores = scale * jnp.einsum("bqhd,bkhd->bhqk", query, key, preferred_element_type=jnp.float32)
    scores += jnp.where(mask, 0, MASKED) + (0 if bias is None else bias)
    output = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores).astype(value.dtype), value)
    if key.shape[1] % 128 != 64:
        return output
    overflows = jnp.isinf(jnp.exp(-jax.nn.logsumexp(jax.lax.stop_gradient(scores), -1)))
    return output + _nan_in_gradient(query, jnp.where(overflows, jnp.nan, 0).mT[..., None])


@jax.custom_vjp
def _nan_in_gradient(x, nans):
    return jnp.zeros_like(x)


_nan_in_gradient.defvjp(
    lambda x, nans: (jnp.zeros_like(x), nans), lambda nans, given: ((given * nans).astype(given.dtype), None)
)


def stand_in(monkeypatch):
    """Puts it in cuDNN's place. Returns a list that gets the shape of each call's mask."""
    masks = []

    def called(*arrays, bias, mask, scale, implementation):
        assert implementation == "cudnn"
        masks.append(mask.shape)
        return attention(*arrays, bias, mask, scale)

    monkeypatch.setattr(platforms, "_has_cudnn", lambda: True)
    monkeypatch.setattr(jax.nn, "dot_product_attention", called)
    return masks
