"""Compiles a function of a model once for each shape, and keeps the program in memory and on disk.

JAX's own cache is keyed by the traced program, so every process would still trace it. This one is keyed
by what decides the trace: our code, the model's structure, the arguments' shapes and the machine.
"""

import contextlib
import os
import pickle
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jaxlib
from flax import __version__ as flax_version
from jax.experimental import serialize_executable

from s2sjax import disk_cache, machine, platforms
from s2sjax.forks import check_not_forked
from s2sjax.waiting import waiting

MOST_IN_MEMORY = 96  # a large one holds hundreds of memory maps, of which a process may have 65,530
_TRACING_SETTINGS = ("jax_enable_x64", "jax_threefry_partitionable", "jax_disable_most_optimizations")

_programs: OrderedDict[Hashable, jax.stages.Compiled] = OrderedDict()
_looking, _compiling = threading.Lock(), threading.Lock()


def program_for(
    name: Hashable, lower: Callable[[], jax.stages.Lowered], devices: Sequence[Any], *, on_disk: bool
) -> jax.stages.Compiled:
    """Finds or compiles the program that `name` stands for. On disk it goes by the name's `repr`."""
    check_not_forked()
    settings = [jax.config.values.get(setting) for setting in _TRACING_SETTINGS]
    key = (name, *devices, *settings)
    if known := _recall(key):
        return known
    with _compiling:  # one at a time, as that takes much memory
        if known := _recall(key):
            return known
        on_disk = on_disk and jax.config.jax_enable_compilation_cache  # type: ignore[attr-defined]
        stored = disk_cache.key_of("program", name, settings, _machine(devices))
        if not (program := _read(stored, devices) if on_disk else None):
            with waiting("Compiling for a new shape of batch"):
                program = lower().compile(platforms.search_compiler_options(devices[0].platform))
            if on_disk:
                disk_cache.write(stored, pickle.dumps(serialize_executable.serialize(program)))
            machine.release_freed_memory()
        with _looking:
            _programs[key] = program
            while len(_programs) > MOST_IN_MEMORY:
                _programs.popitem(last=False)
        return program


def forget() -> None:
    """Lets go of every compiled program in memory, JAX's own among them."""
    with _looking:
        _programs.clear()
    jax.clear_caches()


def _read(key: str, devices: Sequence[Any]) -> jax.stages.Compiled | None:
    if (kept := disk_cache.read(key)) is not None:
        with contextlib.suppress(Exception):  # pickle and XLA raise many kinds, and compiling mends them all
            code, takes, gives = pickle.loads(kept.data)
            return serialize_executable.deserialize_and_load(code, takes, gives, devices[0].client, devices)
    return None


def _recall(key: Hashable) -> jax.stages.Compiled | None:
    with _looking:
        if key in _programs:
            _programs.move_to_end(key)
        return _programs.get(key)


def _machine(devices: Sequence[Any]) -> object:
    versions = (jax.__version__, jaxlib.__version__, flax_version, devices[0].client.platform_version)
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    return versions, flags, machine.cpu_features(), [(device.id, device.device_kind) for device in devices]
