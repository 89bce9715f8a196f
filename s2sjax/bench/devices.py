"""Gives the systems under comparison the same device, with TF32 turned off."""

import os
from collections.abc import Sequence
from typing import Any

from s2sjax.bench.process import Environment, Process
from s2sjax.errors import UserError

_TRUE_FLOAT32 = {
    "NVIDIA_TF32_OVERRIDE": "0",
    "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": None,
    "JAX_DEFAULT_MATMUL_PRECISION": None,
}


def first_device(deadline: float | None = None) -> dict[str, Any]:
    """Finds the `platform` and `kind` of the device that JAX would use, and the `bytes` it would take."""
    if os.environ.get("JAX_PLATFORMS") == "cpu":
        return {"platform": "cpu", "kind": "cpu", "bytes": None}
    # In another process, since one that has seen a TPU holds it until it ends.
    with Process("JAX", __name__, tuned_for="decoding", deadline=deadline) as probe:
        return probe.call("_ask_jax")


def _ask_jax() -> dict[str, Any]:
    import jax

    device = jax.local_devices()[0]
    room = (device.memory_stats() or {}).get("bytes_limit")
    return {"platform": device.platform, "kind": device.device_kind, "bytes": room}


def one_device(platform: str) -> Environment:
    """The variables that confine a process to one accelerator, or else to the CPU's cores."""
    if platform == "gpu":
        return _TRUE_FLOAT32 | {"CUDA_VISIBLE_DEVICES": os.getenv("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    if platform == "tpu":
        bounds = dict.fromkeys(("TPU_PROCESS_BOUNDS", "TPU_CHIPS_PER_PROCESS_BOUNDS"), "1,1,1")
        chip = os.getenv("TPU_VISIBLE_CHIPS", "0").split(",")[0]
        return _TRUE_FLOAT32 | bounds | {"TPU_VISIBLE_CHIPS": chip}
    return _TRUE_FLOAT32 | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


def shared_device(systems: Sequence[str]) -> Environment:
    """The variables for systems that take turns on one device. A lone system keeps all the devices."""
    if len(systems) == 1:
        return {}
    if (platform := first_device()["platform"]) == "tpu":
        raise UserError(
            f"a TPU serves one process at a time, so {systems[0]} and {systems[1]} cannot take turns on it; "
            "time one alone, or run `s2sjax bench suite`"
        )
    return one_device(platform)


def peer_device(*, has_gpu: bool) -> str:
    """Names the device that `one_device` has chosen, as PyTorch and CTranslate2 do."""
    if not os.environ.get("CUDA_VISIBLE_DEVICES"):
        return "cpu"
    if not has_gpu:
        raise UserError("s2sjax runs on the GPU, and this build of the peer cannot")
    return "cuda"
