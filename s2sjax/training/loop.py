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
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

from s2sjax.data.batches import Batch, Batches
from s2sjax.errors import UserError
from s2sjax.models.weights import Weights, named
from s2sjax.parallel import hosts
from s2sjax.parallel.strategy import Strategy
from s2sjax.runs.checkpoints import Checkpoint, Checkpoints
from s2sjax.runs.folder import RunFolder
from s2sjax.runs.journal import Journal
from s2sjax.runs.saver import Saver
from s2sjax.training.display import Display
from s2sjax.training.interruption import Interrupted, Signals, deferred_signals
from s2sjax.training.progress import Progress
from s2sjax.training.step import Learner, StepReport, TrainState
from s2sjax.waiting import waiting

Validate = Callable[[Weights], dict[str, float]]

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
    ) -> None:
        """Starts from the folder's latest checkpoint, or if it has none, from `weights`."""
        self._config, self._devices, self._folder, self._validate = learner.config, devices, folder, validate
        self._checkpoints = Checkpoints(folder.path)
        self._saver = Saver(self._checkpoints, self._config.keep_checkpoints)
        if saved := self._checkpoints.latest(for_training=True, onto=devices.sharding):
            state, self.progress = _from_checkpoint(saved, jax.eval_shape(learner.init, weights))
            self._state = devices.place(state)
            _log.info(f"Resuming {folder} after step {self.progress.step}")
        else:
            self._state, self.progress = devices.place(weights, learner.init), Progress()
        if hosts.is_first():
            self._checkpoints.set_aside_after(self.progress.step)
            self._checkpoints.keep_only(self._checkpoints.steps())
        self._step = devices.compile(learner.step)
        self._learning_rate = learner.learning_rate and jax.jit(learner.learning_rate)
        self._reports: collections.deque[StepReport] = collections.deque()
        self._shapes: set[tuple[int, ...]] = set()  # of the batches that the step is compiled for
        self._clock = time.perf_counter()

    def run(self, batches: Batches, *, validate_first: bool = False) -> None:
        devices, done, steps = self._devices, self.progress.step, self._config.steps
        feed = prefetched(
            lambda step: devices.feed(batches.share(step, devices.own_shards, devices.shards)),
            range(done, steps),
        )
        recorded = done - (self.progress.validation_due or not done)
        journal = Journal(self._folder.path, recorded) if hosts.is_first() else None
        with contextlib.closing(feed), Display(done, steps) as display, deferred_signals() as signals:
            try:
                with contextlib.suppress(Interrupted):
                    if validate_first and self._validate and not done:
                        self._validate_start(journal, display, signals)
                    if self.progress.validation_due:
                        self._validate_saved_step(journal, display, signals)
                    self._take_steps(feed, journal, display, signals)
                self._saver.wait()
            finally:
                if journal:
                    journal.close()
            signal = max(hosts.gather(signals.received))
        if signal:
            kept = f"with step {self.progress.step} saved" if self.progress.step else "before the first step"
            _log.warning(f"Stopped, {kept}. The same command resumes.")
            raise SystemExit(128 + signal)
        if self.progress.is_no_better_than_at_first():
            _log.warning(f"No checkpoint has a better validation {self._config.select_by} than step 0 had")

    def _take_steps(
        self,
        feed: Iterator[tuple[Batch, float]],
        journal: Journal | None,
        display: Display,
        signals: Signals,
    ) -> None:
        config, progress = self._config, self.progress
        for step, (batch, waited) in enumerate(feed, progress.step + 1):
            if progress.is_out_of_patience(config):
                _log.info(f"Stopping early: no better {config.select_by} in {progress.stale} validations")
                return
            # Asked before the step and read after it, so the devices have work while the hosts wait.
            signal = hosts.greatest(signals.received)
            with self._compiling(batch):
                self._state, report = self._step(self._state, batch)
            self._reports.append(report)
            progress.add_stall(waited)
            self._saver.check()

            last, stopping = step == config.steps, int(signal) > 0
            log = last or step % config.log_every == 0
            validate = self._validate is not None and (last or step % config.validate_every == 0)
            save = last or validate or stopping or step % config.checkpoint_every == 0
            self._read_reports(leave=0 if log or save else _STEPS_IN_FLIGHT)
            display.stepped(step, logged=log or validate)
            if log or save:
                progress.validation_due = validate
                if log and not validate:
                    self._record(journal, self._take_figures(display))
                if save:
                    self._save(journal)
                if validate and not stopping:
                    self._validate_saved_step(journal, display, signals)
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

    def _take_figures(self, display: Display) -> dict[str, float]:
        step, figures = self.progress.step, self.progress.take_recent()
        if self._learning_rate:
            figures["learning_rate"] = float(self._learning_rate(step - 1))
        figures["gradient_norm"] = self.progress.gradient_norm
        display.logged(step, figures)
        return figures

    def _validate_start(self, journal: Journal | None, display: Display, signals: Signals) -> None:
        """What later validations are compared with. It has no checkpoint, so it is never the best."""
        self._record(journal, self._validated(display, signals))
        self._clock = time.perf_counter()

    def _validate_saved_step(self, journal: Journal | None, display: Display, signals: Signals) -> None:
        """The step is saved first, so a validation that is cut short loses nothing, and resuming does it."""
        progress, figures = self.progress, self._take_figures(display)
        self._record(journal, figures | self._validated(display, signals))
        if journal:
            journal.upload()
        self._saver.amend(progress.step, dataclasses.asdict(progress))
        self._clock = time.perf_counter()

    def _validated(self, display: Display, signals: Signals) -> dict[str, float]:
        """Several hosts see a validation through, since one cannot leave the others waiting."""
        assert self._validate is not None
        progress = self.progress
        interruptible = signals.interrupting() if hosts.count() == 1 else contextlib.nullcontext()
        with waiting(f"Validating step {progress.step}"), interruptible:
            measured = self._validate(self._devices.local_copy(self._state.average or self._state.weights))
        progress.validation_due = False
        progress.add_validation(self._config, measured)
        display.validated(progress.step, measured, best=progress.best_step == progress.step)
        return {f"valid_{name}": value for name, value in measured.items()}

    def _record(self, journal: Journal | None, figures: dict[str, float]) -> None:
        """One record a step, so a step that is validated is also logged."""
        if journal:
            journal.add(self.progress.step, figures)

    def _save(self, journal: Journal | None) -> None:
        # A step's loss is that of the weights before it, so it says nothing of these.
        if not _is_finite(state := self._devices.snapshot(self._state)):
            raise self._divergence(self.progress.step, "the weights are not finite")
        if journal:
            journal.upload()  # first, or a resumed run could lack records that it will not make again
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
    """`like` gives the structure of the optimiser's state."""
    parts, progress = checkpoint.parts, Progress(**checkpoint.progress)
    wanted, stored = named(like.optimizer), parts.get("optimizer", {})
    if {name: leaf.shape for name, leaf in wanted.items()} != {
        name: leaf.shape for name, leaf in stored.items()
    }:
        raise UserError(
            "the run was started with another optimiser, or with an Optax that lays out its state differently"
        )
    optimizer = jax.tree.unflatten(jax.tree.structure(like.optimizer), [stored[name] for name in wanted])
    step = np.array(progress.step, np.int32)
    return TrainState(step, parts["weights"], optimizer, parts.get("average")), progress  # type: ignore[arg-type]


def prefetched(
    make: Callable[[int], Batch], steps: Iterable[int]
) -> Generator[tuple[Batch, float], None, None]:
    """`make(step)` for each step in turn, on a thread, with the seconds that were spent waiting for it."""
    with ThreadPoolExecutor(1) as thread:
        orders = (thread.submit(make, step) for step in steps)
        queue = collections.deque(itertools.islice(orders, _BATCHES_AHEAD))
        while queue:
            asked = time.perf_counter()
            item = queue.popleft().result()
            waited = time.perf_counter() - asked
            queue.extend(itertools.islice(orders, 1))
            yield item, waited
