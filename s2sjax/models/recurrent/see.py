"""The decoder of See et al. 2017, wired as in their code, which has more than the paper's equations."""

import jax
import jax.numpy as jnp
from flax import nnx

from s2sjax.layers.attention import Attention, Global
from s2sjax.layers.cells import CellState
from s2sjax.layers.linear import Linear
from s2sjax.layers.scores import Additive, Sizes
from s2sjax.models.recurrent.config import RecurrentDecoderConfig
from s2sjax.models.recurrent.decoder import Output, RecurrentDecoder, RecurrentMemory, RecurrentState, Vectors
from s2sjax.noise import Noise


class SeeDecoder(RecurrentDecoder):
    """x_t = W [E y_(t-1); c_(t-1)] + b goes into an LSTM, whose cell and hidden state together attend."""

    def __init__(
        self,
        config: RecurrentDecoderConfig,
        width: int,
        memory_width: int,
        dropout: float,
        coverage: bool,
        *,
        rngs: nnx.Rngs,
    ) -> None:
        sizes = Sizes(2 * config.hidden, memory_width, config.max_positions)
        window = Global(sizes.query, config.radius, rngs=rngs)
        attention = Attention(Additive(sizes, rngs=rngs), window, coverage=coverage)
        super().__init__(config, width, memory_width, dropout, attention, rngs=rngs)
        self.cell_bridge = Linear(memory_width, config.hidden, rngs=rngs)
        self.mix = Linear(width, width, rngs=rngs)
        self.feed = Linear(memory_width, width, bias=False, rngs=rngs)
        self.readout = Linear(config.hidden + memory_width, self.output_width, rngs=rngs)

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

    def read_out(self, x: Vectors, vector: Vectors) -> Vectors:
        """The inner layer of equation 4: V [s_t; c_t] + b."""
        return self.readout(vector)
