"""Any encoder joined to any decoder, with embeddings below and a softmax or a pointer on top."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from s2sjax.interface import IMPOSSIBLE, Factors, Memory, Prediction, State, Tokens
from s2sjax.layers.linear import Embedding, Linear
from s2sjax.layers.multihead import soft_capped
from s2sjax.models.config import ModelConfig, TransformerConfig
from s2sjax.models.protocols import Decoded, Decoder, Encoder
from s2sjax.models.recurrent.encoder import RecurrentEncoder
from s2sjax.models.recurrent.wirings import WIRINGS
from s2sjax.models.transformer.stack import TransformerDecoder, TransformerEncoder
from s2sjax.noise import NO_NOISE, Noise

_TINY = 1e-20


class Copyable(NamedTuple):
    """The source, as the pointer needs it."""

    ids: Int[Array, "batch source"]
    states: Float[Array, "batch source memory_width"]


class Pointer(nnx.Module):
    """Mixes any attending decoder's own distribution with copying (See et al. 2017, section 2.2)."""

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


class SourceMemory(NamedTuple):
    decoder: Memory
    copyable: Copyable | None


class EncoderDecoder(nnx.Module):
    """Implements `Seq2Seq` and `Refillable`. A tied table is stored once, and what shares it is None."""

    def __init__(self, config: ModelConfig, vocab_size: int, unknown: int, *, rngs: nnx.Rngs) -> None:
        self.encoder, self.decoder = _build_encoder(config, rngs), _build_decoder(config, rngs)
        width, features = config.width, self.decoder.output_width
        self.vocab_size, self.unknown = vocab_size, unknown
        self.scale_embeddings, self.logit_cap = config.scale_embeddings, config.logit_cap
        self.output_scale = features**-0.5 if config.scale_output else 1.0
        self.embedding = Embedding(vocab_size, width, rngs=rngs)
        own_source, own_output = config.tie in ("target", "none"), config.tie in ("inputs", "none")
        self.source_embedding = Embedding(vocab_size, config.source_width, rngs=rngs) if own_source else None
        self.output = Linear(features, vocab_size, bias=False, rngs=rngs) if own_output else None
        self.output_bias = nnx.Param(jnp.zeros(vocab_size)) if config.output_bias else None
        self.pointer = Pointer(config.memory_width, features, width, rngs=rngs) if config.pointer else None

    @property
    def logits_are_one_product(self) -> bool:
        return self.pointer is None and self.logit_cap is None

    def encode(self, source: Tokens, noise: Noise = NO_NOISE) -> SourceMemory:
        x = self._embed(self.source_embedding or self.embedding, source.ids)
        encoded = self.encoder(x, source, noise)
        copyable = Copyable(source.ids, encoded.states) if self.pointer else None
        return SourceMemory(self.decoder.prepare(encoded), copyable)

    def teacher_force(self, memory: SourceMemory, inputs: Tokens, noise: Noise = NO_NOISE) -> Prediction:
        x = self._embed(self.embedding, inputs.ids)
        return self._predict(memory, x, self.decoder(memory.decoder, x, inputs, noise))

    def factors(self, memory: SourceMemory, inputs: Tokens, noise: Noise) -> Factors | None:
        if not self.logits_are_one_product:
            return None
        decoded = self.decoder(memory.decoder, self._embed(self.embedding, inputs.ids), inputs, noise)
        features = decoded.features.astype(jnp.float32) * self.output_scale
        table = (self.embedding.table if self.output is None else self.output.weight)[...]
        if self.output_bias is not None:  # as one more column, with seven of zeros to keep the width aligned
            features = jnp.pad(features, ((0, 0), (0, 0), (0, 8)), constant_values=1)
            table = jnp.concatenate([table, jnp.pad(self.output_bias[...][:, None], ((0, 0), (0, 7)))], 1)
        return Factors(features, table, decoded.attention)

    def init_state(self, memory: SourceMemory, beams: int, max_length: int) -> State:
        return self.decoder.init_state(memory.decoder, beams, max_length)

    def step(
        self, memory: SourceMemory, state: State, tokens: Int[Array, "batch beam"]
    ) -> tuple[Prediction, State]:
        x = self._embed(self.embedding, tokens)
        decoded, state = self.decoder.step(memory.decoder, state, x)
        return self._predict(memory, x, decoded), state

    def reorder(self, state: State, parents: Int[Array, "batch beam"]) -> State:
        return self.decoder.reorder(state, parents)

    def refill(self, state: State, rows: Int[Array, " new"], fresh: State) -> State:
        return self.decoder.refill(state, rows, fresh)

    def resize(self, state: State, rows: Int[Array, " batch"], empty: State) -> State:
        return self.decoder.resize(state, rows, empty)

    def _embed(self, embedding: Embedding, ids: Int[Array, "..."]) -> Float[Array, "... width"]:
        x = embedding(jnp.where(ids < self.vocab_size, ids, self.unknown))
        return x * x.shape[-1] ** 0.5 if self.scale_embeddings else x

    def _predict(
        self, memory: SourceMemory, x: Float[Array, "batch query width"], decoded: Decoded
    ) -> Prediction:
        features = decoded.features.astype(jnp.float32) * self.output_scale
        logits = self.embedding.attend(features) if self.output is None else self.output(features)
        if self.output_bias is not None:
            logits += self.output_bias[...]
        logits = soft_capped(logits, self.logit_cap)
        if self.pointer is None or memory.copyable is None:
            return Prediction(logits, decoded.attention)
        return self.pointer(logits, decoded, x, memory.copyable)


def _build_encoder(config: ModelConfig, rngs: nnx.Rngs) -> Encoder:
    config = config.model_copy(update={"width": config.source_width})
    if isinstance(config.encoder, TransformerConfig):
        return TransformerEncoder(config.encoder, config, rngs=rngs)
    return RecurrentEncoder(config.encoder, config, rngs=rngs)


def _build_decoder(config: ModelConfig, rngs: nnx.Rngs) -> Decoder:
    if isinstance(config.decoder, TransformerConfig):
        return TransformerDecoder(config.decoder, config, rngs=rngs)
    return WIRINGS[config.decoder.attention](config.decoder, config, rngs=rngs)
