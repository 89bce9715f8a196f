"""The Transformer's encoder and decoder stacks (Vaswani et al. 2017, section 3.1)."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import IMPOSSIBLE, Tokens, put_rows, take_beams, take_rows
from s2sjax.layers.attention import AttentionWeights
from s2sjax.layers.multihead import KeysValues, MultiHeadAttention, Segments, Steps
from s2sjax.models.config import ModelConfig, TransformerConfig
from s2sjax.models.protocols import Decoded, Encoded
from s2sjax.models.transformer.sublayers import (
    FeedForward,
    Positions,
    Residual,
    Stream,
    build_bias,
    build_norm,
)
from s2sjax.models.weights import named_weights, with_weights
from s2sjax.noise import NO_NOISE, Noise
from s2sjax.parallel.axes import divides_weights, gathered

Bias = Float[Array, "heads #query length"] | None  # of relative positions
Window = Int[Array, ""] | None  # how many tokens away a layer's self-attention sees
Ancestry = Bool[Array, "batch beam slots"]  # the slots of the caches that hold each beam's history
Rows = Int[Array, " rows"]
Carry = TypeVar("Carry")
Part = TypeVar("Part")


class Stack(nnx.Module):
    """A stack of identical layers. `remat` and `scan` change its results only by rounding."""

    remat = False  # keep only each layer's input, and compute the rest again in the backward pass
    scan = False  # compile one layer and loop over it

    def through(self, apply: Callable[[Carry, Any], Carry], carry: Carry, layers: Sequence[Any]) -> Carry:
        """Applies the layers in turn. Each is a pytree with all that `apply` needs for it."""

        def apply_one(carry: Carry, layer: Any) -> Carry:
            return apply(carry, self.in_use(layer))

        if self.remat:
            apply_one = jax.checkpoint(apply_one, prevent_cse=not self.scan)
        elif self.scan and divides_weights():
            apply_one = jax.checkpoint(apply_one, prevent_cse=False, policy=_all_but_gathered_weights)
        if self.scan:
            # Stacked here and not in the model, so that a checkpoint is the same either way.
            stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *layers)
            return jax.lax.scan(lambda carry, layer: (apply_one(carry, layer), None), carry, stacked)[0]
        for layer in layers:
            carry = apply_one(carry, layer)
        return carry

    def in_use(self, part: Part) -> Part:
        """Gathers a scanned layer's weights, which stay sharded over the mesh until its turn."""
        if not self.scan:
            return part
        return with_weights(part, {name: gathered(name, w) for name, w in named_weights(part).items()})


def _all_but_gathered_weights(primitive: Any, *_: Any, **__: Any) -> bool:
    """A checkpoint policy that keeps all but gathered weights, which the backward pass gathers again."""
    return primitive.name != "sharding_constraint"


def _build_attention(
    config: TransformerConfig, model: ModelConfig, rngs: nnx.Rngs, *, cross: bool = False
) -> MultiHeadAttention:
    key_size = config.key_size or model.width // config.heads
    return MultiHeadAttention(
        model.width,
        model.memory_width if cross else model.width,
        heads=config.heads,
        key_size=key_size,
        value_size=config.value_size or key_size,
        bias=config.bias,
        scale=config.score_scale(key_size),
        cap=config.attention_cap,
        dropout=config.attention_dropout,
        key_value_heads=config.key_value_heads,
        rotary_base=config.rotary_base if config.positions == "rotary" and not cross else None,
        qk_norm=config.qk_norm,
        rngs=rngs,
    )


