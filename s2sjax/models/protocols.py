"""The protocols of an encoder and a decoder, through which any two can be paired."""

from typing import NamedTuple, Protocol

from jaxtyping import Array, Float, Int

from s2sjax.interface import Memory, State, Tokens
from s2sjax.noise import Noise


class Encoded(NamedTuple):
    states: Float[Array, "batch source memory_width"]
    last: Float[Array, "batch memory_width"]  # the state that has read the whole source
    source: Tokens


class Decoded(NamedTuple):
    features: Float[Array, "batch query output_width"]
    attention: Float[Array, "batch query source"] | None


class Encoder(Protocol):
    output_width: int

    def __call__(self, x: Float[Array, "batch source width"], source: Tokens, noise: Noise) -> Encoded: ...


class Decoder(Protocol):
    """The decoding methods of `Seq2Seq` and `Refillable`, from embeddings to features."""

    output_width: int

    def prepare(self, encoded: Encoded) -> Memory: ...

    def __call__(
        self, memory: Memory, x: Float[Array, "batch target width"], inputs: Tokens, noise: Noise
    ) -> Decoded: ...

    def init_state(self, memory: Memory, beams: int, max_length: int) -> State: ...

    def step(
        self, memory: Memory, state: State, x: Float[Array, "batch beam width"]
    ) -> tuple[Decoded, State]: ...

    def reorder(self, state: State, parents: Int[Array, "batch beam"]) -> State: ...

    def refill(self, state: State, rows: Int[Array, " new"], fresh: State) -> State: ...

    def resize(self, state: State, rows: Int[Array, " batch"], empty: State) -> State: ...
