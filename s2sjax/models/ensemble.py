"""Several models with one vocabulary, as one model."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int

from s2sjax.interface import IMPOSSIBLE, Memory, Prediction, Seq2Seq, State, Tokens
from s2sjax.noise import NO_NOISE, Noise


class Ensemble(nnx.Module):
    """Implements `Seq2Seq` by the mean of its members' probabilities, and `Refillable` if they all do."""

    def __init__(self, members: Sequence[Seq2Seq]) -> None:
        self.vocab_size = members[0].vocab_size
        self.members: nnx.List[Any] = nnx.List(members)

    def encode(self, source: Tokens, noise: Noise = NO_NOISE) -> list[Memory]:
        return [member.encode(source, noise.fork(i)) for i, member in enumerate(self.members)]

    def teacher_force(self, memory: list[Memory], inputs: Tokens, noise: Noise = NO_NOISE) -> Prediction:
        return _mean([m.teacher_force(memory[i], inputs, noise.fork(i)) for i, m in enumerate(self.members)])

    def init_state(self, memory: list[Memory], beams: int, max_length: int) -> list[State]:
        return [member.init_state(memory[i], beams, max_length) for i, member in enumerate(self.members)]

    def step(
        self, memory: list[Memory], state: list[State], tokens: Int[Array, "batch beam"]
    ) -> tuple[Prediction, list[State]]:
        steps = [member.step(memory[i], state[i], tokens) for i, member in enumerate(self.members)]
        return _mean([prediction for prediction, _ in steps]), [state for _, state in steps]

    def reorder(self, state: list[State], parents: Int[Array, "batch beam"]) -> list[State]:
        return [member.reorder(state[i], parents) for i, member in enumerate(self.members)]

    def refill(self, state: list[State], rows: Int[Array, " new"], fresh: list[State]) -> list[State]:
        return [member.refill(state[i], rows, fresh[i]) for i, member in enumerate(self.members)]

    def resize(self, state: list[State], rows: Int[Array, " batch"], empty: list[State]) -> list[State]:
        return [member.resize(state[i], rows, empty[i]) for i, member in enumerate(self.members)]


def _mean(predictions: Sequence[Prediction]) -> Prediction:
    """Averages the probabilities. A member that cannot copy gives the source's own words none."""
    vocab = max(p.logits.shape[-1] for p in predictions)
    log_probs = []
    for logits in (p.logits for p in predictions):
        own_words = ((0, 0), (0, 0), (0, vocab - logits.shape[-1]))
        log_probs.append(jnp.pad(jax.nn.log_softmax(logits), own_words, constant_values=IMPOSSIBLE))
    attentions = [p.attention for p in predictions if p.attention is not None]
    copies = [p.copy for p in predictions if p.copy is not None]
    return Prediction(
        jax.nn.logsumexp(jnp.stack(log_probs), axis=0) - math.log(len(predictions)),
        jnp.stack(attentions).mean(0) if attentions else None,
        jnp.stack(copies).sum(0) / len(predictions) if copies else None,
    )
