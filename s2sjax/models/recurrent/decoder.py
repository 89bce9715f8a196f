"""What all recurrent decoders share: the stack of cells, its first state, and the loop over time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from s2sjax.interface import IMPOSSIBLE, Tokens, put_rows, take_beams, take_rows
from s2sjax.layers.attention import Attended, Attention, Sizes
from s2sjax.layers.cells import CELLS, CellState
from s2sjax.layers.linear import Linear
from s2sjax.models.config import ModelConfig, RecurrentDecoderConfig
from s2sjax.models.protocols import Decoded, Encoded
from s2sjax.noise import NO_NOISE, Noise

Vectors = Float[Array, "batch query size"]


class RecurrentMemory(NamedTuple):
    context: Float[Array, "batch 1 memory_width"]  # c = q(h_1 .. h_T)
    source: Attended | None


class RecurrentState(NamedTuple):
    cells: tuple[CellState, ...]
    step: Int[Array, " batch"]
    coverage: Float[Array, "batch beam source"] | None  # the sum of all attention so far
    fed_back: Float[Array, "batch beam output_width"] | None = None  # Luong's input feeding

    @property
    def top(self) -> Vectors:
        return self.cells[-1].hidden


class Output(NamedTuple):
    """One time step's result, before the readout."""

    vector: Vectors
    attention: Float[Array, "batch query source"] | None = None


def summarise(encoded: Encoded, how: str) -> Float[Array, "batch memory_width"]:
    """The fixed context c = q(h_1 .. h_T)."""
    mask = encoded.source.mask[..., None]
    if how == "mean":
        total = jnp.where(mask, encoded.states, 0).sum(1)
        return total / jnp.maximum(mask.sum(1), 1).astype(total.dtype)
    if how == "max":
        return jnp.where(mask.any(1), jnp.where(mask, encoded.states, IMPOSSIBLE).max(1), 0)
    return encoded.last


class RecurrentDecoder(nnx.Module):
    """The base of recurrent decoders. A subclass adds a `readout` layer, and wires a step in `advance`."""

    readout: Linear
    default_score: str | None = None  # that of its paper, if it attends
    query_states = 1  # how many of the cell's states are joined into a query

    def __init__(self, config: RecurrentDecoderConfig, model: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.context, self.dropout = config.context, model.dropout
        self.output_width = config.readout or model.width
        score, window, coverage = config.score or self.default_score, config.window, model.coverage
        query_width = self.query_states * config.hidden
        sizes = Sizes(query_width, model.memory_width, config.max_positions, config.radius)
        self.attention = Attention(score, window, sizes, coverage=coverage, rngs=rngs) if score else None
        inputs = [model.width] + [config.hidden] * (config.layers - 1)
        self.cells = nnx.List([CELLS[config.kind](size, config.hidden, rngs=rngs) for size in inputs])
        self.bridge = Linear(model.memory_width, config.layers * config.hidden, rngs=rngs)

    def advance(
        self, memory: RecurrentMemory, state: RecurrentState, projected: Vectors, noise: Noise
    ) -> tuple[RecurrentState, Output]:
        raise NotImplementedError

    def read_out(self, x: Vectors, vector: Vectors) -> Vectors:
        return self.readout(vector)

    def project(self, memory: RecurrentMemory, x: Vectors) -> Vectors:
        """The part of the first cell's input that does not depend on its state."""
        return self.cells[0].project(x)

    def run_cells(self, state: RecurrentState, projected: Vectors, noise: Noise) -> RecurrentState:
        cells = [self.cells[0](state.cells[0], projected)]
        for depth in range(1, len(self.cells)):
            below = noise.fork(depth).dropout(cells[-1].hidden, self.dropout)
            cells.append(self.cells[depth](state.cells[depth], self.cells[depth].project(below)))
        return state._replace(cells=tuple(cells))

    def attend(self, memory: RecurrentMemory, state: RecurrentState) -> tuple[Vectors, Array]:
        assert self.attention is not None and memory.source is not None
        return self.attention(state.top, memory.source, state.step, state.coverage)

    def prepare(self, encoded: Encoded) -> RecurrentMemory:
        source = self.attention.prepare(encoded.states, encoded.source.mask) if self.attention else None
        return RecurrentMemory(summarise(encoded, self.context)[:, None], source)

    def __call__(self, memory: RecurrentMemory, x: Vectors, inputs: Tokens, noise: Noise) -> Decoded:
        before, during, after = noise.split(3)
        x = before.dropout(x, self.dropout)
        _, outputs = jax.lax.scan(
            lambda state, now: self._tick(memory, state, now[0][:, None], during.fork(now[1])),
            self.init_state(memory, 1, x.shape[1]),
            (self.project(memory, x).swapaxes(0, 1), jnp.arange(x.shape[1], dtype=jnp.int32)),
        )
        output = jax.tree.map(lambda leaf: leaf[:, :, 0].swapaxes(0, 1), outputs)
        return Decoded(after.dropout(self.read_out(x, output.vector), self.dropout), output.attention)

    def init_state(self, memory: RecurrentMemory, beams: int, max_length: int) -> RecurrentState:
        first = jnp.tanh(self.bridge(memory.context)).repeat(beams, axis=1)
        hiddens = jnp.split(first, len(self.cells), axis=-1)
        cells = tuple(cell.start(hidden) for cell, hidden in zip(self.cells, hiddens, strict=True))
        coverage = None
        if memory.source is not None and self.attention and self.attention.coverage_weight is not None:
            coverage = jnp.zeros((len(first), beams, memory.source.mask.shape[1]))
        return RecurrentState(cells, jnp.zeros(len(first), jnp.int32), coverage)

    def step(
        self, memory: RecurrentMemory, state: RecurrentState, x: Vectors
    ) -> tuple[Decoded, RecurrentState]:
        state, output = self._tick(memory, state, self.project(memory, x), NO_NOISE)
        return Decoded(self.read_out(x, output.vector), output.attention), state

    def reorder(self, state: RecurrentState, parents: Int[Array, "batch beam"]) -> RecurrentState:
        return take_beams(state, parents)

    def refill(
        self, state: RecurrentState, rows: Int[Array, " new"], fresh: RecurrentState
    ) -> RecurrentState:
        return put_rows(state, rows, fresh)

    def resize(
        self, state: RecurrentState, rows: Int[Array, " batch"], empty: RecurrentState
    ) -> RecurrentState:
        return take_rows(state, rows, empty)

    def _tick(
        self, memory: RecurrentMemory, state: RecurrentState, projected: Vectors, noise: Noise
    ) -> tuple[RecurrentState, Output]:
        state, output = self.advance(memory, state, projected, noise)
        if state.coverage is not None and output.attention is not None:
            state = state._replace(coverage=state.coverage + output.attention)
        return state._replace(step=state.step + 1), output
