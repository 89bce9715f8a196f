"""What this computer has, and the settings of a whole process that make JAX fast on it.

Only the command line and workers call `prepare_process`. A program that imports s2sjax keeps its settings.
"""

import atexit
import contextlib
import ctypes
import functools
import gc
import logging
import os
import platform
import re
import shutil
import tempfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import platformdirs

from s2sjax.permissions import exposure, make_private

_MOST_CPU_DEVICES = 4
_MOST_CACHED_BYTES = 2 * 10**9
_TRAINING_FLAGS = {"xla_cpu_prefer_vector_width": "512"}  # where the CPU has them
# With no core to spare, an operation that is handed to another thread only waits, and leaves its cache.
_CORE_FOR_EACH_FLAGS = {
    "xla_cpu_multi_thread_eigen": "false",
    "xla_cpu_enable_concurrency_optimized_scheduler": "false",
}
# Hosts decode batches of different shapes, so none may wait for another to compile the same program.
_DISTRIBUTED_FLAGS = {"xla_gpu_shard_autotuning": "false"}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -3, -4, -8  # from glibc's malloc.h

_log = logging.getLogger(__name__)


def cores() -> int:
    """Counts the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu_fact(name: str) -> str:
    """A line of Linux's /proc/cpuinfo, such as `flags`. It is empty on other systems."""
    return _fact(Path("/proc/cpuinfo"), name)


@functools.cache
def cpu_features() -> str:
    """The CPU's architecture and features, which decide whether compiled code runs here."""
    return f"{platform.machine()} {cpu_fact('flags') or cpu_fact('Features') or platform.node()}"


def cache_folder() -> Path:
    """Where the caches are. `private_cache` gives one that can be trusted."""
    return platformdirs.user_cache_path("s2sjax")


def private_cache(name: str) -> Path | None:
    """Makes that cache's folder if it can. Returns None, with a warning, if another user could write there.

    Programs and libraries are run from the caches, so whoever can write to one can act as this user.
    """
    folder = cache_folder().absolute() / name
    return folder if _claim(folder, within=folder.parent) else None


@functools.cache
def temporary_cache() -> Path:
    """A stand-in for a cache that cannot be used. It is removed when the process ends."""
    folder = tempfile.mkdtemp(prefix="s2sjax-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _claim(folder: Path, within: Path | None = None, variable: str = "XDG_CACHE_HOME") -> bool:
    """Makes the folder if it can, and tells whether it is the user's alone."""
    if not (cause := exposure(folder, within)) and not os.path.isdir(folder):
        with contextlib.suppress(OSError):
            make_private(folder)
        cause = exposure(folder, within)  # another user may have been quicker
    if cause:
        _say_once(f"The cache is not used, since {cause} ({variable} names another place)")
    return not cause


@functools.cache
def _say_once(line: str) -> None:
    _log.warning(line)


def peak_memory() -> int | None:
    """The most bytes that this process has had in memory, on Linux."""
    kilobytes = _fact(Path("/proc/self/status"), "VmHWM").removesuffix("kB")
    return 1024 * int(kilobytes) if kilobytes else None


def _fact(listing: Path, name: str) -> str:
    lines = (line.partition(":") for line in listing.read_text().split("\n")) if listing.exists() else ()
    return next((value.strip() for key, _, value in lines if key.strip() == name), "")


def describe() -> dict[str, object]:
    """The hardware and the versions, for a record of results."""
    import jax

    packages = ("s2sjax", "jax", "flax", "optax", "sacrebleu")
    return {
        "cpu": cpu_fact("model name") or platform.machine(),
        "cores": cores(),
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}",
        "python": platform.python_version(),
        **{package: metadata.version(package) for package in packages},
    }


def in_words(description: Mapping[str, Any]) -> str:
    """Puts the hardware of a record from `describe` into a phrase."""
    count, devices = description["cores"], description["devices"]
    accelerator = "" if devices.endswith(" x cpu") else f", {devices}"
    return f"{count} core{'s' * (count > 1)} of {description['cpu']}{accelerator}"


