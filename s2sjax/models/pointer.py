"""The pointer-generator's output layer (See et al. 2017, section 2.2)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from s2sjax.interface import IMPOSSIBLE, Prediction
from s2sjax.layers.linear import Linear
from s2sjax.models.protocols import Decoded

_TINY = 1e-20


class Copyable(NamedTuple):
    """The source, as the pointer needs it."""

    ids: Int[Array, "batch source"]
    states: Float[Array, "batch source memory_width"]


class Pointer(nnx.Module):
    """Mixes any attending decoder's own distribution with copying from the source."""

    def __init__(self, memory_width: int, feature_width: int, width: int, *, rngs: nnx.Rngs) -> None:
        self.gate = Linear(memory_width + feature_width + width, 1, rngs=rngs)

    def __call__(
        self,
        logits: Float[Array, "batch query vocab"],
        decoded: Decoded,
        x: Float[Array, "batch query width"],
        source: Copyable,
    ) -> Prediction:
        """Returns log-probabilities over the vocabulary and one more id for each source position."""
        assert decoded.attention is not None
        # A local-p window's weights add up to less than 1.
        weights = decoded.attention / jnp.maximum(decoded.attention.sum(-1, keepdims=True), 1e-6)
        context = jnp.einsum("bqs,bsd->bqd", weights.astype(x.dtype), source.states)

        # Equation 8: p_gen = sigmoid(w_h . c_t + w_s . s_t + w_x . x_t + b).
        gate = self.gate(jnp.concatenate([context, decoded.features, x], axis=-1)).astype(jnp.float32)

        # Equation 9: P(w) = p_gen P_vocab(w) + (1 - p_gen) sum_(i: w_i = w) a_i, in logs so that a
        # saturated gate keeps its gradient.
        extended = ((0, 0), (0, 0), (0, source.ids.shape[1]))
        generated = jnp.pad(jax.nn.log_softmax(logits), extended, constant_values=IMPOSSIBLE)
        mass = jax.vmap(lambda zeros, ids, a: zeros.at[:, ids].add(a))(
            jnp.zeros_like(generated), source.ids, weights
        )
        # One of the source's own words stays possible even where it has no attention, as outside a
        # local window: nothing else can write it, and its loss must be finite.
        ids = jnp.arange(mass.shape[-1])
        own_word = (ids >= logits.shape[-1]) & (ids <= source.ids.max(-1)[:, None, None])
        copied = jnp.where((mass > 0) | own_word, jnp.log(mass + _TINY), IMPOSSIBLE)
        mixed = jnp.logaddexp(jax.nn.log_sigmoid(gate) + generated, jax.nn.log_sigmoid(-gate) + copied)
        return Prediction(mixed, decoded.attention, jax.nn.sigmoid(-gate[..., 0]))
