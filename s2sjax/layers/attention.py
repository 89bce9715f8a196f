"""Single-head attention as query, key and value, with any score and any window.

A window says which source positions it may look at (Luong et al. 2015, sections 3.1 and 3.2).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import IMPOSSIBLE
from s2sjax.layers.linear import Linear
from s2sjax.layers.scores import Energies, Keys, Queries, Score

Mask = Bool[Array, "batch source"]
AttentionWeights = Float[Array, "batch query source"]


class Global(nnx.Module):
    """All source positions."""

    def __init__(self, query_width: int, radius: int, *, rngs: nnx.Rngs) -> None:
        self.radius = radius

    def __call__(
        self, energies: Energies, mask: Mask, queries: Queries, step: Int[Array, ""]
    ) -> AttentionWeights:
        return _softmax(energies, mask[:, None])


class Monotonic(Global):
    """local-m: those within `radius` of p_t = t. The window stops at the source's last token."""

    def __call__(
        self, energies: Energies, mask: Mask, queries: Queries, step: Int[Array, ""]
    ) -> AttentionWeights:
        centre = jnp.minimum(step, mask.sum(-1) - 1)[:, None, None]
        return _softmax(energies, mask[:, None] & (abs(jnp.arange(mask.shape[1]) - centre) <= self.radius))


class Predictive(Global):
    """local-p: those within `radius` of a predicted p_t, weighted by a Gaussian (equations 9 and 10)."""

    def __init__(self, query_width: int, radius: int, *, rngs: nnx.Rngs) -> None:
        self.radius = radius
        self.w_p = Linear(query_width, query_width, bias=False, rngs=rngs)
        self.v_p = Linear(query_width, 1, bias=False, rngs=rngs)

    def __call__(
        self, energies: Energies, mask: Mask, queries: Queries, step: Int[Array, ""]
    ) -> AttentionWeights:
        share = jax.nn.sigmoid(self.v_p(jnp.tanh(self.w_p(queries))).astype(jnp.float32))
        offsets = jnp.arange(mask.shape[1]) - mask.sum(-1)[:, None, None] * share
        weights = _softmax(energies, mask[:, None] & (abs(offsets) <= self.radius))
        return weights * jnp.exp(-jnp.square(offsets) / (2 * (self.radius / 2) ** 2))


def _softmax(energies: Energies, visible: Bool[Array, "batch #query source"]) -> AttentionWeights:
    return jax.nn.softmax(jnp.where(visible, energies.astype(jnp.float32), IMPOSSIBLE))


WINDOWS: dict[str, type[Global]] = {"global": Global, "monotonic": Monotonic, "predictive": Predictive}


class Attended(NamedTuple):
    """The source, ready to be attended to."""

    keys: Keys
    values: Float[Array, "batch source value_width"]
    mask: Mask


class Attention(nnx.Module):
    def __init__(self, score: Score, window: Global, *, coverage: bool = False) -> None:
        self.score, self.window = score, window
        # w_c of See et al. 2017, equation 11. At zero it changes nothing, so it can join in late.
        self.coverage_weight = nnx.Param(jnp.zeros(score.extra_width)) if coverage else None

    def prepare(self, states: Keys, mask: Mask) -> Attended:
        return Attended(self.score.keys(states), states, mask)

    def __call__(
        self,
        queries: Queries,
        source: Attended,
        step: Int[Array, ""],
        coverage: AttentionWeights | None = None,
    ) -> tuple[Float[Array, "batch query value_width"], AttentionWeights]:
        """Returns the context c = sum_j a_j v_j, and the weights a."""
        extra = None
        if self.coverage_weight is not None and coverage is not None:
            extra = coverage[..., None].astype(queries.dtype) * self.coverage_weight[...]
        weights = self.window(self.score(queries, source.keys, extra), source.mask, queries, step)
        return jnp.einsum("bqs,bsd->bqd", weights.astype(source.values.dtype), source.values), weights
