"""The one way from texts to a model's outputs."""

import asyncio
import contextlib
import logging
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax

from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import LENGTH_KEYS
from s2sjax.inference.engine import Engine
from s2sjax.inference.inspection import inspected
from s2sjax.inference.jobs import Job
from s2sjax.inference.mbr import by_utility
from s2sjax.inference.reading import as_they_come, by_windows
from s2sjax.inference.results import Input, Result
from s2sjax.inference.scheduler import Scheduler
from s2sjax.inference.task import Task
from s2sjax.inference.unknowns import with_unknowns_filled
from s2sjax.parallel import hosts
from s2sjax.waiting import waiting

_BATCHES_IN_WINDOW, _LARGEST_WINDOW = 32, 2**16

T = TypeVar("T")

_log = logging.getLogger(__name__)


class Generator:
    """Decodes with one model, under any options.

    Args:
        bundle: The model and its tokenizer.
        cached: Whether converted weights are kept on disk, for a model that will be opened again.
        one_precision: Whether to let go of the original weights once they are converted, to save memory.
        across_hosts: Whether all hosts make the same calls, and share the work.
        engine: The class that runs the searches.
    """

    def __init__(
        self,
        bundle: Bundle,
        *,
        cached: bool = True,
        one_precision: bool = False,
        across_hosts: bool = False,
        engine: type[Engine] = Engine,
    ) -> None:
        # Tasks get the model's shapes alone, so that none of them keeps the weights alive.
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), bundle.model)
        self.bundle, self.model = bundle._replace(model=shapes) if one_precision else bundle, bundle.model
        self._cached, self._engine_class = cached, engine
        self.across_hosts = across_hosts and hosts.count() > 1
        self._schedulers: dict[tuple[str, int | None], Scheduler] = {}
        self._converting = threading.Lock()
        self._dropped: set[str] = set()  # inherited limits, of which the user has been told

    def task(self, *options: Mapping[str, Any]) -> Task:
        """Resolves layers of options over the model's own, and says which earlier ones they set aside."""
        task, layers = Task.of(self.bundle, *options), [*self.bundle.defaults, *options]
        config = task.config
        for key in LENGTH_KEYS - config.model_fields_set - self._dropped:
            if given := [layer[key] for layer in layers if layer.get(key)]:
                self._dropped.add(key)
                [other] = LENGTH_KEYS - {key}
                _log.warning(
                    f"The model's {key} of {given[-1]} is dropped, since {other} is {getattr(config, other)}"
                )
        if "glossary" not in config.model_fields_set and any(layer.get("glossary") for layer in layers):
            _log.warning(f"The glossary is set aside, since the strategy is {config.strategy} and not beam")
        return task

    def run(self, task: Task, inputs: Iterable[Input], *, live: bool = False) -> Iterator[Result]:
        """Yields each input's result, in order. Closing the iterator frees the rows of the rest.

        `live` inputs may be slow to come, so each is answered as soon as it is done. At a batch size of 1,
        that is before the next is read.
        """
        scheduler, under_way, caller = self.scheduler(task), weakref.WeakSet[Job](), object()
        size = min(scheduler.rows(task) * scheduler.engine.workers * _BATCHES_IN_WINDOW, _LARGEST_WINDOW)
        live = live and not scheduler.engine.spans_hosts  # whose lines would not arrive alike
        size = 1 if live and task.config.batch_size == 1 else size

        def submit(window: Sequence[Input]) -> list[Job]:
            under_way.update(jobs := scheduler.jobs(task, window))
            scheduler.submit(jobs, caller, may_close=not live or size == 1)
            return jobs

        if size == 1:
            windows: Any = (submit([given]) for given in inputs)
        else:
            windows = (as_they_come if live else by_windows)(inputs, submit, size)
        try:
            with contextlib.closing(windows):
                for jobs in windows:
                    yield from self._results(task, jobs)
        finally:
            _cancel(under_way)

    async def run_async(self, task: Task, inputs: Sequence[Input]) -> list[Result]:
        """Gives each input's result, and holds no thread while it waits. Cancelling it frees the rows."""
        scheduler = await asyncio.to_thread(self.scheduler, task)
        jobs = await asyncio.to_thread(scheduler.jobs, task, inputs)
        try:
            scheduler.submit(jobs, object())
            for job in jobs:
                await asyncio.wrap_future(job.found)
        finally:
            _cancel(jobs)
        return await asyncio.to_thread(self._results, task, jobs) if jobs else []

    def divided(self, task: Task, work: Callable[[slice], Sequence[T]], inputs: Sequence[Any]) -> Sequence[T]:
        """Gives each host a slice of the inputs to work on, and returns all their results in order.

        Hosts that share a copy of the model all work on everything.
        """
        if not self.across_hosts:
            return work(slice(0, len(inputs)))
        hosts.check_same(inputs, "the inputs are not those that the first host has")
        if self.scheduler(task).engine.spans_hosts:
            return work(slice(0, len(inputs)))
        return hosts.divided(work, len(inputs))

    def scheduler(self, task: Task) -> Scheduler:
        """The scheduler of the weights as the task wants them. The first call puts them on the devices."""
        form, specials = (task.config.precision, task.config.shards), self.bundle.tokenizer.specials
        with contextlib.nullcontext() if form in self._schedulers else self._converting:
            if form not in self._schedulers:
                engine = self._engine_class(
                    self.model, specials, *form, keep=self._cached, across_hosts=self.across_hosts
                )
                self._schedulers[form], self.model = Scheduler(engine), self.bundle.model
        return self._schedulers[form]

    def engine(self, task: Task) -> Engine:
        return self.scheduler(task).engine.with_specials(task.bundle.tokenizer.specials)

    def _results(self, task: Task, jobs: Sequence[Job]) -> list[Result]:
        first, last, engine = jobs[0].input.line, jobs[-1].input.line, self.engine(task)
        with waiting(f"Decoding line {first:,}" + f" to {last:,}" * (last > first)):
            results = with_unknowns_filled(engine, task, [job.result() for job in jobs])
            results = [by_utility(result, task.utility) for result in results] if task.utility else results
            results = [result._replace(outputs=result.outputs[: task.config.n_best]) for result in results]
            return inspected(engine, results)


def _cancel(jobs: Iterable[Job]) -> None:
    for job in list(jobs):
        job.found.cancel()
