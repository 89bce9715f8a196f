"""The `parallel` section of a config."""

from typing import Literal, Self

import pydantic
from pydantic import PositiveInt

from s2sjax.errors import UserError
from s2sjax.settings import Settings


class ParallelConfig(Settings):
    strategy: Literal["pmap", "mesh"] = "pmap"
    """How a step is [divided among devices](scaling.md#several-devices)."""
    data: PositiveInt | None = None
    """The size of the mesh's data axis. By default, all the devices that the other two leave."""
    fsdp: PositiveInt = 1
    """The size of the axis that divides the weights."""
    tensor: PositiveInt = 1
    """The size of the axis that divides each layer's work."""

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.strategy != "mesh" and (self.data or self.fsdp > 1 or self.tensor > 1):
            raise ValueError("data, fsdp and tensor are axes of a mesh; add strategy: mesh")
        return self

    @property
    def divides_weights(self) -> bool:
        return self.fsdp * self.tensor > 1

    def mesh_shape(self, devices: int, owner: str = "this run", advice: str = "") -> tuple[int, int, int]:
        """The sizes of `data`, `fsdp` and `tensor` on the `owner`'s devices, all of which they must use."""
        data = self.data or max(1, devices // (self.fsdp * self.tensor))
        if (needed := data * self.fsdp * self.tensor) != devices:
            raise UserError(
                f"a mesh of data {data} x fsdp {self.fsdp} x tensor {self.tensor} needs "
                f"{needed} devices, and {owner} has {devices}{advice}"
            )
        return data, self.fsdp, self.tensor
