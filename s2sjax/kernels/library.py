"""Builds the kernels for this very CPU at their first use, and hands them to XLA."""

import contextlib
import ctypes
import functools
import logging
import os
import platform
import shlex
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import jax
import jaxlib

from s2sjax import disk_cache, machine
from s2sjax.waiting import waiting

SOURCES = Path(__file__).parent / "cpp"
FLAGS = ("-std=c++17", "-O2", "-ftree-vectorize", "-fno-strict-aliasing", "-pthread")
_TARGETS = (
    *("dense", "top_k", "dense_top_k", "draw", "norm"),
    *("pack_memory", "attend", "allocate", "write_cache", "attend_to_cache"),
)
_MOST_HELPERS = 7

_log = logging.getLogger(__name__)
_lock = threading.RLock()
_busy_cores = 0


def load() -> ctypes.CDLL | None:
    """Builds and loads the kernels once. If that fails, it warns and returns None."""
    with _lock:
        return _load()


@functools.cache
def _load() -> ctypes.CDLL | None:
    native = "-march=native" if platform.machine() == "x86_64" else "-mcpu=native"
    compiler, extra = shlex.split(os.environ.get("CXX") or "c++"), shlex.split(os.environ.get("CXXFLAGS", ""))
    command = [*compiler, *FLAGS, native, "-shared", "-fPIC", *extra]
    # By the CPU's features, and not by its name, which a virtual machine may make up.
    code = [path.read_bytes() for path in sorted(SOURCES.iterdir())]
    key = disk_cache.key_of(
        "kernels", code, command, jaxlib.__version__, machine.cpu_features(), own_code=False
    )
    try:
        with tempfile.TemporaryDirectory() as folder:
            path, library = Path(folder, "kernels.so"), None
            if (kept := disk_cache.read(key)) is not None:
                path.write_bytes(kept.data)
                with contextlib.suppress(OSError):  # it was built for another system's libraries
                    library = ctypes.CDLL(str(path))
            if library is None:
                source = str(SOURCES / "handlers.cc")
                _build([*command, "-isystem", jax.ffi.include_dir(), source, "-o", str(path)])
                library = ctypes.CDLL(str(path))
                disk_cache.write(key, path.read_bytes())
    except OSError as error:
        _log.warning(f"Decoding more slowly, as the C++ kernels could not be built and loaded: {error}")
        return None
    for name in _TARGETS:
        handler = jax.ffi.pycapsule(getattr(library, f"s2sjax_{name}"))
        jax.ffi.register_ffi_target(f"s2sjax_{name}", handler, platform="cpu")
    return library


def _build(command: list[str]) -> None:
    with waiting("Building the CPU kernels, once for this machine"):
        build = subprocess.run(command, capture_output=True, errors="replace")
    if build.returncode:
        errors = (line for line in build.stderr.splitlines() if "error" in line)
        raise OSError(next(errors, f"{command[0]} failed"))


@contextlib.contextmanager
def occupying(cores: int) -> Iterator[None]:
    """Marks cores as busy with a search. The kernels share their work with the other cores."""
    _occupy(cores)
    try:
        yield
    finally:
        _occupy(-cores)


def _occupy(cores: int) -> None:
    global _busy_cores
    with _lock:
        _busy_cores += cores
        if (library := _load()) and _busy_cores:
            library.s2sjax_set_idle_cores(max(0, min(machine.cores() - _busy_cores, _MOST_HELPERS)))