def prepare_process(
    *, training: bool = False, distributed: bool = False, detect_cluster: bool = False
) -> None:
    """Tunes this process for JAX, before JAX is imported. What the user has set stays, if it is safe."""
    has_tpu = any(Path("/dev").glob("accel[0-9]*")) or any(Path("/dev/vfio").glob("[0-9]*"))
    has_gpu = any(Path("/dev", name).exists() for name in ("nvidiactl", "dxg", "kfd"))
    if not (has_tpu or has_gpu) or os.environ.get("JAX_PLATFORMS") == "cpu":
        _tune_allocator(keep_freed=training)  # an accelerator's scratch space is not the host's
    if not has_gpu:  # or the gpu-compiler extra would ask for libraries that only a GPU needs
        os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")
    os.environ.setdefault("EPATH_USE_TF", "0")  # or Orbax would import TensorFlow to reach a bucket
    gc.set_threshold(100_000)  # importing and tracing make many objects and little garbage
    _set_compilation_cache(training=training)
    # libtpu asks a cloud metadata server about its topology, which is of use only on a TPU machine.
    if not has_tpu and not detect_cluster:
        os.environ.setdefault("TPU_SKIP_MDS_QUERY", "1")
    # Data parallelism, with a device for each core, keeps a CPU busier than dividing every small matmul does.
    if training and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        os.environ.setdefault("JAX_NUM_CPU_DEVICES", str(min(cores(), _MOST_CPU_DEVICES)))
    if training:
        _add_xla_flags(_TRAINING_FLAGS | (_CORE_FOR_EACH_FLAGS if cores() <= _MOST_CPU_DEVICES else {}))
    if distributed:
        _add_xla_flags(_DISTRIBUTED_FLAGS)


def _set_compilation_cache(*, training: bool) -> None:
    """Keeps compiled train steps, in a folder that is safe. Searches are kept by `inference.programs`."""
    variable = "JAX_COMPILATION_CACHE_DIR"
    if named := os.environ.get(variable):
        if "://" not in named and not _claim(Path(named), variable=variable):
            del os.environ[variable]
    elif named is None and training and (own := private_cache("training")) and os.access(own, os.W_OK):
        os.environ[variable] = str(own)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_CACHED_BYTES))
    if os.environ.get(variable):
        # JAX would put XLA's autotuning cache there too. Any failure to read or write that one is fatal.
        os.environ.setdefault("JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES", "none")
        # JAX tells of a damaged entry only by a warning, and would leave it there for good.
        logging.captureWarnings(True)
        warned = logging.getLogger("py.warnings")
        warned.filters, warned.propagate = [_remove_damaged_entry], False
        warned.addHandler(logging.lastResort)  # type: ignore[arg-type]


def _remove_damaged_entry(warning: logging.LogRecord) -> bool:
    """Deletes the cache entry that a warning calls unreadable. Returns whether to show the warning."""
    damaged = re.search(r"Error reading persistent compilation cache entry for '(\w+)'", warning.getMessage())
    if damaged:
        with contextlib.suppress(OSError):
            for entry in Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob(f"{damaged[1]}-*"):
                entry.unlink()
    return not damaged


def _add_xla_flags(flags: dict[str, str]) -> None:
    given = os.environ.get("XLA_FLAGS", "")
    added = [f"--{name}={value}" for name, value in flags.items() if name not in given]
    os.environ["XLA_FLAGS"] = " ".join([*added, given]).strip()


def release_freed_memory() -> None:
    """Returns to the kernel what the process has freed but kept."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _tune_allocator(*, keep_freed: bool) -> None:
    """Gives glibc one arena, so that a thread can use what another has freed, and sets what it keeps.

    XLA allocates its scratch space anew for each call, and faulting it in again takes a quarter of a
    training step. A search's blocks of many sizes would instead leave a gigabyte of holes in the heap.
    """
    if platform.libc_ver()[0] == "glibc":
        keeping = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1}
        returning = {_M_MMAP_THRESHOLD: 2**22, _M_TRIM_THRESHOLD: 2**27}
        for option, value in {_M_ARENA_MAX: 1, **(keeping if keep_freed else returning)}.items():
            ctypes.CDLL(None).mallopt(option, value)
