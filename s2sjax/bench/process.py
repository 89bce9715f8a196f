"""Gives a system a process of its own, which sleeps between calls, so that systems can take turns.

`python -m s2sjax.bench.process MODULE:CLASS ARGUMENT...` builds the object, and then answers each JSON
line on its standard input by calling one of its methods.
"""

import contextlib
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from s2sjax.errors import UserError

Environment = Mapping[str, str | None]  # changes to our own, in which None removes a variable

_SECONDS_TO_END = 5


class OutOfTime(UserError):
    pass


class Process:
    def __init__(
        self,
        name: str,
        python: str | None,
        *arguments: str,
        environment: Environment | None = None,
        deadline: float | None = None,
        log: Path | None = None,
    ) -> None:
        """If an answer is still awaited at `deadline`, on `time.monotonic`, the process is killed."""
        self.name, self.deadline = name, deadline
        self._log = log.open("w+b") if log else tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        command = [python or sys.executable, "-m", "s2sjax.bench.process", *arguments]
        variables = {**os.environ, **(environment or {})}
        try:
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                text=True,
                env={key: value for key, value in variables.items() if value is not None},
            )
        except OSError as error:
            raise UserError(f"cannot run {python}: {error.strerror}") from None
        try:
            self._answer()
        except BaseException:
            self.close()
            raise

    def call(self, method: str, *arguments: Any) -> Any:
        with contextlib.suppress(BrokenPipeError):  # `_answer` says why it has gone
            print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        """Returns once the process has ended, and so has let go of its devices."""
        try:
            self._process.communicate(timeout=_SECONDS_TO_END)
        except subprocess.TimeoutExpired:
            self._kill()
        self._log.close()

    def _kill(self) -> None:
        """With its children, such as a compiler."""
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self._process.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    child.kill()
        self._process.kill()
        self._process.wait()

    def _answer(self) -> Any:
        assert self._process.stdout is not None
        patience = None if self.deadline is None else max(0, self.deadline - time.monotonic())
        reader = ThreadPoolExecutor(1)  # since Windows cannot select on a pipe
        try:
            line = reader.submit(self._process.stdout.readline).result(patience)
        except TimeoutError:
            self._kill()
            raise OutOfTime(f"{self.name} ran out of time") from None
        except KeyboardInterrupt:
            self._kill()  # which ends the read
            raise
        finally:
            reader.shutdown(wait=False)
        if line:
            return json.loads(line)
        status = self._process.wait()
        self._log.seek(0)
        reason = self._log.read().decode(errors="replace").strip().rpartition("\n")[2] or f"status {status}"
        hint = "; install s2sjax's `peers` extra" if reason.startswith("ModuleNotFoundError") else ""
        raise UserError(f"{self.name} stopped: {reason}{hint}")


def _serve(maker: str, *arguments: str) -> None:
    # Whatever a library prints goes to standard error, and not among the answers.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so that compiling can be timed
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # so that the peers fit on a GPU too
    os.environ["JAX_TRACEBACK_FILTERING"] = "off"  # so that the last line is the error's own
    served = pkgutil.resolve_name(maker)(*arguments)
    print("null", file=answers, flush=True)
    for line in sys.stdin:
        method, *given = json.loads(line)
        print(json.dumps(getattr(served, method)(*given)), file=answers, flush=True)


if __name__ == "__main__":
    try:
        _serve(*sys.argv[1:])
    except UserError as fault:
        sys.exit(str(fault))
