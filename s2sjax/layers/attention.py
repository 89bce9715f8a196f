"""Single-head attention as query, key and value, with any score and any window.

A score says how well a query matches each key. A window says which source positions it may look at
(Luong et al. 2015, sections 3.1 and 3.2).
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import IMPOSSIBLE
from s2sjax.layers.linear import Linear

Mask = Bool[Array, "batch source"]
AttentionWeights = Float[Array, "batch query source"]
Step = Int[Array, " batch"]
Queries = Float[Array, "batch query query_width"]
Keys = Float[Array, "batch source key_width"]
Energies = Float[Array, "batch query source"]
Extra = Float[Array, "batch query source extra_width"]


class Sizes(NamedTuple):
    query: int
    key: int
    longest_source: int
    radius: int  # of a local window


class Score(nnx.Module):
    """The base of scores. `keys` does the work on the source that is the same for every query.

    Calling a score gives the energies. `extra` is added where that score can take it, and carries coverage.
    """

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


class Global(nnx.Module):
    """All source positions."""

    def __init__(self, sizes: Sizes, *, rngs: nnx.Rngs) -> None:
        self.radius = sizes.radius

    def __call__(self, energies: Energies, mask: Mask, queries: Queries, step: Step) -> AttentionWeights:
        return _softmax(energies, mask[:, None])


class Monotonic(Global):
    """local-m: those within `radius` of p_t = t. The window stops at the source's last token."""

    def __call__(self, energies: Energies, mask: Mask, queries: Queries, step: Step) -> AttentionWeights:
        centre = jnp.minimum(step, mask.sum(-1) - 1)[:, None, None]
        return _softmax(energies, mask[:, None] & (abs(jnp.arange(mask.shape[1]) - centre) <= self.radius))


class Predictive(Global):
    """local-p: those within `radius` of a predicted p_t, weighted by a Gaussian (equations 9 and 10)."""

    def __init__(self, sizes: Sizes, *, rngs: nnx.Rngs) -> None:
        self.radius = sizes.radius
        self.w_p = Linear(sizes.query, sizes.query, bias=False, rngs=rngs)
        self.v_p = Linear(sizes.query, 1, bias=False, rngs=rngs)

    def __call__(self, energies: Energies, mask: Mask, queries: Queries, step: Step) -> AttentionWeights:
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
    def __init__(self, score: str, window: str, sizes: Sizes, *, coverage: bool, rngs: nnx.Rngs) -> None:
        self.score = SCORES[score](sizes, rngs=rngs)
        self.window = WINDOWS[window](sizes, rngs=rngs)
        # w_c of See et al. 2017, equation 11. At zero it changes nothing, so it can join in late.
        self.coverage_weight = nnx.Param(jnp.zeros(self.score.extra_width)) if coverage else None

    def prepare(self, states: Keys, mask: Mask) -> Attended:
        return Attended(self.score.keys(states), states, mask)

    def __call__(
        self, queries: Queries, source: Attended, step: Step, coverage: AttentionWeights | None
    ) -> tuple[Float[Array, "batch query value_width"], AttentionWeights]:
        """Returns the context c = sum_j a_j v_j, and the weights a."""
        extra = None
        if self.coverage_weight is not None and coverage is not None:
            extra = coverage[..., None].astype(queries.dtype) * self.coverage_weight[...]
        weights = self.window(self.score(queries, source.keys, extra), source.mask, queries, step)
        return jnp.einsum("bqs,bsd->bqd", weights.astype(source.values.dtype), source.values), weights
