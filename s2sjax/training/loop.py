"""The thin shell around the pure step: logging, validation, checkpoints and stopping.

Every host runs it. They decide only by what all of them know, so they stay in step.
"""

import collections
import contextlib
import dataclasses
import itertools
import logging
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from s2sjax.data.batches import Batch, BatchSource, Positions
from s2sjax.errors import UserError
from s2sjax.models.weights import Weights, named
from s2sjax.parallel import hosts
from s2sjax.parallel.strategy import Strategy
from s2sjax.runs.checkpoints import Checkpoint, Checkpoints
from s2sjax.runs.folder import RunFolder
from s2sjax.runs.metrics_writer import MetricsWriter
from s2sjax.runs.saver import Saver
from s2sjax.training.display import Display
from s2sjax.training.interruption import DeferredSignals, Interrupted
from s2sjax.training.progress import Progress
from s2sjax.training.step import Learner, StepReport, TrainState
from s2sjax.waiting import waiting

Validate = Callable[[Weights], dict[str, float]]
OnRecord = Callable[[dict[str, float]], object]
Made = TypeVar("Made")

# A step's report is read this many steps later, so the devices never wait for the host.
_STEPS_IN_FLIGHT = 2
_BATCHES_AHEAD = 4

_log = logging.getLogger(__name__)


