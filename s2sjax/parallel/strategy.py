"""What the training loop asks of a way to use the devices."""

from collections.abc import Callable
from typing import Any, Protocol

from s2sjax.parallel.config import ParallelConfig
from s2sjax.parallel.replicated import Replicated
from s2sjax.parallel.sharded import Sharded


class Strategy(Protocol):
    shards: int  # the parts that a batch's rows are split into

    def place(self, state: Any) -> Any:
        """Puts the state on the devices."""

    def fetch(self, tree: Any) -> Any:
        """Brings a part of the state, or a step's report, to the host."""

    def compile(self, step: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        """Makes `step(state, batch)` run on a placed state, whose buffers it reuses."""


def build_strategy(config: ParallelConfig) -> Strategy:
    return Sharded(config) if config.strategy == "mesh" else Replicated()
