"""Recurrent cells.

A cell takes its input already multiplied by W. That product does not depend on the state, so
callers make it for all time steps in one matmul, outside the loop.
"""

from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from flax import nnx
from jax.nn import sigmoid
from jaxtyping import Array, Float

from s2sjax.layers.linear import Linear


class CellState(NamedTuple):
    hidden: Float[Array, "... hidden"]
    cell: Float[Array, "... hidden"] | None = None


class GRU(nnx.Module):
    """Cho et al. 2014, equations 5 to 8."""

    def __init__(self, inputs: int, hidden: int, *, rngs: nnx.Rngs) -> None:
        self.gate_width = 3 * hidden
        self.project = Linear(inputs, self.gate_width, rngs=rngs)
        self.gates = Linear(hidden, 2 * hidden, bias=False, rngs=rngs)
        self.candidate = Linear(hidden, hidden, bias=False, rngs=rngs)

    def start(self, hidden: Float[Array, "... hidden"]) -> CellState:
        return CellState(hidden)

    def __call__(self, state: CellState, projected: Float[Array, "... gates"]) -> CellState:
        h = state.hidden
        x_r, x_z, x_n = jnp.split(projected, 3, axis=-1)
        h_r, h_z = jnp.split(self.gates(h), 2, axis=-1)
        r, z = sigmoid(x_r + h_r), sigmoid(x_z + h_z)
        n = jnp.tanh(x_n + self.candidate(r * h))
        return CellState(z * h + (1 - z) * n)


class LSTM(nnx.Module):
    """Hochreiter and Schmidhuber 1997, with a forget gate that starts open (Gers et al. 2000)."""

    def __init__(self, inputs: int, hidden: int, *, rngs: nnx.Rngs) -> None:
        self.gate_width = 4 * hidden
        self.project = Linear(inputs, self.gate_width, rngs=rngs)
        self.gates = Linear(hidden, self.gate_width, bias=False, rngs=rngs)

    def start(self, hidden: Float[Array, "... hidden"]) -> CellState:
        return CellState(hidden, jnp.zeros_like(hidden))

    def __call__(self, state: CellState, projected: Float[Array, "... gates"]) -> CellState:
        assert state.cell is not None
        i, f, g, o = jnp.split(projected + self.gates(state.hidden), 4, axis=-1)
        c = sigmoid(f + 1) * state.cell + sigmoid(i) * jnp.tanh(g)
        return CellState(sigmoid(o) * jnp.tanh(c), c)


Cell: TypeAlias = GRU | LSTM
CELLS: dict[str, type[Cell]] = {"gru": GRU, "lstm": LSTM}