class EncoderLayer(nnx.Module):
    def __init__(self, config: TransformerConfig, model: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.self_attention = _build_attention(config, model, rngs)
        self.self_residual = Residual(config, model)
        self.feedforward = FeedForward(config, model, rngs=rngs)
        self.relative = build_bias(config, causal=False, rngs=rngs) if config.relative_per_layer else None

    @jax.jit  # so that a stack of identical layers is traced once
    def __call__(self, x: Stream, visible: Segments, bias: Bias, noise: Noise) -> Stream:
        bias = bias if self.relative is None else self.relative.within(x.shape[1])
        y = self.self_residual.enter(x)
        y, _ = self.self_attention(y, self.self_attention.project(y), visible, bias, noise.fork(0))
        return self.feedforward(self.self_residual.leave(x, y, noise.fork(1)), noise.fork(2))


class TransformerEncoder(Stack):
    def __init__(self, config: TransformerConfig, model: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.output_width, self.dropout = model.width, model.dropout
        self.positions = Positions(config, model.width, causal=False, rngs=rngs)
        self.layers = nnx.List([EncoderLayer(config, model, rngs=rngs) for _ in range(config.layers)])
        self.final_norm = build_norm(config, model.width) if config.norm != "post" else None

    def __call__(self, x: Stream, source: Tokens, noise: Noise) -> Encoded:
        batch, length = source.ids.shape
        first, *noises = noise.split(1 + len(self.layers))
        x = first.dropout(self.positions.add(x, source.positions, length), self.dropout)
        bias, windows = self.positions.bias(length), self.positions.windows_in(length, len(self.layers))

        def apply(x: Stream, parts: tuple[EncoderLayer, Window, Noise]) -> Stream:
            layer, window, layer_noise = parts
            return layer(x, Segments(source.segments, source.segments, window=window), bias, layer_noise)

        x = self.through(apply, x, list(zip(self.layers, windows, noises, strict=True)))
        if self.final_norm is not None:
            x = self.final_norm(x)
        return Encoded(x, x[jnp.arange(batch), source.mask.sum(-1) - 1], source)


class TransformerMemory(NamedTuple):
    layers: tuple[KeysValues, ...]
    segments: Int[Array, "batch source"]


class TransformerState(NamedTuple):
    caches: tuple[KeysValues, ...]
    turn: Int[Array, " batch"]  # the place in the ring that the next step writes, the same in every row
    steps: Steps
    ancestry: Ancestry
    coverage: Float[Array, "batch beam source"] | None


class DecoderLayer(nnx.Module):
    """One layer of the decoder. Its methods are jitted, so that a stack of them is traced once."""

    def __init__(self, config: TransformerConfig, model: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.self_attention = _build_attention(config, model, rngs)
        self.self_residual = Residual(config, model)
        self.cross_attention = _build_attention(config, model, rngs, cross=True)
        self.cross_residual = Residual(config, model)
        self.feedforward = FeedForward(config, model, rngs=rngs)
        self.relative = build_bias(config, causal=True, rngs=rngs) if config.relative_per_layer else None

    @jax.jit
    def read_target(self, x: Stream, visible: Segments, bias: Bias, noise: Noise) -> Stream:
        bias = bias if self.relative is None else self.relative.within(x.shape[1])
        y = self.self_residual.enter(x)
        y, _ = self.self_attention(y, self.self_attention.project(y), visible, bias, noise.fork(0))
        return self.self_residual.leave(x, y, noise.fork(1))

    @jax.jit
    def read_cache(
        self, x: Stream, cache: KeysValues, steps: Steps, slot: Int[Array, ""], ancestry: Ancestry, bias: Bias
    ) -> tuple[Stream, KeysValues]:
        y, cache = self.self_attention.step(self.self_residual.enter(x), cache, steps, slot, ancestry, bias)
        return self.self_residual.leave(x, y, NO_NOISE), cache

    @jax.jit
    def read_source(
        self, x: Stream, source: KeysValues, visible: Segments, noise: Noise
    ) -> tuple[Stream, AttentionWeights]:
        """Cross-attention, then the feed-forward layer. The weights are the mean over heads."""
        y, weights = self.cross_attention(self.cross_residual.enter(x), source, visible, None, noise.fork(2))
        x = self.cross_residual.leave(x, y, noise.fork(3))
        return self.feedforward(x, noise.fork(4)), weights.mean(1)


class TransformerDecoder(Stack):
    """The decoder's stack. The attention that it exposes, and a pointer copies by, is its last layer's."""

    def __init__(self, config: TransformerConfig, model: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.output_width, self.dropout = model.width, model.dropout
        self.positions = Positions(config, model.width, causal=True, rngs=rngs)
        self.layers = nnx.List([DecoderLayer(config, model, rngs=rngs) for _ in range(config.layers)])
        self.final_norm = build_norm(config, model.width) if config.norm != "post" else None
        self.coverage_weight = nnx.Param(jnp.zeros(1)) if model.coverage else None

    def prepare(self, encoded: Encoded) -> TransformerMemory:
        layers = tuple(self.in_use(layer.cross_attention).project(encoded.states) for layer in self.layers)
        return TransformerMemory(layers, encoded.source.segments)

    def __call__(self, memory: TransformerMemory, x: Stream, inputs: Tokens, noise: Noise) -> Decoded:
        length = x.shape[1]
        first, *noises = noise.split(1 + len(self.layers))
        x = first.dropout(self.positions.add(x, inputs.positions, length), self.dropout)
        own_source = Segments(inputs.segments, memory.segments)
        bias, windows = self.positions.bias(length), self.positions.windows_in(length, len(self.layers))

        def apply(
            below: tuple[Stream, AttentionWeights], parts: tuple[DecoderLayer, KeysValues, Window, Noise]
        ) -> tuple[Stream, AttentionWeights]:
            layer, source, window, layer_noise = parts
            earlier = Segments(inputs.segments, inputs.segments, causal=True, window=window)
            x = layer.read_target(below[0], earlier, bias, layer_noise)
            return layer.read_source(x, source, own_source, layer_noise)

        layers = list(zip(self.layers, memory.layers, windows, noises, strict=True))
        no_weights = jnp.zeros((*inputs.ids.shape, memory.segments.shape[1]))
        x, weights = self.through(apply, (x, no_weights), layers)
        if self.coverage_weight is not None:
            _, by_step = jax.lax.scan(self._cover, jnp.zeros_like(weights[:, 0]), weights.swapaxes(0, 1))
            weights = by_step.swapaxes(0, 1)
        return self._finish(x, weights)

    def init_state(self, memory: TransformerMemory, beams: int, max_length: int) -> TransformerState:
        batch, source = memory.segments.shape
        slots, dtype = max_length * beams, memory.layers[0].keys.dtype
        caches = tuple(layer.self_attention.empty_cache(batch, slots, dtype) for layer in self.layers)
        coverage = None if self.coverage_weight is None else jnp.zeros((batch, beams, source))
        zeros = jnp.zeros(batch, jnp.int32)
        return TransformerState(caches, zeros, zeros, jnp.zeros((batch, beams, slots), bool), coverage)

    def step(
        self, memory: TransformerMemory, state: TransformerState, x: Stream
    ) -> tuple[Decoded, TransformerState]:
        (batch, beams, slots), steps, coverage = state.ancestry.shape, state.steps, state.coverage
        ring, turn = slots // beams, state.turn[0]
        ancestry = state.ancestry | (jnp.arange(slots) == turn * beams + jnp.arange(beams)[:, None])
        x = self.positions.add(x, steps[:, None], ring)
        ages = (turn - jnp.arange(slots) // beams) % ring
        bias = None if self.positions.relative is None else self.positions.relative(-ages[None])
        own_source = Segments(jnp.ones((batch, 1), memory.segments.dtype), memory.segments)
        caches, windows = [], self.positions.windows_in(ring, len(self.layers))
        for layer, source, cache, window in zip(
            self.layers, memory.layers, state.caches, windows, strict=True
        ):
            seen = ancestry if window is None else ancestry & (ages <= window)
            own_bias = bias if layer.relative is None else layer.relative(-ages[None])
            x, cache = layer.read_cache(x, cache, steps, turn * beams, seen, own_bias)
            x, weights = layer.read_source(x, source, own_source, NO_NOISE)
            caches.append(cache)
        if coverage is not None:
            coverage, weights = self._cover(coverage, weights)
        after = TransformerState(tuple(caches), (state.turn + 1) % ring, steps + 1, ancestry, coverage)
        return self._finish(x, weights), after

    def reorder(self, state: TransformerState, parents: Int[Array, "batch beam"]) -> TransformerState:
        ancestry, coverage = take_beams((state.ancestry, state.coverage), parents)
        return state._replace(ancestry=ancestry, coverage=coverage)

    def refill(self, state: TransformerState, rows: Rows, fresh: TransformerState) -> TransformerState:
        """Starts rows anew. Their caches stay as they are, since an empty ancestry hides all of them."""
        return TransformerState(state.caches, state.turn, *put_rows(state[2:], rows, fresh[2:]))

    def resize(self, state: TransformerState, rows: Rows, empty: TransformerState) -> TransformerState:
        """Moves rows into another ring, whose last slots take the latest tokens."""
        (_, beams, old), new, steps = state.ancestry.shape, empty.ancestry.shape[-1], state.steps[rows]
        back = new - jnp.arange(new)
        slots = (state.turn[0] * beams - back) % old
        caches = tuple(
            layer.self_attention.moved_cache(cache, rows, slots, steps * beams)
            for layer, cache in zip(self.layers, state.caches, strict=True)
        )
        ancestry = state.ancestry[rows][..., slots] & (back <= old)
        coverage = take_rows(state.coverage, rows, empty.coverage)
        return TransformerState(caches, empty.turn, steps, ancestry, coverage)

    def _cover(self, coverage: Array, weights: Array) -> tuple[Array, Array]:
        """See et al.'s equation 11, with log a as the score: a' = softmax(log a + w_c coverage)."""
        assert self.coverage_weight is not None
        energies = jnp.where(weights > 0, jnp.log(weights + 1e-20), IMPOSSIBLE)
        weights = jax.nn.softmax(energies + self.coverage_weight[...] * coverage)
        return coverage + weights, weights

    def _finish(self, x: Stream, weights: AttentionWeights) -> Decoded:
        return Decoded(x if self.final_norm is None else self.final_norm(x), weights)
