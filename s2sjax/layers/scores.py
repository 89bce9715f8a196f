"""Attention scores: interchangeable ways to say how well a query matches each key.

`keys` does the work on the source that is the same for every query. Calling a score gives the
energies; `extra` is added where that score can take it, and carries coverage.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from s2sjax.layers.linear import Linear

Queries = Float[Array, "batch query query_width"]
Keys = Float[Array, "batch source key_width"]
Energies = Float[Array, "batch query source"]
Extra = Float[Array, "batch query source extra_width"]


class Sizes(NamedTuple):
    query: int
    key: int
    longest_source: int


class Score(nnx.Module):
    extra_width = 1

    def __init__(self, sizes: Sizes, *, rngs: nnx.Rngs) -> None:
        pass

    def keys(self, states: Keys) -> Keys:
        return states

    def match(self, queries: Queries, keys: Keys) -> Energies:
        return jnp.einsum("bqd,bsd->bqs", queries, keys)

    def __call__(self, queries: Queries, keys: Keys, extra: Extra | None = None) -> Energies:
        energies = self.match(queries, keys)
        return energies if extra is None else energies + extra[..., 0]


class Dot(Score):
    """q . k (Luong et al. 2015)."""


class ScaledDot(Score):
    """q . k / sqrt(d) (Vaswani et al. 2017)."""

    def keys(self, states: Keys) -> Keys:
        return states * states.shape[-1] ** -0.5


class General(Score):
    """q . W k (Luong et al. 2015)."""

    def __init__(self, sizes: Sizes, *, rngs: nnx.Rngs) -> None:
        self.key = Linear(sizes.key, sizes.query, bias=False, rngs=rngs)

    def keys(self, states: Keys) -> Keys:
        return self.key(states)


class Cosine(Score):
    """beta cos(q, k) (Graves et al. 2014). Without the learned beta, attention could not be sharp."""

    def __init__(self, sizes: Sizes, *, rngs: nnx.Rngs) -> None:
        self.sharpness = nnx.Param(jnp.asarray(sizes.query**0.5, jnp.float32))

    def keys(self, states: Keys) -> Keys:
        return self.sharpness[...] * _unit(states)

    def match(self, queries: Queries, keys: Keys) -> Energies:
        return super().match(_unit(queries), keys)


class Additive(Score):
    """v . tanh(W q + U k + b) (Bahdanau et al. 2015, appendix A.1.2); Luong's "concat"."""

    def __init__(self, sizes: Sizes, *, rngs: nnx.Rngs) -> None:
        self.extra_width = sizes.query
        self.query = Linear(sizes.query, sizes.query, bias=False, rngs=rngs)
        self.key = Linear(sizes.key, sizes.query, rngs=rngs)
        self.v = nnx.Param(nnx.initializers.normal(sizes.query**-0.5)(rngs.params(), (sizes.query,)))

    def keys(self, states: Keys) -> Keys:
        return self.key(states)

    def __call__(self, queries: Queries, keys: Keys, extra: Extra | None = None) -> Energies:
        return _additive_energies(self.query(queries), keys, self.v[...], extra)


class Location(Score):
    """W q, an energy for each source position whatever stands there (Luong et al. 2015, equation 8)."""

    def __init__(self, sizes: Sizes, *, rngs: nnx.Rngs) -> None:
        self.places = Linear(sizes.query, sizes.longest_source, bias=False, rngs=rngs)

    def match(self, queries: Queries, keys: Keys) -> Energies:
        energies, length = self.places(queries), keys.shape[1]
        # A batch may be padded past the longest source that the model accepts.
        return jnp.pad(energies, ((0, 0), (0, 0), (0, max(0, length - energies.shape[-1]))))[..., :length]


@partial(jax.checkpoint, prevent_cse=False)
def _additive_energies(
    queries: Queries, keys: Keys, v: Float[Array, " width"], extra: Extra | None
) -> Energies:
    """Computes v . tanh(q + k). Recomputing the tanh backwards is quicker than storing it at every step."""
    joined = queries[:, :, None] + keys[:, None]
    return (jnp.tanh(joined if extra is None else joined + extra) * v).sum(-1)


def _unit(x: Float[Array, "... width"]) -> Float[Array, "... width"]:
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


SCORES: dict[str, type[Score]] = {
    "dot": Dot,
    "scaled-dot": ScaledDot,
    "general": General,
    "cosine": Cosine,
    "additive": Additive,
    "location": Location,
}
