"""Any encoder joined to any decoder, with embeddings below and a softmax or a pointer on top."""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from s2sjax.interface import Factors, Memory, Prediction, State, Tokens
from s2sjax.layers.linear import Embedding, Linear
from s2sjax.models.config import ModelConfig
from s2sjax.models.pointer import Copyable, Pointer
from s2sjax.models.protocols import Decoded, Decoder, Encoder
from s2sjax.noise import NO_NOISE, Noise


class SourceMemory(NamedTuple):
    decoder: Memory
    copyable: Copyable | None


class EncoderDecoder(nnx.Module):
    """Implements `Seq2Seq`. A tied table is stored once; the attributes that share it are None."""

    def __init__(
        self,
        config: ModelConfig,
        encoder: Encoder,
        decoder: Decoder,
        vocab_size: int,
        unknown: int,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        width, features = config.width, decoder.output_width
        self.vocab_size, self.unknown = vocab_size, unknown
        self.input_scale = width**0.5 if config.scale_embeddings else 1.0
        self.output_scale = features**-0.5 if config.scale_output else 1.0
        self.encoder, self.decoder = encoder, decoder
        self.embedding = Embedding(vocab_size, width, rngs=rngs)
        own_source, own_output = config.tie in ("target", "none"), config.tie in ("inputs", "none")
        self.source_embedding = Embedding(vocab_size, width, rngs=rngs) if own_source else None
        self.output = Linear(features, vocab_size, bias=False, rngs=rngs) if own_output else None
        self.output_bias = nnx.Param(jnp.zeros(vocab_size)) if config.output_bias else None
        self.pointer = Pointer(encoder.output_width, features, width, rngs=rngs) if config.pointer else None

    def encode(self, source: Tokens, noise: Noise = NO_NOISE) -> SourceMemory:
        x = self._embed(self.source_embedding or self.embedding, source.ids)
        encoded = self.encoder(x, source, noise)
        copyable = Copyable(source.ids, encoded.states) if self.pointer else None
        return SourceMemory(self.decoder.prepare(encoded), copyable)

    def teacher_force(self, memory: SourceMemory, inputs: Tokens, noise: Noise = NO_NOISE) -> Prediction:
        x = self._embed(self.embedding, inputs.ids)
        return self._predict(memory, x, self.decoder(memory.decoder, x, inputs, noise))

    def factors(self, memory: SourceMemory, inputs: Tokens, noise: Noise) -> Factors | None:
        if self.pointer is not None:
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

    def _embed(self, embedding: Embedding, ids: Int[Array, "..."]) -> Float[Array, "... width"]:
        return embedding(jnp.where(ids < self.vocab_size, ids, self.unknown)) * self.input_scale

    def _predict(
        self, memory: SourceMemory, x: Float[Array, "batch query width"], decoded: Decoded
    ) -> Prediction:
        features = decoded.features.astype(jnp.float32) * self.output_scale
        logits = self.embedding.attend(features) if self.output is None else self.output(features)
        if self.output_bias is not None:
            logits += self.output_bias[...]
        if self.pointer is None or memory.copyable is None:
            return Prediction(logits, decoded.attention)
        return self.pointer(logits, decoded, x, memory.copyable)
