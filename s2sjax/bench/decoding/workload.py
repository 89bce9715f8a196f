"""What every system in a benchmark is asked to do, and what it must offer."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Workload(NamedTuple):
    lines: Sequence[str]
    prefix: str
    beam_size: int
    batch_size: int
    max_length: int  # new tokens
    min_length: int
    # The model's own settings, for a peer that does not read them itself.
    alpha: float
    no_repeat_ngram: int


class System(Protocol):
    def arrangements(self) -> Sequence[str]:
        """The ways in which it can use the machine. The benchmark tries each, and keeps the fastest."""

    def arrange(self, arrangement: str) -> None: ...

    def generate(self, workload: Workload) -> list[str]:
        """From text to text, in batches sorted by length."""


def core_splits(cores: int) -> dict[str, tuple[int, int]]:
    """Every even way to share the cores out, as workers and the threads of each."""
    return {f"{n} x {cores // n} threads": (n, cores // n) for n in range(1, cores + 1) if cores % n == 0}
