"""The parts that the Transformer's encoder and decoder share."""

import itertools
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from s2sjax.layers.linear import Embedding, Linear
from s2sjax.layers.norm import Norm
from s2sjax.layers.positions import RelativeBias, fairseq_sinusoids, sinusoids
from s2sjax.models.config import ModelConfig, TransformerConfig
from s2sjax.noise import Noise

Stream = Float[Array, "batch length width"]

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu-tanh": partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
}
_SINUSOIDS = {"sinusoidal": sinusoids, "fairseq": fairseq_sinusoids}


def build_norm(config: TransformerConfig, width: int) -> Norm:
    return Norm(
        width, centre=not config.rms_norm, epsilon=config.norm_epsilon, zero_centred=config.zero_centred_norm
    )


def build_bias(config: TransformerConfig, *, causal: bool, rngs: nnx.Rngs) -> RelativeBias | None:
    if config.positions != "relative":
        return None
    return RelativeBias(
        config.heads, config.relative_buckets, config.relative_reach, causal=causal, rngs=rngs
    )


class Residual(nnx.Module):
    """Wraps a sub-layer f. Post-norm is Norm(x + dropout(f(x))); pre-norm is x + dropout(f(Norm(x))).

    A sandwich is x + dropout(Norm(f(Norm(x)))), with two norms (Ding et al. 2021).
    """

    def __init__(self, config: TransformerConfig, model: ModelConfig) -> None:
        self.norm = build_norm(config, model.width)
        self.output_norm = build_norm(config, model.width) if config.norm == "sandwich" else None
        self.pre_norm, self.dropout = config.norm != "post", model.dropout

    def enter(self, x: Stream) -> Stream:
        return self.norm(x) if self.pre_norm else x

    def leave(self, x: Stream, update: Stream, noise: Noise) -> Stream:
        x += noise.dropout(update if self.output_norm is None else self.output_norm(update), self.dropout)
        return x if self.pre_norm else self.norm(x)


class FeedForward(nnx.Module):
    """Equation 2, W2 relu(W1 x + b1) + b2, in its residual; or the gated form of Shazeer 2020."""

    def __init__(self, config: TransformerConfig, model: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.activation, self.dropout = config.activation, config.activation_dropout
        self.residual = Residual(config, model)
        width, inner = model.width, config.feedforward
        self.up = Linear(width, inner, bias=config.bias, rngs=rngs)
        self.gate = Linear(width, inner, bias=config.bias, rngs=rngs) if config.gated else None
        self.down = Linear(inner, width, bias=config.bias, rngs=rngs)

    def __call__(self, x: Stream, noise: Noise) -> Stream:
        inner, outer = noise.split(2)
        y = self.residual.enter(x)
        hidden = _ACTIVATIONS[self.activation](self.up(y))
        if self.gate is not None:
            hidden *= self.gate(y)
        return self.residual.leave(x, self.down(inner.dropout(hidden, self.dropout)), outer)


class Positions(nnx.Module):
    """Tells a stack where its tokens are: through its input, or through a bias and windows on self-attention.

    Rotary positions are the work of attention itself.
    """

    def __init__(self, config: TransformerConfig, width: int, *, causal: bool, rngs: nnx.Rngs) -> None:
        self.kind = config.positions
        places = config.length_limit if self.kind == "learned" else None
        self.learned = Embedding(places, width, rngs=rngs) if places else None
        self.relative = None if config.relative_per_layer else build_bias(config, causal=causal, rngs=rngs)
        self.windows = config.windows
        self.norm = build_norm(config, width) if config.embedding_norm else None

    def add(self, x: Stream, positions: Int[Array, "..."], length: int) -> Stream:
        """Adds the position embeddings, if there are any. `length` is an upper bound on the positions."""
        if self.learned is not None:
            x += self.learned(positions)
        elif self.kind in _SINUSOIDS:
            x += _SINUSOIDS[self.kind](length, x.shape[-1])[positions].astype(x.dtype)
        return x if self.norm is None else self.norm(x)

    def bias(self, length: int) -> Float[Array, "heads length length"] | None:
        return None if self.relative is None else self.relative.within(length)

    def windows_in(self, length: int, layers: int) -> list[Int[Array, ""] | None]:
        """Each layer's window in a row of this length. All are None where none would hide a token."""
        repeated = itertools.islice(itertools.cycle(self.windows), layers)
        windows = [length if window is None else min(window, length) for window in repeated]
        return [None if min(windows) >= length - 1 else jnp.int32(window) for window in windows]
