"""One system in a benchmark, seen from outside its process."""

import json
import subprocess
import sys
import tempfile
from typing import Any, NamedTuple

from s2sjax.bench.workload import Workload
from s2sjax.errors import UserError


class Entry(NamedTuple):
    system: str  # module:class, under `systems`
    precision: str | None  # None for the same as ours
    foreign: bool = True


PEERS = {
    "ctranslate2": Entry("ct2:CTranslate2", "float32"),
    "ctranslate2-int8": Entry("ct2:CTranslate2", "int8"),
    "transformers": Entry("pytorch:Transformers", "float32"),
    "python-loop": Entry("python_loop:PythonLoop", None, foreign=False),
}


class Contestant:
    """Its process sleeps between calls, so that systems can take turns without loading again."""

    def __init__(self, name: str, entry: Entry, model: str, python: str | None) -> None:
        self.name, self.entry = name, entry
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`close` closes it)
        python = python if python and entry.foreign else sys.executable
        command = [python, "-m", "s2sjax.bench.worker", entry.system, model, str(entry.precision)]
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log, text=True
            )
        except OSError as error:
            raise UserError(f"cannot run {python}: {error.strerror}") from None
        self.hardware = self._answer()  # as our own processes see it; None for a foreign one

    def call(self, method: str, workload: Workload, *, one_by_one: bool = False) -> Any:
        """Calls a method of its `Worker`."""
        print(json.dumps([method, workload, one_by_one]), file=self._process.stdin, flush=True)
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
