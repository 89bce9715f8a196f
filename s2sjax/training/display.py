"""Shows training on standard error: a bar at a terminal, and lines elsewhere."""

import datetime
import logging
import time
from collections.abc import Mapping
from typing import Self

from rich import progress as bars
from rich.console import Console

from s2sjax.parallel import hosts

_log = logging.getLogger(__name__)

_LONGEST_SILENCE = 10  # seconds
_SHORT_RUN = 100  # steps, of which every tenth part gets a line


class Display:
    def __init__(self, done: int, steps: int) -> None:
        self._steps, self._spoke = steps, time.monotonic()
        self._console = Console(stderr=True, force_terminal=None if hosts.is_first() else False)
        self._bar = bars.Progress(
            bars.BarColumn(bar_width=24),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.description}"),
            bars.TimeRemainingColumn(),
            "left",
            console=self._console,
            disable=not self._console.is_terminal,
            redirect_stdout=False,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("compiling", total=steps, completed=done)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._bar.stop()

    def stepped(self, step: int, *, logged: bool) -> None:
        """Moves the bar, or now and then prints a line. A step that is about to be `logged` gets one then."""
        if self._bar.tasks[0].description == "compiling":
            self._bar.update(self._task, description="training")
        self._bar.update(self._task, completed=step)
        is_tenth = self._steps < _SHORT_RUN and step % -(-self._steps // 10) == 0
        if not logged and (is_tenth or time.monotonic() > self._spoke + _LONGEST_SILENCE):
            self._line(step)

    def logged(self, step: int, figures: Mapping[str, float]) -> None:
        summary = f"loss {figures['loss']:.3f}  {figures['tokens_per_second']:,.0f} tokens/s"
        self._bar.update(self._task, description=summary)
        self._line(step, summary)

    def _line(self, step: int, *details: str) -> None:
        if not self._console.is_terminal:
            seconds = self._bar.tasks[0].time_remaining
            left = [f"{datetime.timedelta(seconds=seconds)} left"] if seconds else []
            _log.info("  ".join([f"Step {step}/{self._steps}", *details, *left]))
        self._spoke = time.monotonic()

    def validated(self, step: int, figures: Mapping[str, float], *, best: bool) -> None:
        summary = "  ".join(f"{name} {value:.2f}" for name, value in figures.items())
        _log.info(f"Validation at step {step}  {summary}{'  (best)' if best else ''}")
