"""The hardware that can be named: TPU slices such as `v5e-8`, and GPUs such as `h100-8`."""

import math
import re
from typing import NamedTuple

from s2sjax.errors import UserError
from s2sjax.parallel.config import ParallelConfig

DEFAULT = "v5e-8"
GIB = 2**30

_FLAT = ((1, 1), (2, 2), (2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16))
_SOLID = ((2, 2, 1), (2, 2, 2), (2, 2, 4), (2, 4, 4), (4, 4, 4), (4, 4, 8), (4, 8, 8), (8, 8, 8))


class Chip(NamedTuple):
    compiler_name: str
    memory: float  # the bytes that XLA lets a program use, which is a little less than the chip has
    flops: float  # a second, in bfloat16
    bandwidth: float  # of its memory, in bytes a second


class Family(NamedTuple):
    """A generation of TPUs."""

    shapes: tuple[tuple[int, ...], ...]
    cores: int  # of a chip. The number in a slice's name counts them.
    gke_label: str
    api_name: str | None = None  # in the Cloud TPU API, which does not offer the newest
    runtime: str | None = None
    chip: Chip | None = None
    devices: int = 1  # that JAX sees in a chip


_V4 = Chip("v4", 30.75 * GIB, 275e12, 1200e9)
_V5E = Chip("v5e", 15.75 * GIB, 197e12, 820e9)
_V5P = Chip("v5", 95.74 * GIB, 459e12, 2800e9)
_V6E = Chip("v6e", 31.25 * GIB, 918e12, 1640e9)
_FAMILIES = {
    "v4": Family(_SOLID, 2, "tpu-v4-podslice", "v4", "tpu-ubuntu2204-base", _V4),
    "v5e": Family(_FLAT, 1, "tpu-v5-lite-podslice", "v5litepod", "v2-alpha-tpuv5-lite", _V5E),
    "v5p": Family(_SOLID, 2, "tpu-v5p-slice", "v5p", "v2-alpha-tpuv5", _V5P),
    "v6e": Family(_FLAT, 1, "tpu-v6e-slice", "v6e", "v2-alpha-tpuv6e", _V6E),
    "tpu7x": Family(_SOLID, 2, "tpu7x", devices=2),
}


class Slice(NamedTuple):
    name: str
    family: Family
    shape: tuple[int, ...]

    @property
    def chips(self) -> int:
        return math.prod(self.shape)

    @property
    def topology(self) -> str:
        return "x".join(map(str, self.shape))

    @property
    def workers(self) -> int:
        """The number of VMs. Each has four chips, except that a 2x4 slice is one VM."""
        return 1 if self.shape == (2, 4) else max(1, self.chips // 4)

    @property
    def chip(self) -> Chip:
        if self.family.chip is None:
            raise UserError(f"plan does not know the chips of a {self.name}; it knows v4, v5e, v5p and v6e")
        return self.family.chip

    @property
    def accelerator_type(self) -> str:
        return f"{self.family.api_name}-{self.chips * self.family.cores}"

    def check_mesh(self, mesh: ParallelConfig) -> None:
        mesh.mesh_shape(self.chips * self.family.devices, f"a {self.name}")

    def sizes(self) -> "list[Slice]":
        """The slices of this family, the smallest first."""
        return [each for each in SLICES.values() if each.family is self.family]


SLICES = {
    name: Slice(name, family, shape)
    for prefix, family in _FAMILIES.items()
    for shape in family.shapes
    for name in [f"{prefix}-{math.prod(shape) * family.cores}"]
}


def known_slice(name: str) -> Slice | None:
    return SLICES.get(name.replace("v5litepod", "v5e"))


def find_slice(name: str) -> Slice:
    if found := known_slice(name):
        return found
    sizes = [known for known in SLICES if known.split("-")[0] == name.split("-")[0]]
    hint = f"the sizes are {', '.join(sizes)}" if sizes else f"the families are {', '.join(_FAMILIES)}"
    raise UserError(f"unknown hardware {name!r}; {hint}")


class GpuModel(NamedTuple):
    """A GPU's properties, which XLA's compiler would otherwise ask of the driver, and its rated speed."""

    title: str
    generation: int  # the major compute capability
    cores: int  # streaming multiprocessors
    lanes: int  # float32 units in a core
    gigahertz: float
    shared_memory: int  # of a core, in bytes
    cache: int  # level 2, in bytes
    memory: int
    flops: float
    bandwidth: float


_GPUS = {
    "a100": GpuModel(
        "A100-SXM4-80GB", 8, 108, 64, 1.41, 164 * 2**10, 40 * 2**20, 81_157 * 2**20, 312e12, 2039e9
    ),
    "h100": GpuModel(
        "H100 80GB HBM3", 9, 132, 128, 1.98, 228 * 2**10, 50 * 2**20, 81_008 * 2**20, 989e12, 3352e9
    ),
}
_GPUS_A_HOST = 8
_USUAL_COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_JAX_MEMORY_SHARE = 0.75  # of a GPU, unless XLA_PYTHON_CLIENT_MEM_FRACTION asks for more


class Gpus(NamedTuple):
    name: str
    model: GpuModel
    chips: int

    @property
    def workers(self) -> int:
        return math.ceil(self.chips / _GPUS_A_HOST)

    @property
    def topology(self) -> str:
        """The hosts, and the GPUs of each, such as 2x8."""
        return f"{self.workers}x{self.chips // self.workers}"

    @property
    def chip(self) -> Chip:
        model = self.model
        return Chip(model.title, _JAX_MEMORY_SHARE * model.memory, model.flops, model.bandwidth)

    def check_mesh(self, mesh: ParallelConfig) -> None:
        mesh.mesh_shape(self.chips, self.name)

    def sizes(self) -> "list[Gpus]":
        """The usual numbers of these GPUs, the fewest first."""
        family = self.name.split("-")[0]
        return [Gpus(family + f"-{count}" * (count > 1), self.model, count) for count in _USUAL_COUNTS]


def find_hardware(name: str) -> Slice | Gpus:
    """Looks up a TPU slice or GPUs by name: `h100` is one GPU, and `h100-8` is eight."""
    family = name.split("-")[0]
    if family not in _GPUS:
        if family in _FAMILIES or known_slice(name):
            return find_slice(name)
        raise UserError(f"unknown hardware {name!r}; the families are {', '.join([*_GPUS, *_FAMILIES])}")
    count = re.fullmatch(r"\w+(?:-([1-9]\d{0,3}))?", name)
    chips = int(count[1] or 1) if count else 0
    if not chips or (chips > _GPUS_A_HOST and chips % _GPUS_A_HOST):
        raise UserError(
            f"unknown hardware {name!r}; write {family} for one GPU, or {family}-N for up to "
            f"{_GPUS_A_HOST} on one host or for whole hosts of {_GPUS_A_HOST}"
        )
    return Gpus(name, _GPUS[family], chips)
