"""Devices to compile for. They stand for chips that are not there, and nothing is run on them."""

import importlib.util
import os
from collections.abc import Sequence
from typing import Any

from jax.experimental import topologies

from s2sjax.cloud.hardware import GpuModel, Gpus, Slice
from s2sjax.errors import UserError

_OR_ESTIMATE = "or ask for a rough figure with --cpu-estimate"
_NO_GPU_COMPILER = (
    "compiling for a GPU needs XLA's CUDA plugin: install the gpu-compiler extra "
    f"(pip install '.[gpu-compiler]', Linux only), {_OR_ESTIMATE}"
)


def compile_devices(hardware: Slice | Gpus) -> Sequence[Any]:
    """Describes the hardware to its compiler. A program that is sharded on the result compiles for it.

    For a TPU, `TPU_SKIP_MDS_QUERY` must be set, or libtpu asks a cloud metadata server what it is on.
    """
    if isinstance(hardware, Gpus):
        try:
            return topologies.get_topology_desc(
                platform="cuda",
                target_config=_target_config(hardware.model),
                topology=f"1x{hardware.topology}",
            ).devices
        except NotImplementedError:
            raise UserError(_NO_GPU_COMPILER) from None
    options = topology_options(hardware)
    if not (os.environ.get("TPU_LIBRARY_PATH") or importlib.util.find_spec("libtpu")):
        raise UserError(
            f"compiling for a TPU {hardware.chip.compiler_name} needs libtpu: install the tpu extra "
            f"(pip install '.[tpu]', Linux only), {_OR_ESTIMATE}"
        )
    try:
        return topologies.get_topology_desc(platform="tpu", **options).devices
    except RuntimeError as error:
        raise UserError(f"libtpu cannot describe a {hardware.name}: {' '.join(str(error).split())}") from None


def topology_options(hardware: Slice) -> dict[str, Any]:
    """Describes a slice to libtpu."""
    shape, chips = hardware.shape, hardware.chips
    # Links wrap around on every axis of a solid slice of whole 4x4x4 cubes, and on a flat axis of 16.
    wrap = (chips >= 64,) * 3 if len(shape) == 3 else (shape[0] == 16, shape[1] == 16, False)
    return {
        "topology_name": f"{hardware.chip.compiler_name}:{hardware.topology}",
        "chip_config_name": "megacore" if hardware.family.cores == 2 else "default",  # one device a chip
        "chips_per_host_bounds": (2, 2, 1) if chips > 1 else (1, 1, 1),
        "num_slices": 1,
        "wrap": wrap,
    }


def _target_config(gpu: GpuModel) -> str:
    """Describes a GPU to XLA, as a `GpuTargetConfigProto`. The limits are those of all recent GPUs."""
    features = "ACCELERATED_FEATURES" if gpu.generation >= 9 else "NONE"
    return f"""
        platform_name: "CUDA"
        device_description_str: "NVIDIA {gpu.title}"
        dnn_version_info {{ major: 9 minor: 12 }}
        gpu_device_info {{
            cuda_compute_capability {{ major: {gpu.generation} feature_extension: {features} }}
            core_count: {gpu.cores} fpus_per_core: {gpu.lanes} clock_rate_ghz: {gpu.gigahertz}
            device_memory_size: {gpu.memory} memory_bandwidth: {round(gpu.bandwidth)}
            l2_cache_size: {gpu.cache}
            shared_memory_per_core: {gpu.shared_memory} shared_memory_per_block: {48 * 2**10}
            shared_memory_per_block_optin: {gpu.shared_memory - 2**10}
            registers_per_core_limit: {2**16} registers_per_block_limit: {2**16}
            threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
            thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
            block_dim_limit_x: {2**31 - 1} block_dim_limit_y: {2**16 - 1} block_dim_limit_z: {2**16 - 1}
        }}
    """
