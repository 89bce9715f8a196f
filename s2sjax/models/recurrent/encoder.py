"""A stack of GRU or LSTM layers, in one direction or both."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from s2sjax.interface import Tokens
from s2sjax.layers.attention import Mask
from s2sjax.layers.cells import CELLS, Cell, CellState
from s2sjax.models.config import ModelConfig, RecurrentEncoderConfig
from s2sjax.models.protocols import Encoded
from s2sjax.noise import Noise


class RecurrentEncoder(nnx.Module):
    def __init__(self, config: RecurrentEncoderConfig, model: ModelConfig, *, rngs: nnx.Rngs) -> None:
        self.hidden, self.output_width, self.dropout = config.hidden, config.output_width, model.dropout
        # Reading backwards is source reversal, but leaves each state at its own word's position.
        self.backwards = (config.reverse, not config.reverse) if config.bidirectional else (config.reverse,)
        self.layers: nnx.List[Any] = nnx.List()
        for inputs in [model.width] + [self.output_width] * (config.layers - 1):
            cells = [CELLS[config.kind](inputs, config.hidden, rngs=rngs) for _ in self.backwards]
            self.layers.append(nnx.List(cells))

    def __call__(self, x: Float[Array, "batch source width"], source: Tokens, noise: Noise) -> Encoded:
        for depth, cells in enumerate(self.layers):
            x = noise.fork(depth).dropout(x, self.dropout)
            passes = [
                self._read(cell, x, source.mask, backwards)
                for cell, backwards in zip(cells, self.backwards, strict=True)
            ]
            x, last = (jnp.concatenate(parts, axis=-1) for parts in zip(*passes, strict=True))
        return Encoded(x, last, source)

    def _read(
        self, cell: Cell, x: Float[Array, "batch source in"], mask: Mask, backwards: bool
    ) -> tuple[Float[Array, "batch source hidden"], Float[Array, "batch hidden"]]:
        def advance(state: CellState, inputs: tuple[Array, Array]) -> tuple[CellState, Array]:
            projected, real = inputs
            # Padding leaves the state as it was.
            state = jax.tree.map(lambda a, b: jnp.where(real[:, None], a, b), cell(state, projected), state)
            return state, state.hidden

        start = cell.start(jnp.zeros((len(x), self.hidden), x.dtype))
        last, states = jax.lax.scan(
            advance, start, (cell.project(x.swapaxes(0, 1)), mask.T), reverse=backwards
        )
        return states.swapaxes(0, 1), last.hidden
