"""Runs searches on all of the machine: sharded over its devices, or side by side on a CPU's cores."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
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

Program = Callable[[Seq2Seq, Request], Hypotheses]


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
        self._programs: dict[Hashable, Future[Program]] = {}

    def run(self, jobs: Sequence[Job], config: SearchConfig) -> list[Hypotheses]:
        """Later shapes compile while earlier ones search, but one at a time, as that takes much memory."""
        compiler, searchers = ThreadPoolExecutor(1), ThreadPoolExecutor(self._workers)

        def program(job: Job) -> Future[Program]:
            key = (job.request.source.ids.shape, job.max_length, config)
            known = self._programs.get(key)
            if known is None or known.cancelled():
                known = self._programs[key] = compiler.submit(self.compile, job, config)
            return known

        def search_with(compiled: Future[Program], job: Job) -> Hypotheses:
            return jax.device_get(compiled.result()(self.model, job.request))

        try:
            return list(searchers.map(search_with, map(program, jobs), jobs))
        finally:  # so that Ctrl-C need not wait for all of them
            compiler.shutdown(cancel_futures=True)
            searchers.shutdown(cancel_futures=True)

    def compile(self, job: Job, config: SearchConfig) -> Program:
        arguments = (self.model, job.request, config, self.specials, job.max_length, self.is_large)
        lowered = (
            search.lower(*arguments) if self.devices == 1 else _sharded_search.lower(*arguments, self._mesh)
        )
        compiled = lowered.compile()
        machine.release_freed_memory()
        return compiled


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
