"""Devices to compile for. They stand for a slice's chips, and nothing is run on them."""

import importlib.util
import os
from collections.abc import Sequence
from typing import Any

from s2sjax.cloud.hardware import Chip, Slice
from s2sjax.errors import UserError


def chip_of(hardware: Slice) -> Chip:
    if hardware.family.chip is None:
        raise UserError(f"plan does not know the chips of a {hardware.name}; it knows v4, v5e, v5p and v6e")
    return hardware.family.chip


def prepare_process(hardware: Slice, *, estimate: bool) -> None:
    """Call this before importing JAX. Even on a TPU machine, it keeps JAX off the chips."""
    chip_of(hardware)
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"  # or libtpu asks a cloud metadata server what it is on
    os.environ["JAX_PLATFORMS"] = "cpu"
    if estimate:
        os.environ["JAX_NUM_CPU_DEVICES"] = str(hardware.chips)
        os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # of machine code, which will never run
    elif not (os.environ.get("TPU_LIBRARY_PATH") or importlib.util.find_spec("libtpu")):
        raise UserError(
            "compiling for a TPU needs libtpu: install the tpu extra (pip install '.[tpu]', Linux only), "
            "or ask for a rough figure with --cpu-estimate"
        )


def topology_options(hardware: Slice) -> dict[str, Any]:
    """A slice as libtpu wants it described."""
    shape, chips = hardware.shape, hardware.chips
    # Links wrap around on every axis of a solid slice of whole 4x4x4 cubes, and on a flat axis of 16.
    wrap = (chips >= 64,) * 3 if len(shape) == 3 else (shape[0] == 16, shape[1] == 16, False)
    return {
        "topology_name": f"{chip_of(hardware).compiler_name}:{hardware.topology}",
        "chip_config_name": "megacore" if hardware.family.cores == 2 else "default",  # one device a chip
        "chips_per_host_bounds": (2, 2, 1) if chips > 1 else (1, 1, 1),
        "num_slices": 1,
        "wrap": wrap,
    }


def compile_devices(hardware: Slice, *, estimate: bool) -> Sequence[Any]:
    import jax
    from jax.experimental import topologies

    if estimate:
        return jax.devices("cpu")
    try:
        return topologies.get_topology_desc(platform="tpu", **topology_options(hardware)).devices
    except RuntimeError as error:
        raise UserError(f"libtpu cannot describe a {hardware.name}: {' '.join(str(error).split())}") from None
