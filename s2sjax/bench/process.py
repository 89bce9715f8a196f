"""Gives a system a process of its own, which sleeps between calls, so that systems can take turns.

`python -m s2sjax.bench.process MODULE:CLASS ARGUMENT...` builds the object, and then answers each JSON
line on its standard input by calling one of its methods.
"""

import json
import os
import pkgutil
import subprocess
import sys
import tempfile
from typing import Any

from s2sjax.errors import UserError


class Process:
    def __init__(self, name: str, python: str | None, *arguments: str) -> None:
        self.name = name
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        command = [python or sys.executable, "-m", "s2sjax.bench.process", *arguments]
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, text=True
            )
        except OSError as error:
            raise UserError(f"cannot run {python}: {error.strerror}") from None
        self._answer()

    def call(self, method: str, *arguments: Any) -> Any:
        print(json.dumps([method, *arguments]), file=self._process.stdin, flush=True)
        return self._answer()

    def close(self) -> None:
        self._process.communicate()
        self._log.close()

    def _answer(self) -> Any:
        assert self._process.stdout is not None
        if line := self._process.stdout.readline():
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
