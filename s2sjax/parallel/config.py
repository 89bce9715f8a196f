"""The `parallel` section of a config."""

from typing import Literal, Self

import pydantic
from pydantic import PositiveInt

from s2sjax.settings import Settings


class ParallelConfig(Settings):
    strategy: Literal["pmap", "mesh"] = "pmap"
    # The sizes of the mesh's axes.
    data: PositiveInt | None = None  # all the devices that the other two leave
    fsdp: PositiveInt = 1
    tensor: PositiveInt = 1

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.strategy != "mesh" and (self.data or self.fsdp > 1 or self.tensor > 1):
            raise ValueError("data, fsdp and tensor are axes of a mesh; add strategy: mesh")
        return self
