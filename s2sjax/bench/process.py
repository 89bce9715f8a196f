"""Runs an object in a process of its own. Every peer runs in this way, in a benchmark or in a table."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, Self

import psutil

from s2sjax.errors import UserError

Environment = Mapping[str, str | None]  # changes to our own, in which None removes a variable

_SCRIPT = Path(__file__).with_name("worker.py")
_VARIABLES = {
    "JAX_ENABLE_COMPILATION_CACHE": "false",  # so that compiling can be timed
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # so that the peers fit on a GPU too
    "JAX_TRACEBACK_FILTERING": "off",  # so that the last line is the error's own
}
_INSTALL = "; install s2sjax's `peers` extra, or name a Python that has it with --peer-python"
_SECONDS_TO_END = 5


class OutOfTime(UserError):
    """A process gave no answer before its deadline."""


class Process:
    """Builds `target(*arguments)` in a new process, which sleeps between calls.

    Args:
        name: What messages call it.
        target: A class, as `module:Class`, or a module whose functions are to be called.
        python: The interpreter, if not this one.
        tuned_for: The work for which the process calls `machine.prepare_process` first.
        deadline: The time, on `time.monotonic`, at which a process that has not answered is killed.
        log: The file for what the process prints.
    """

    def __init__(
        self,
        name: str,
        target: str,
        *arguments: Any,
        python: str | None = None,
        tuned_for: Literal["decoding", "training", ""] = "",
        environment: Environment | None = None,
        deadline: float | None = None,
        log: Path | None = None,
    ) -> None:
        self.name, self.deadline = name, deadline
        self._log = log.open("w+b") if log else tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        variables = {**os.environ, **_VARIABLES, **(environment or {})}
        try:
            self._process = subprocess.Popen(
                # With -P, the script's neighbours cannot stand in for the modules that it imports.
                [python or sys.executable, "-P", _SCRIPT, target, tuned_for],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={key: value for key, value in variables.items() if value is not None},
            )
        except OSError as error:
            raise UserError(f"cannot run {python}: {error.strerror}") from None
        try:
            self._ask(arguments)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, method: str, *arguments: Any) -> Any:
        return self._ask((method, arguments))

    def close(self) -> None:
        """Waits for the process to end, and so to release its devices."""
        try:
            self._process.communicate(timeout=_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._kill()
        self._log.close()

    def _kill(self) -> None:
        """Kills the process and its children, such as a compiler."""
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self._process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
        self._process.kill()
        self._process.wait()

    def _ask(self, request: object) -> Any:
        def exchange(requests: Any, answers: Any) -> Any:
            pickle.dump(request, requests)
            requests.flush()
            return pickle.load(answers)

        timeout = None if self.deadline is None else max(0, self.deadline - time.monotonic())
        thread = ThreadPoolExecutor(1)  # since Windows cannot select on a pipe
        try:
            return thread.submit(exchange, self._process.stdin, self._process.stdout).result(timeout)
        except TimeoutError:
            self._kill()
            raise OutOfTime(f"{self.name} ran out of time") from None
        except KeyboardInterrupt:
            self._kill()  # which ends the read
            raise
        except (EOFError, OSError, pickle.UnpicklingError):
            raise UserError(f"{self.name} stopped: {self._last_words()}") from None
        finally:
            thread.shutdown(wait=False)

    def _last_words(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        self._log.seek(0)
        line = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        is_missing = "ModuleNotFoundError" in line or "PackageNotFoundError" in line
        return line + _INSTALL * is_missing or f"status {self._process.returncode}"
