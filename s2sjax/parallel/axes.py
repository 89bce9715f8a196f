"""The one table that says how each weight is divided over a mesh. No layer mentions a device."""

import re
from collections.abc import Mapping

from jax.sharding import PartitionSpec

# By the end of a name, which the optimiser's state for a weight shares. The first match counts.
# As in Shoeybi et al. 2019, a sub-layer's first matrix is cut by outputs and its second by inputs,
# so that the devices need to add up only once.
_LOGICAL_AXES = (
    (r"(attention\.output|feedforward\.down)\.weight", ("width", "hidden")),
    (r"embedding\.table|(^|\.)output\.weight", ("vocab", "width")),
    (r"\.weight|\.table", ("hidden", "width")),
    (r"\d+x\d+", ("stack", "hidden", "width")),  # Muon's momentum for all matrices of one shape
)
_MESH_AXES = {"width": "fsdp", "hidden": "tensor", "vocab": "tensor"}

BATCH = PartitionSpec(("data", "fsdp"))


def partition(name: str, shape: tuple[int, ...], mesh: Mapping[str, int]) -> PartitionSpec:
    """Vectors stay whole, and so does an axis that the mesh does not divide evenly."""
    for ending, logical in _LOGICAL_AXES:
        if len(logical) == len(shape) and re.search(f"({ending})$", name):
            wanted = zip(map(_MESH_AXES.get, logical), shape, strict=True)
            return PartitionSpec(
                *(axis if axis and size % mesh[axis] == 0 else None for axis, size in wanted)
            )
    return PartitionSpec()
