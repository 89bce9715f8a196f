"""The `parallel` section of a config."""

from typing import Literal

from s2sjax.settings import Settings


class ParallelConfig(Settings):
    strategy: Literal["pmap"] = "pmap"
