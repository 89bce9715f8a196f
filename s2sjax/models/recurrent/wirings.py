"""The classic ways to wire a recurrent decoder to its source.

Where a paper joins a vector to the cell's input, W [x; c] is computed as W_x x + W_c c, so that
the first term can be made for all time steps at once.
"""

import jax
import jax.numpy as jnp
from flax import nnx

from s2sjax.layers.cells import CellState
from s2sjax.layers.linear import Linear
from s2sjax.models.config import ModelConfig, RecurrentDecoderConfig
from s2sjax.models.recurrent.decoder import Output, RecurrentDecoder, RecurrentMemory, RecurrentState, Vectors
from s2sjax.noise import Noise


class FixedContextDecoder(RecurrentDecoder):
    """The source is one vector c. It sets the first state (Sutskever et al. 2014) and, with
    `feed_context`, also joins every input and the output layer (Cho et al. 2014)."""

    def __init__(self, config: RecurrentDecoderConfig, model: ModelConfig, *, rngs: nnx.Rngs) -> None:
        super().__init__(config, model, rngs=rngs)
        fed = model.memory_width if config.feed_context else 0
        self.feed = Linear(fed, self.cells[0].gate_width, bias=False, rngs=rngs) if fed else None
        self.readout = Linear(config.hidden + fed, self.output_width, rngs=rngs)

    def project(self, memory: RecurrentMemory, x: Vectors) -> Vectors:
        projected = super().project(memory, x)
        return projected if self.feed is None else projected + self.feed(memory.context)

    def advance(
        self, memory: RecurrentMemory, state: RecurrentState, projected: Vectors, noise: Noise
    ) -> tuple[RecurrentState, Output]:
        state = self.run_cells(state, projected, noise)
        if self.feed is None:
            return state, Output(state.top)
        context = memory.context.repeat(state.top.shape[1], axis=1)
        return state, Output(jnp.concatenate([state.top, context], axis=-1))


class BahdanauDecoder(RecurrentDecoder):
    """Bahdanau et al. 2015, section 3.1: attend with s_(i-1), then s_i = f(s_(i-1), y_(i-1), c_i)."""

    default_score = "additive"

    def __init__(self, config: RecurrentDecoderConfig, model: ModelConfig, *, rngs: nnx.Rngs) -> None:
        super().__init__(config, model, rngs=rngs)
        self.feed = Linear(model.memory_width, self.cells[0].gate_width, bias=False, rngs=rngs)
        joined = config.hidden + model.memory_width + model.width
        self.readout = Linear(joined, 2 * self.output_width, rngs=rngs)

    def advance(
        self, memory: RecurrentMemory, state: RecurrentState, projected: Vectors, noise: Noise
    ) -> tuple[RecurrentState, Output]:
        context, weights = self.attend(memory, state)
        state = self.run_cells(state, projected + self.feed(context), noise)
        return state, Output(jnp.concatenate([state.top, context], axis=-1), weights)

    def read_out(self, x: Vectors, vector: Vectors) -> Vectors:
        """Appendix A.2.2: maxout over pairs of U_o s_i + C_o c_i + V_o E y_(i-1)."""
        return jnp.maximum(*jnp.split(self.readout(jnp.concatenate([vector, x], axis=-1)), 2, axis=-1))


class LuongDecoder(RecurrentDecoder):
    """Luong et al. 2015, section 3: attend with the new h_t, then o_t = tanh(W_c [c_t; h_t]).
    With input feeding, o_t joins the next input."""

    default_score = "general"

    def __init__(self, config: RecurrentDecoderConfig, model: ModelConfig, *, rngs: nnx.Rngs) -> None:
        super().__init__(config, model, rngs=rngs)
        self.readout = Linear(model.memory_width + config.hidden, self.output_width, bias=False, rngs=rngs)
        gates = self.cells[0].gate_width
        self.feed = Linear(self.output_width, gates, bias=False, rngs=rngs) if config.input_feeding else None

    def init_state(self, memory: RecurrentMemory, beams: int, max_length: int) -> RecurrentState:
        state = super().init_state(memory, beams, max_length)
        return state._replace(fed_back=jnp.zeros((len(state.top), beams, self.output_width), state.top.dtype))

    def advance(
        self, memory: RecurrentMemory, state: RecurrentState, projected: Vectors, noise: Noise
    ) -> tuple[RecurrentState, Output]:
        if self.feed is not None and state.fed_back is not None:
            projected += self.feed(state.fed_back)
        state = self.run_cells(state, projected, noise)
        context, weights = self.attend(memory, state)
        output = jnp.tanh(self.readout(jnp.concatenate([context, state.top], axis=-1)))
        return state._replace(fed_back=output), Output(output, weights)

    def read_out(self, x: Vectors, vector: Vectors) -> Vectors:
        return vector


class SeeDecoder(RecurrentDecoder):
    """See et al. 2017, wired as in their code, which has more than the paper's equations.

    x_t = W [E y_(t-1); c_(t-1)] + b goes into an LSTM, whose cell and hidden state together attend.
    """

    default_score, query_states = "additive", 2

    def __init__(self, config: RecurrentDecoderConfig, model: ModelConfig, *, rngs: nnx.Rngs) -> None:
        super().__init__(config, model, rngs=rngs)
        self.cell_bridge = Linear(model.memory_width, config.hidden, rngs=rngs)
        self.mix = Linear(model.width, model.width, rngs=rngs)
        self.feed = Linear(model.memory_width, model.width, bias=False, rngs=rngs)
        # The inner layer of equation 4: V [s_t; c_t] + b.
        self.readout = Linear(config.hidden + model.memory_width, self.output_width, rngs=rngs)

    def init_state(self, memory: RecurrentMemory, beams: int, max_length: int) -> RecurrentState:
        context = memory.context.repeat(beams, axis=1)
        first = CellState(jax.nn.relu(self.bridge(context)), jax.nn.relu(self.cell_bridge(context)))
        state = super().init_state(memory, beams, max_length)
        return state._replace(cells=(first,), fed_back=jnp.zeros_like(context))

    def project(self, memory: RecurrentMemory, x: Vectors) -> Vectors:
        return self.mix(x)

    def advance(
        self, memory: RecurrentMemory, state: RecurrentState, projected: Vectors, noise: Noise
    ) -> tuple[RecurrentState, Output]:
        assert self.attention is not None and memory.source is not None and state.fed_back is not None
        state = self.run_cells(state, self.cells[0].project(projected + self.feed(state.fed_back)), noise)
        hidden, cell = state.cells[0]
        assert cell is not None
        query = jnp.concatenate([cell, hidden], axis=-1)
        context, weights = self.attention(query, memory.source, state.step, state.coverage)
        return state._replace(fed_back=context), Output(jnp.concatenate([hidden, context], axis=-1), weights)


WIRINGS = {"none": FixedContextDecoder, "bahdanau": BahdanauDecoder, "luong": LuongDecoder, "see": SeeDecoder}
