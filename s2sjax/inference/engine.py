"""Runs searches on all of the machine: sharded over its devices, or side by side on a CPU's cores."""

import threading
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from s2sjax import machine
from s2sjax.inference.shapes import is_large
from s2sjax.interface import Seq2Seq, Specials
from s2sjax.search.config import SearchConfig
from s2sjax.search.problem import Hypotheses, Request
from s2sjax.search.run import search

_MOST_WORKERS = 8


class Job(NamedTuple):
    request: Request
    max_length: int


class Engine:
    def __init__(self, model: Seq2Seq, specials: Specials) -> None:
        devices = jax.local_devices()
        self.devices, self.specials = len(devices), specials
        self.is_large = is_large(model)
        self._mesh = Mesh(np.array(devices), "batch")
        self.model = jax.device_put(model, NamedSharding(self._mesh, P()) if self.devices > 1 else devices[0])
        # A step's matmuls are too small to share out, so each core is better off with its own batch.
        lone_cpu = self.devices == 1 and devices[0].platform == "cpu"
        self._workers = min(machine.cores(), _MOST_WORKERS) if lone_cpu else 2
        self._programs: dict[Hashable, jax.stages.Compiled] = {}
        self._compiling = threading.Lock()

    def run(self, jobs: Sequence[Job], config: SearchConfig) -> list[Hypotheses]:
        with ThreadPoolExecutor(self._workers) as pool:
            return list(pool.map(lambda job: jax.device_get(self.search(job, config)), jobs))

    def search(self, job: Job, config: SearchConfig) -> Hypotheses:
        key = (job.request.source.ids.shape, job.max_length, config)
        if key not in self._programs:
            # The compiler needs more memory than a search does, so new shapes take turns at it.
            with self._compiling:
                if key not in self._programs:
                    self._programs[key] = self._compile(job, config)
                    machine.release_freed_memory()
        return self._programs[key](self.model, job.request)

    def _compile(self, job: Job, config: SearchConfig) -> jax.stages.Compiled:
        arguments = (self.model, job.request, config, self.specials, job.max_length, self.is_large)
        if self.devices == 1:
            return search.lower(*arguments).compile()
        return _sharded_search.lower(*arguments, self._mesh).compile()


@partial(jax.jit, static_argnums=(2, 3, 4, 5, 6))
def _sharded_search(
    model: Seq2Seq,
    request: Request,
    config: SearchConfig,
    specials: Specials,
    max_length: int,
    shrink: bool,
    mesh: Mesh,
) -> Hypotheses:
    """Each device searches its own rows to the end, and waits for no other on the way."""
    local = partial(search, config=config, specials=specials, max_length=max_length, shrink=shrink)
    rows = P("batch")
    return jax.shard_map(local, mesh=mesh, in_specs=(P(), rows), out_specs=rows, check_vma=False)(
        model, request
    )
