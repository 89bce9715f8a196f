"""The one table that says how each weight is divided over a mesh. No layer mentions a device.

The functions that take arrays look for the mesh in JAX's context, and do nothing where there is none.
"""

import functools
import math
import re
from collections.abc import Callable, Mapping

import jax
from jax.sharding import PartitionSpec

AXES = ("data", "fsdp", "tensor")
BATCH = PartitionSpec(("data", "fsdp"))

# By the end of a name, which the optimiser's state for a weight shares. The first match counts.
# As in Shoeybi et al. 2019, a sub-layer's first matrix is cut by outputs and its second by inputs,
# so that the devices need to add up only once.
_LOGICAL_AXES = (
    (r"relative\.embedding\.table", ("buckets", "heads")),  # tiny, and looked up for every pair of tokens
    (r"(attention\.output|feedforward\.down)\.weight", ("width", "hidden")),
    (r"(^|\.)(table|embedding|output\.weight)", ("vocab", "width")),
    (r"\.weight", ("hidden", "width")),
    (r"\.\d+x\d+", ("stack", "hidden", "width")),  # Muon's momentum for all matrices of one shape
    (r"", ("width", "hidden")),  # any other, such as a kernel of Flax's, whose inputs come first
)
_MESH_AXES = {"width": "fsdp", "hidden": "tensor", "vocab": "tensor"}
_STACK = PartitionSpec(("fsdp", "tensor"))


def partition(name: str, shape: tuple[int, ...], mesh: Mapping[str, int]) -> PartitionSpec:
    """How a weight is sharded. Vectors stay whole, and so does an axis that does not divide evenly."""
    for ending, logical in _LOGICAL_AXES:
        if len(logical) <= len(shape) and re.search(f"({ending})$", name):
            if logical[0] == "stack" and shape[0] % (mesh["fsdp"] * mesh["tensor"]) == 0:
                return _STACK
            wanted = zip(map(_MESH_AXES.get, logical), shape, strict=False)
            return PartitionSpec(
                *(axis if axis and size % mesh[axis] == 0 else None for axis, size in wanted)
            )
    return PartitionSpec()


def gathered(name: str, weight: jax.Array) -> jax.Array:
    """All-gathers a weight along `fsdp`. XLA might otherwise move the activations instead."""
    if not (mesh := _mesh()):
        return weight
    stored = partition(name, weight.shape, mesh)
    in_use = PartitionSpec(*(None if axis == "fsdp" else axis for axis in stored))
    # The first of these is for the gradient, which is then scattered as soon as it is made.
    return jax.lax.with_sharding_constraint(jax.lax.with_sharding_constraint(weight, stored), in_use)


def dealt(stack: jax.Array, *, is_stored: bool = False) -> jax.Array:
    """Puts each matrix of a stack whole on one device, which can multiply it with no collective.

    Zeros fill the stack up to an equal share for each. It `is_stored` if `partition` has laid it out.
    """
    if not (mesh := _mesh()):
        return stack
    if not (missing := -len(stack) % (mesh["fsdp"] * mesh["tensor"])) and is_stored:
        return stack
    stack = jax.numpy.pad(stack, ((0, missing), (0, 0), (0, 0)))
    return functools.reduce(jax.lax.with_sharding_constraint, _dealing(stack, mesh), stack)


def undealt(stack: jax.Array, count: int, *, is_stored: bool = False) -> jax.Array:
    """Undoes `dealt`, for a stack of `count` matrices."""
    if not (mesh := _mesh()) or (is_stored and count == len(stack)):
        return stack
    return functools.reduce(jax.lax.with_sharding_constraint, _dealing(stack, mesh)[::-1], stack)[:count]


def _dealing(stack: jax.Array, mesh: Mapping[str, int]) -> list[PartitionSpec]:
    """Moves one axis of the mesh at a time, by an all-to-all. XLA would move two by gathering everything."""
    rows, columns = partition(".weight", stack.shape[1:], mesh)
    return [PartitionSpec(None, rows, columns), PartitionSpec("fsdp", rows), _STACK]


def by_rows_and_heads(kernel: Callable[..., jax.Array], *arrays: jax.Array | None) -> jax.Array:
    """Runs a kernel on each device's own shard, since XLA cannot divide a kernel.

    An array's rank tells its axes: `[batch, heads, ...]` for four, as the result has, `[heads, ...]` for
    three, and `[batch, ...]` for two. Heads are divided only if those of every array can be.
    """
    if not (mesh := _mesh()):
        return kernel(*arrays)
    ranks = [0 if array is None else array.ndim for array in arrays]
    counts = [array.shape[1] for array in arrays if array is not None and array.ndim == 4]
    tensor = "tensor" if all(count % mesh["tensor"] == 0 for count in counts) else None
    heads = PartitionSpec(*BATCH, tensor)
    parts = tuple({4: heads, 3: PartitionSpec(tensor)}.get(rank, BATCH) for rank in ranks)
    return jax.shard_map(kernel, in_specs=parts, out_specs=heads, check_vma=False)(*arrays)


def divides_weights() -> bool:
    return _mesh().get("fsdp", 1) > 1


def batch_shards() -> int:
    """The number of shards that the mesh divides a batch's rows into."""
    return math.prod(size for axis, size in _mesh().items() if axis != "tensor")


def _mesh() -> Mapping[str, int]:
    mesh = jax.sharding.get_abstract_mesh()
    return mesh.shape if mesh.auto_axes == AXES else {}
