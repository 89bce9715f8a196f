"""Holds a model's weights on the devices, and runs compiled functions of it there."""

import contextlib
import copy
import threading
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import psutil
from flax import nnx

from s2sjax import disk_cache, machine
from s2sjax.errors import UserError
from s2sjax.inference.placement import mesh_here, on_mesh, own_part, placed, row_shardings
from s2sjax.inference.precision import for_platform, in_shards, is_built_in, number_bytes
from s2sjax.inference.programs import program_for
from s2sjax.inference.shapes import Capacity, is_large
from s2sjax.interface import Accelerated, Seq2Seq, Specials, Tokens, can_refill
from s2sjax.kernels import library
from s2sjax.parallel import hosts
from s2sjax.parallel.shards import on_host, spans_hosts
from s2sjax.search.problem import Hypotheses, Problem, Request, Step
from s2sjax.search.rules import Rules
from s2sjax.search.run import Rescored, rescore, solve

_MOST_WORKERS = 8
_MOST_WORKER_BYTES = 8e9  # in a container, the machine's memory is not all ours
# Two programs with collectives would deadlock, if two devices began them in different orders.
_COLLECTIVES = threading.Lock()


class Engine:
    refills = True  # whether to refill rows wherever the model can; benchmarks turn it off
    least_length = 0  # of the sources that an open batch has room for

    def __init__(
        self,
        model: Seq2Seq,
        specials: Specials,
        precision: str = "float32",
        shards: int | None = None,
        *,
        keep: bool = False,
        across_hosts: bool = False,
    ) -> None:
        """Converts the weights and puts them on the devices.

        With `keep`, they also stay on disk. With `across_hosts`, all hosts make the engine together.
        """
        _check_finite(model)
        mesh = mesh_here(model, precision, shards, across_hosts=across_hosts)
        self._mesh = own_part(mesh)
        self._devices, self.spans_hosts = list(self._mesh.devices.flat), self._mesh.is_multi_process
        self.copies, self.shards = self._mesh.devices.shape
        self.specials, self.platform = specials, self._devices[0].platform
        if self.shards > 1:
            ready = in_shards(model, precision, self.platform, partial(placed, mesh=mesh))
        else:
            model = placed(model, mesh) if any(map(spans_hosts, jax.tree.leaves(model))) else model
            ready = for_platform(model, precision, self.platform, keep=keep)
        self.model = placed(ready, mesh)
        self._weights, self._structure = jax.tree.flatten(self.model)
        # Only our own code is part of a key on disk. Hosts that share a program must all compile it.
        self._on_disk = is_built_in(model) and not self.spans_hosts
        description = _describe(self.model) if self._on_disk else self._structure
        self._name = (description, repr(_shapes(self._weights)), self.shards)

        self.has_kernels, self.is_large = isinstance(ready, Accelerated), is_large(model)
        self.size = sum(weight.size for weight in jax.tree.leaves(model))
        self.refills = self.refills and can_refill(model)
        # Finer shapes save padding. The kernels skip it, and in a small model it costs less than compiling.
        self.fine_shapes = self.is_large and not self.has_kernels
        # A step's matmuls are small, so each core is better off with its own batch while there are enough.
        lone_cpu = len(self._devices) == 1 and self.platform == "cpu"
        self.workers = min(machine.cores(), _MOST_WORKERS) if lone_cpu else 1
        share = min(
            psutil.virtual_memory().total / self.workers / jax.local_device_count(), _MOST_WORKER_BYTES
        )
        limit = (jax.local_devices()[0].memory_stats() or {"bytes_limit": share})["bytes_limit"]
        limit = min(hosts.gather(limit)) if self.spans_hosts else limit
        cached = number_bytes(precision, has_kernels=self.has_kernels) / self.shards
        self.capacity = Capacity.of(model, self.platform, limit, cached, has_kernels=self.has_kernels)

    def with_specials(self, specials: Specials) -> "Engine":
        """Copies the engine, for a multilingual model that starts each language with its own token."""
        engine = copy.copy(self)
        engine.specials = specials
        return engine

    def occupying(self) -> contextlib.AbstractContextManager[None]:
        """Marks the caller's cores as busy, so that the kernels borrow only the others."""
        return library.occupying(self.copies) if self.has_kernels else contextlib.nullcontext()

    def search(self, request: Request, rules: Rules) -> tuple[Hypotheses, Step]:
        """Searches a closed batch. Returns the outputs, and the steps that each sentence took."""
        return on_host(self.call(_search, request, rules))

    def rescore(self, source: Tokens, target: Tokens) -> Rescored:
        """Teacher-forces a batch, whose rows are a multiple of the copies."""
        return on_host(self.call(_rescore, (source, target)))

    def call(
        self, function: Callable[..., Any], rows: Any, shared: Any = None, *, donated: Any = None
    ) -> Any:
        """Starts function(model, rows, shared, specials), compiling it first if need be.

        What is `donated` is passed in a pair with the rows, and its memory is used for the results. Programs
        take flat lists, so that neither calling nor loading one walks the model.
        """
        given, on_disk = jax.tree.leaves(donated), self._on_disk and not _has_callers_code(shared)
        data, structure = jax.tree.flatten((rows if donated is None else (donated, rows), shared))

        def flat(weights: list[Any], given: list[Any], others: list[Any]) -> Any:
            local = on_mesh(partial(function, specials=self.specials), self._mesh)
            return local(
                jax.tree.unflatten(self._structure, weights), *jax.tree.unflatten(structure, given + others)
            )

        def lower() -> jax.stages.Lowered:
            # A new name keeps JAX's cache from serving it: a program read from there cannot be saved again.
            flat.__name__ = f"{function.__name__}_{uuid.uuid4().hex}" if on_disk else function.__name__
            # Only a divided copy needs the results' structure, which takes a second trace.
            structures = jax.eval_shape(flat, *arguments) if self.shards > 1 else 0
            results = row_shardings(structures, self._mesh)
            return jax.jit(flat, donate_argnums=1, out_shardings=results).lower(*arguments)

        arguments = (self._weights, given, data[len(given) :])
        name = (function.__name__, self._name, self.specials, structure, _shapes(data))
        program = program_for(name, lower, self._devices, on_disk=on_disk)
        if self.shards > 1:
            with _COLLECTIVES:
                return jax.block_until_ready(program(*arguments))
        # A CPU starts programs in order, so one that waited for its inputs would hold up the other workers'.
        return jax.block_until_ready(program(*arguments)) if self.workers > 1 else program(*arguments)