class Loop:
    def __init__(
        self,
        learner: Learner,
        weights: Weights,
        devices: Strategy,
        folder: RunFolder,
        validate: Validate | None,
        on_record: OnRecord | None = None,
    ) -> None:
        """Starts from the folder's latest checkpoint, or if it has none, from `weights`."""
        self._config, self._devices = learner.config, devices
        self._validate, self._on_record = validate, on_record
        self._checkpoints = Checkpoints(folder.path)
        if saved := self._checkpoints.latest(for_training=True, onto=devices.sharding):
            state, self.progress = _from_checkpoint(saved, jax.eval_shape(learner.init, weights))
            self._state = devices.place(state)
            _log.info(f"Resuming {folder} after step {self.progress.step}")
        else:
            self._state, self.progress = devices.place(weights, learner.init), Progress()
        done = self.progress.step
        hosts.on_first(lambda: self._checkpoints.roll_back_to(done))
        self._saver = Saver(self._checkpoints, self._config.keep_checkpoints)
        recorded = done - (self.progress.validation_due or not done)
        self._metrics = MetricsWriter(folder, recorded) if hosts.is_first() else None
        self._display, self._signals = Display(done, self._config.steps), DeferredSignals()
        self._step = devices.compile(learner.step)
        self._learning_rate = learner.learning_rate and jax.jit(learner.learning_rate)
        self._reports: collections.deque[StepReport] = collections.deque()
        self._shapes: set[tuple[int, ...]] = set()  # of the batches that the step is compiled for
        self._positions: dict[str, Sequence[int]] = {}  # of this host's lanes, after the last step
        self._clock = time.perf_counter()

    def run(self, batches: BatchSource, *, validate_first: bool = False) -> None:
        """Trains to the last step, or until patience runs out. After a signal it raises `SystemExit`."""
        progress = self.progress
        with self._feed(batches) as feed, self._display, self._signals:
            try:
                with contextlib.suppress(Interrupted):
                    if validate_first and self._validate and not progress.step:
                        self._record(self._validated())  # with no checkpoint, so it is never the best
                        self._clock = time.perf_counter()
                    if progress.validation_due:
                        self._validate_saved_step()
                    self._take_steps(feed)
                self._saver.wait()
            finally:
                self._flush_metrics()
            signal = max(hosts.gather(self._signals.received))
        if signal:
            kept = f"with step {progress.step} saved" if progress.step else "before the first step"
            _log.warning(f"Stopped, {kept}. The same command resumes.")
            raise SystemExit(128 + signal)
        if progress.is_no_better_than_at_first():
            _log.warning(f"No checkpoint has a better validation {self._config.select_by} than step 0 had")

    @contextlib.contextmanager
    def _feed(self, batches: BatchSource) -> Iterator[Iterator[tuple[tuple[Batch, Positions], float]]]:
        """Opens the batches where the run stands, and makes them ahead of their steps."""
        devices, progress = self._devices, self.progress
        with contextlib.ExitStack() as stack:
            with waiting("Reading the first batch"):
                read = stack.enter_context(
                    batches.reading(devices.own_shards, devices.shards, progress.positions)
                )

            def make(step: int) -> tuple[Batch, Positions]:
                rows, positions = read(step)
                return devices.feed(rows), positions

            self._clock = time.perf_counter()
            steps = range(progress.step, self._config.steps)
            yield stack.enter_context(contextlib.closing(prefetched(make, steps)))

    def _take_steps(self, feed: Iterator[tuple[tuple[Batch, Positions], float]]) -> None:
        config, progress = self._config, self.progress
        for step, ((batch, positions), waited) in enumerate(feed, progress.step + 1):
            if progress.is_out_of_patience(config):
                _log.info(f"Stopping early: no better {config.select_by} in {progress.stale} validations")
                return
            # Asked before the step and read after it, so the devices have work while the hosts wait.
            signal = hosts.greatest(self._signals.received)
            with self._compiling(batch):
                self._state, report = self._step(self._state, batch)
            self._reports.append(report)
            self._positions |= positions
            progress.add_stall(waited)
            self._saver.check()

            last, stopping = step == config.steps, int(signal) > 0
            log = last or step % config.log_every == 0
            validate = self._validate is not None and (last or step % config.validate_every == 0)
            save = last or validate or stopping or step % config.checkpoint_every == 0
            self._read_reports(leave=0 if log or save else _STEPS_IN_FLIGHT)
            self._display.stepped(step, logged=log or validate)
            if log or save:
                progress.validation_due = validate
                if log and not validate:  # a validated step has one record, with its scores
                    self._record(self._take_figures())
                if save:
                    self._save()
                if validate and not stopping:
                    self._validate_saved_step()
                self._clock = time.perf_counter()
            if stopping:
                return

    def _compiling(self, batch: Batch) -> contextlib.AbstractContextManager[None]:
        shape = (*batch.source.ids.shape, *batch.target.ids.shape)
        if shape in self._shapes:
            return contextlib.nullcontext()
        self._shapes.add(shape)
        return waiting(
            "Compiling the training step" + " for another shape of batch" * (len(self._shapes) > 1)
        )

    def _read_reports(self, leave: int) -> None:
        """Adds all but the last `leave` steps to the progress, and ends a run that has diverged."""
        while len(self._reports) > leave:
            loss, tokens, norm = map(float, self._devices.fetch(self._reports.popleft()))
            if not math.isfinite(loss + norm):
                fault = f"the loss is {loss:.3g} and the gradient norm {norm:.3g}"
                if not _is_finite(self._devices.snapshot(self._state)):
                    fault += ", and the weights are not finite"
                raise self._divergence(self.progress.step + 1, fault)
            before, self._clock = self._clock, time.perf_counter()
            self.progress.add_step(loss, int(tokens), norm, self._clock - before)

    def _divergence(self, step: int, fault: str) -> UserError:
        self._saver.wait()
        kept = max(self._checkpoints.steps(), default=None)
        rate = "train.learning_rate" if self._learning_rate else "learning rate"
        intact = f" (checkpoint {kept} is intact)" if kept else ""
        return UserError(f"training diverged at step {step}: {fault}; try a lower {rate}{intact}")

    def _take_figures(self) -> dict[str, float]:
        """Returns and shows the training figures since the last logged step."""
        step, figures = self.progress.step, self.progress.take_recent()
        if self._learning_rate:
            figures["learning_rate"] = float(self._learning_rate(step - 1))
        figures["gradient_norm"] = self.progress.gradient_norm
        self._display.logged(step, figures)
        return figures

    def _validate_saved_step(self) -> None:
        """Validates a step after its save, so that one cut short loses nothing and is done on resuming."""
        self._record(self._take_figures() | self._validated())
        self._flush_metrics()
        self._saver.amend(self.progress.step, dataclasses.asdict(self.progress))
        self._clock = time.perf_counter()

    def _validated(self) -> dict[str, float]:
        """Runs a validation. A signal cuts it short, unless other hosts would be left waiting."""
        assert self._validate is not None
        progress = self.progress
        interruptible = self._signals.interrupting() if hosts.count() == 1 else contextlib.nullcontext()
        with waiting(f"Validating step {progress.step}"), interruptible:
            measured = self._validate(self._devices.one_copy(self._state.average or self._state.weights))
        progress.validation_due = False
        progress.add_validation(self._config, measured)
        self._display.validated(progress.step, measured, best=progress.best_step == progress.step)
        return {f"valid_{name}": value for name, value in measured.items()}

    def _record(self, figures: dict[str, float]) -> None:
        if self._metrics:
            self._metrics.write(self.progress.step, figures)
            if self._on_record is not None:
                self._on_record({"step": self.progress.step, **figures})

    def _flush_metrics(self) -> None:
        if self._metrics:
            self._metrics.flush()

    def _save(self) -> None:
        # A step's loss is that of the weights before it, so it says nothing of these.
        if not _is_finite(state := self._devices.snapshot(self._state)):
            raise self._divergence(self.progress.step, "the weights are not finite")
        self._flush_metrics()  # first, or a resumed run could lack records that it will not make again
        for positions in hosts.gather(self._positions):
            self.progress.positions = self.progress.positions | positions
        self._saver.start(self.progress.step, _as_checkpoint(state, self.progress))


