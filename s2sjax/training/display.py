"""Shows training on standard error: a bar at a terminal, a line for each logged step elsewhere."""

import datetime
import logging
from collections.abc import Mapping
from typing import Self

from rich import progress as bars
from rich.console import Console

from s2sjax.parallel import hosts

_log = logging.getLogger(__name__)


class Display:
    def __init__(self, done: int, steps: int) -> None:
        self._steps = steps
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

    def stepped(self, step: int) -> None:
        self._bar.update(self._task, completed=step)

    def logged(self, step: int, figures: Mapping[str, float]) -> None:
        summary = f"loss {figures['loss']:.3f}  {figures['tokens_per_second']:,.0f} tokens/s"
        self._bar.update(self._task, description=summary)
        if not self._console.is_terminal:
            left = datetime.timedelta(seconds=self._bar.tasks[0].time_remaining or 0)
            _log.info(f"Step {step}/{self._steps}  {summary}  {left} left")

    def validated(self, step: int, figures: Mapping[str, float], *, best: bool) -> None:
        summary = "  ".join(f"{name} {value:.2f}" for name, value in figures.items())
        _log.info(f"Validation at step {step}  {summary}{'  (best)' if best else ''}")
