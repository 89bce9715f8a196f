"""The options of `bench decode` and `bench train`."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from s2sjax.settings import Settings


class _BenchConfig(Settings):
    repeats: PositiveInt = 3
    """Timed passes of each system, by default 3."""
    peer_python: str | None = None
    """The path of another Python that has s2sjax and the peers."""


class DecodeBenchConfig(_BenchConfig):
    peer: tuple[str, ...] = ()
    """ctranslate2, ctranslate2-int8, transformers, closed-batches or python-loop."""
    precision: tuple[Literal["float32", "bfloat16", "int8", "auto", "fast"], ...] = ("float32",)
    """What s2sjax decodes in, by default float32."""
    latency_lines: NonNegativeInt = 40
    """How many lines to time one by one, by default 40."""
    rate: tuple[PositiveFloat, ...] = ()
    """Requests a second, each of one sentence, at which to measure latency under load."""
    load_seconds: PositiveFloat = 20
    """For how long requests arrive at each rate, by default 20."""
    sweep: bool = False
    """Also vary the beam size, the batch size and the output length."""


class TrainBenchConfig(_BenchConfig):
    peer: tuple[str, ...] = ()
    """The only one is torch."""
    steps: PositiveInt = 30
    """Updates in a pass, by default 30."""
    trace: str | None = None
    """A folder in which to write a profiler trace."""