def _is_finite(state: TrainState) -> bool:
    """Checks the weights alone, since an optimiser may keep an infinity, as its best loss so far."""
    return bool(_all_finite(jax.tree.leaves((state.weights, state.average))))


@jax.jit
def _all_finite(arrays: list[jax.Array]) -> jax.Array:
    return jnp.stack([jnp.isfinite(array).all() for array in arrays]).all()


def _as_checkpoint(state: TrainState, progress: Progress) -> Checkpoint:
    parts = {"weights": state.weights, "optimizer": named(state.optimizer), "average": state.average}
    return Checkpoint({name: part for name, part in parts.items() if part}, dataclasses.asdict(progress))


def _from_checkpoint(checkpoint: Checkpoint, like: TrainState) -> tuple[TrainState, Progress]:
    """Rebuilds the train state. `like` gives the structure of the optimiser's."""
    parts, progress = checkpoint.parts, Progress(**checkpoint.progress)
    wanted, stored = named(like.optimizer), parts.get("optimizer", {})
    if jax.tree.map(np.shape, wanted) != jax.tree.map(np.shape, stored):
        raise UserError(
            "the run was started with another optimiser, or with an Optax that lays out its state differently"
        )
    optimizer = jax.tree.unflatten(jax.tree.structure(like.optimizer), [stored[name] for name in wanted])
    step = np.array(progress.step, np.int32)
    return TrainState(step, parts["weights"], optimizer, parts.get("average")), progress  # type: ignore[arg-type]


def prefetched(
    make: Callable[[int], Made], steps: Iterable[int]
) -> Generator[tuple[Made, float], None, None]:
    """Yields `make(step)` for each step, made ahead on a thread, with the seconds spent waiting for it."""
    with ThreadPoolExecutor(1) as thread:
        orders = (thread.submit(make, step) for step in steps)
        queue = collections.deque(itertools.islice(orders, _BATCHES_AHEAD))
        while queue:
            asked = time.perf_counter()
            item = queue.popleft().result()
            waited = time.perf_counter() - asked
            queue.extend(itertools.islice(orders, 1))
            yield item, waited