def _has_callers_code(shared: Any) -> bool:
    nodes = jax.tree.leaves(shared, lambda node: isinstance(node, Rules))
    return any(isinstance(node, Rules) and node.process for node in nodes)


def _check_finite(model: Seq2Seq) -> None:
    """Refuses weights that hold a NaN or an infinity. A bias of minus infinity only rules a token out."""
    for path, leaf in jax.tree.leaves_with_path(model):
        has_floats = leaf.size and jax.dtypes.issubdtype(leaf.dtype, np.floating)  # a PRNG key has none
        if has_floats and not np.isfinite([leaf.max(), leaf.min() if leaf.ndim > 1 else 0]).all():
            name = jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")
            raise UserError(f"the model's weights are not finite: {name} holds a NaN or an infinity")


def _search(model: Seq2Seq, request: Request, rules: Rules, specials: Specials) -> tuple[Hypotheses, Step]:
    return solve(Problem.encoded(model, request, rules, specials))


def _rescore(model: Seq2Seq, pairs: tuple[Tokens, Tokens], shared: None, specials: Specials) -> Rescored:
    return rescore(model, *pairs, specials.start)


def _shapes(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple((array.shape, array.dtype) for array in arrays)


def _describe(model: Seq2Seq) -> str:
    """Every module's class and settings, in a form that is the same in the next process."""
    plain = (bool, int, float, str, tuple, type(None))
    nodes = [
        (path, type(node).__name__, [(k, v) for k, v in sorted(vars(node).items()) if type(v) in plain])
        for path, node in nnx.iter_graph(model)
        if isinstance(node, nnx.Module)
    ]
    return disk_cache.key_of("model", nodes)
