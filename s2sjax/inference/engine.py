"""Runs searches on all of the machine: sharded over its devices, or side by side on a CPU's cores."""

import contextlib
import copy
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from s2sjax import disk_cache, machine
from s2sjax.errors import UserError
from s2sjax.inference.precision import for_platform, is_built_in
from s2sjax.inference.programs import program_for
from s2sjax.inference.shapes import is_large
from s2sjax.interface import Accelerated, Seq2Seq, Specials, Tokens
from s2sjax.kernels import library
from s2sjax.search.problem import Hypotheses, Request
from s2sjax.search.rules import Rules
from s2sjax.search.run import Rescored, rescore, search

_MOST_WORKERS = 8


class Job(NamedTuple):
    request: Request
    rules: Rules


def on_mesh(function: Callable[..., Any], mesh: Mesh) -> Callable[..., Any]:
    """Wraps function(model, rows, shared), so that each device takes its own rows and waits for no other.

    float32 is multiplied as float32, which on a GPU or TPU must be asked for.
    """

    def exact(*arguments: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments)

    if mesh.size == 1:
        return exact
    rows = P("batch")
    return jax.shard_map(exact, mesh=mesh, in_specs=(P(), rows, P()), out_specs=rows, check_vma=False)


class Engine:
    def __init__(
        self, model: Seq2Seq, specials: Specials, precision: str = "float32", *, keep: bool = False
    ) -> None:
        """Converts the weights and puts them on the devices. With `keep`, they also stay on disk."""
        _check_finite(model)
        self._devices = jax.local_devices()
        self.devices, self.specials, platform = len(self._devices), specials, self._devices[0].platform
        self._mesh = Mesh(np.array(self._devices), "batch")
        ready = for_platform(model, precision, platform, keep=keep)
        self._has_kernels = isinstance(ready, Accelerated)
        # Finer shapes save padding. The kernels skip it, and in a small model it costs less than compiling.
        self.fine_shapes = is_large(model) and not self._has_kernels
        self.model = jax.device_put(ready, NamedSharding(self._mesh, P()), may_alias=True)
        self._weights, self._structure = jax.tree.flatten(self.model)
        # Only our own code is part of a key on disk.
        self._on_disk = is_built_in(model)
        self._name = (_describe(self.model) if self._on_disk else self._structure, _shapes(self._weights))
        # A step's matmuls are small, so each core is better off with its own batch while there are enough.
        lone_cpu = self.devices == 1 and platform == "cpu"
        self._workers = min(machine.cores(), _MOST_WORKERS) if lone_cpu else 2

    def with_specials(self, specials: Specials) -> "Engine":
        """Copies the engine, for a multilingual model that starts each language with its own token."""
        engine = copy.copy(self)
        engine.specials = specials
        return engine

    def run(self, jobs: Sequence[Job]) -> list[Hypotheses]:
        searchers = ThreadPoolExecutor(self._workers)
        try:
            return list(searchers.map(self.search, jobs))
        finally:  # so that Ctrl-C need not wait for them
            searchers.shutdown(wait=False, cancel_futures=True)

    def search(self, job: Job) -> Hypotheses:
        return Hypotheses(*self.call(search, *job))

    def rescore(self, source: Tokens, target: Tokens) -> Rescored:
        """Teacher-forces a batch, whose rows are a multiple of the devices."""
        return Rescored(*self.call(_rescore, (source, target), None))

    def call(self, function: Callable[..., Any], rows: Any, shared: Any) -> Any:
        """Runs a function of the model, compiling it first if need be.

        Programs take and give flat lists, so that neither calling nor loading one walks the model.
        """
        data, structure = jax.tree.flatten((rows, shared))

        def flat(weights: list[Any], data: list[Any]) -> tuple[Any, ...]:
            local = on_mesh(partial(function, specials=self.specials), self._mesh)
            return tuple(
                local(jax.tree.unflatten(self._structure, weights), *jax.tree.unflatten(structure, data))
            )

        def lower() -> jax.stages.Lowered:
            # A new name keeps JAX's cache from serving it: a program read from there cannot be saved again.
            flat.__name__ = f"{function.__name__}_{uuid.uuid4().hex}" if self._on_disk else function.__name__
            return jax.jit(flat).lower(self._weights, data)

        name = (function.__name__, self._name, self.specials, str(structure), _shapes(data))
        program = program_for(name, lower, self._devices, on_disk=self._on_disk)
        with library.occupying(self.devices) if self._has_kernels else contextlib.nullcontext():
            return jax.device_get(program(self._weights, data))


def _check_finite(model: Seq2Seq) -> None:
    """Refuses weights that hold a NaN or an infinity. A bias of minus infinity only rules a token out."""
    for path, leaf in jax.tree.leaves_with_path(model):
        has_floats = leaf.size and jax.dtypes.issubdtype(leaf.dtype, np.floating)  # a PRNG key has none
        if has_floats and not np.isfinite([leaf.max(), leaf.min() if leaf.ndim > 1 else 0]).all():
            name = jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")
            raise UserError(f"the model's weights are not finite: {name} holds a NaN or an infinity")


def _rescore(model: Seq2Seq, pairs: tuple[Tokens, Tokens], shared: None, specials: Specials) -> Rescored:
    return rescore(model, *pairs, specials.start)


def _shapes(arrays: Sequence[Any]) -> str:
    return repr([(array.shape, array.dtype.name) for array in arrays])


def _describe(model: Seq2Seq) -> str:
    """Every module's class and settings, in a form that is the same in the next process."""
    plain = (bool, int, float, str, tuple, type(None))
    nodes = [
        (path, type(node).__name__, [(k, v) for k, v in sorted(vars(node).items()) if type(v) in plain])
        for path, node in nnx.iter_graph(model)
        if isinstance(node, nnx.Module)
    ]
    return disk_cache.key_of("model", nodes)
