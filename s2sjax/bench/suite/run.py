"""Runs the suite's parts against the clock, and writes down each result as it comes.

This process never imports JAX, so it holds no accelerator.
"""

import contextlib
import json
import logging
import os
import platform
import re
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata, util
from pathlib import Path
from typing import Any

import psutil

from s2sjax import machine
from s2sjax.bench.devices import first_device, one_device
from s2sjax.bench.process import OutOfTime, Process
from s2sjax.bench.suite import checks, plan
from s2sjax.bench.suite.plan import Part, Size
from s2sjax.bench.suite.table import as_markdown
from s2sjax.errors import UserError
from s2sjax.files import make_folder, write_whole

_PACKAGES = ("s2sjax", "jax", "flax", "optax", "torch", "transformers", "ctranslate2")
_WORKERS = {
    "decoding": "s2sjax.bench.suite.workers:DecodingPart",
    "training": "s2sjax.bench.suite.workers:TrainingPart",
}
_REFERENCE = "s2sjax.bench.suite.reference:Reference"
_WHILE_IN_COMMAND_BUFFERS = "--xla_gpu_enable_command_buffer=+WHILE"
# With no compiler there are no kernels.
_PLAIN_CPU = {**one_device("cpu"), "JAX_NUM_CPU_DEVICES": "1", "CXX": "false"}
_HOST_BYTES = 5e9  # for each process
_USABLE = 0.95  # of the time allowed. The rest is for ending the processes.

_log = logging.getLogger(__name__)


def run_suite(
    out: Path, minutes: float, size: Size | None = None, parts: Sequence[Part] | None = None
) -> dict[str, Any]:
    """Runs the parts, by default those that suit the machine, and returns what `suite.json` holds."""
    if out.is_file() or any((out / name).exists() for name in ("suite.json", "suite.md")):
        raise UserError(f"{out} is in use; name a new or empty folder")
    make_folder(out / "logs")
    suite = _Suite(out, 60 * minutes * _USABLE, size)
    suite.run(parts or plan.parts_for(suite.platform, suite.size))
    return suite.record


class _Suite:
    def __init__(self, out: Path, seconds: float, size: Size | None) -> None:
        self._out, self._seconds, self._start = out, seconds, time.monotonic()
        self._device = first_device(self._start + seconds)
        self.platform = self._device["platform"]
        self.size = size or (plan.SMALL if self.platform == "cpu" else plan.FULL)
        self._rows: dict[Part, dict[str, Any]] = {}
        self._expected: dict[str, Any] = {}
        self.record: dict[str, Any] = {
            "machine": _describe(self._device),
            "size": self.size._asdict(),
            "expected": self._expected,
            "peaks": {},
            "faults": [],
            "finished": False,
        }

    def run(self, parts: Sequence[Part]) -> None:
        self._rows = {part: part._asdict() | {"name": part.name, "status": "not run"} for part in parts}
        for part in parts:
            if reason := self._reason_to_skip(part):
                self._rows[part] |= {"status": "skipped", "reason": reason}
        for reason in dict.fromkeys(row["reason"] for row in self._rows.values() if "reason" in row):
            _log.info(f"Skipping {reason}")
        waves = self._waves([part for part in parts if self._rows[part]["status"] == "not run"])
        _log.info(f"Running {sum(map(len, waves))} parts on {machine.in_words(self.record['machine'])}")
        self._save()
        with tempfile.TemporaryDirectory() as self._folder, self._recording_errors(None):
            name, arguments = "the CPU's reference", (_REFERENCE, Path(self._folder), self.size)
            self._reference = self._process(
                name, *arguments, environment=_PLAIN_CPU, deadline=self._within(1 / 2)
            )
            with self._reference:
                for done, wave in enumerate(waves):
                    if self._within(1) > time.monotonic():
                        self._run_wave(wave, len(waves) - done)
        if not any(row.get("checks") for part, row in self._rows.items() if not part.packages):
            self.record["faults"].append("no result of s2sjax was checked")
        self.record["finished"] = True
        self._save()

    def _reason_to_skip(self, part: Part) -> str | None:
        if part.packages and self.platform == "tpu":
            return f"{part.system}, which cannot use the TPU"
        missing = [name for name in part.packages if util.find_spec(name) is None]
        return f"{part.system}, since {missing[0]} is not installed" if missing else None

    def _waves(self, parts: Sequence[Part]) -> list[list[Part]]:
        """Groups the parts. Only a GPU is shared: a TPU serves one process, and a CPU would gain nothing."""
        most = min(machine.cores() - 2, int(psutil.virtual_memory().available / _HOST_BYTES))
        return plan.in_waves(parts, most if self.platform == "gpu" else 1, self._device["bytes"] or 0)

    def _run_wave(self, wave: Sequence[Part], waves_left: int) -> None:
        """Compiles the parts side by side, which takes most of the time, and then times them one by one."""
        # A wave may take more than its even share, but one that hangs leaves time for those after it.
        deadline = time.monotonic() + (self._within(1) - time.monotonic()) * 2.4 / (waves_left + 2)
        processes: dict[Part, Process] = {}
        found: dict[Part, Any] = {}

        def warm_up(part: Part) -> None:
            with self._recording_errors(part):
                started = time.monotonic()
                processes[part] = self._start_part(part, deadline)
                found[part] = processes[part].call("warm_up")
                self._rows[part]["warm_up_seconds"] = round(time.monotonic() - started, 1)

        with ThreadPoolExecutor(len(wave)) as pool:
            try:
                warming = pool.map(warm_up, wave)
                if (task := wave[0].task) not in self._expected:
                    with self._recording_errors(None):
                        self._expected[task] = self._ask_reference("expected", task)
                list(warming)
                for part in wave:
                    if part in found:
                        if task in self._expected:
                            with self._recording_errors(None):
                                self._check(part, found[part])
                            self._save()
                        with self._recording_errors(part):
                            self._measure(part, processes[part])
                    self._save()
            finally:
                closing = [pool.submit(process.close) for process in list(processes.values())]
        for part in list(processes)[len(closing) :]:  # those that were still starting when a fault came
            processes[part].close()

    def _check(self, part: Part, found: Any) -> None:
        row, expected = self._rows[part], self._expected[part.task]
        if part.task == "training":
            row |= found | {"checks": checks.check_training(part, found, expected)}
        else:
            row["differing_outputs"] = checks.differing(found, expected)
            row["checks"] = checks.check_decoding(
                part, found, expected, lambda ids: self._ask_reference("log_probs", ids)
            )
        for check in row["checks"]:
            if not check["passed"]:
                fault = f"{check['name']} is {check['value']:.3g}, and the limit is {check['limit']:g}"
                self.record["faults"].append(f"{part.name}: {fault}")

    def _measure(self, part: Part, process: Process) -> None:
        process.deadline = self._within(1 / 6)
        self._rows[part] |= process.call("measure") | {"status": "done"}
        _log.info(f"{part.name}: {self._rows[part]['tokens_per_second']:,.0f} tokens/s")
        if part.task == "training" and not part.packages and part.precision not in self.record["peaks"]:
            self.record["peaks"][part.precision] = process.call("peak_rate")

    def _ask_reference(self, method: str, argument: Any) -> Any:
        self._reference.deadline = self._within(1 / 2)
        return self._reference.call(method, argument)

    def _start_part(self, part: Part, deadline: float) -> Process:
        variables = {**one_device(self.platform), "HF_HUB_OFFLINE": "1"}
        if part.option == plan.COMMAND_BUFFERS:
            variables["XLA_FLAGS"] = f"{os.getenv('XLA_FLAGS', '')} {_WHILE_IN_COMMAND_BUFFERS}".strip()
        arguments = (_WORKERS[part.task], Path(self._folder), part, self.size, self.platform)
        tuned_for = "" if part.packages and part.task == "decoding" else part.task
        return self._process(
            part.name, *arguments, tuned_for=tuned_for, environment=variables, deadline=deadline
        )

    def _process(self, name: str, *arguments: Any, **options: Any) -> Process:
        return Process(
            name, *arguments, log=self._out / "logs" / (re.sub(r"\W+", "-", name) + ".txt"), **options
        )

    def _within(self, share: float) -> float:
        """The time at which that share of the whole allowance will have passed, or all of it has."""
        return min(time.monotonic() + share * self._seconds, self._start + self._seconds)

    @contextlib.contextmanager
    def _recording_errors(self, part: Part | None) -> Iterator[None]:
        """Records what stops a process. It fails the suite, unless a part was late or a peer crashed."""
        try:
            yield
        except UserError as error:
            if str(error) not in self.record["faults"]:
                _log.warning(str(error))
            late = isinstance(error, OutOfTime)
            if part:
                self._rows[part] |= {"status": "out of time" if late else "failed", "reason": str(error)}
            if (not part or not (late or part.packages)) and str(error) not in self.record["faults"]:
                self.record["faults"].append(str(error))

    def _save(self) -> None:
        for part, row in self._rows.items():
            peak = self.record["peaks"].get(part.precision)
            if part.task == "training" and peak and "tokens_per_second" in row and "checks" in row:
                flops = row["tokens_per_second"] * self._expected["training"]["token_flops"]
                row["utilisation"] = round(flops / peak["peak_flops"], 4)
        self.record |= {"seconds": round(time.monotonic() - self._start), "parts": list(self._rows.values())}
        strict = json.loads(json.dumps(self.record), parse_constant=str)  # JSON has no NaN
        write_whole(self._out / "suite.json", json.dumps(strict, indent=2).encode())
        write_whole(self._out / "suite.md", as_markdown(self.record).encode())


def _describe(device: dict[str, Any]) -> dict[str, Any]:
    """Describes the machine and the installed packages, without JAX. s2sjax may run from a checkout."""
    versions = {
        name: each.version for name in _PACKAGES for each in list(metadata.distributions(name=name))[:1]
    }
    return {
        "platform": device["platform"],
        "cpu": machine.cpu_fact("model name") or platform.machine(),
        "cores": machine.cores(),
        "devices": f"1 x {device['kind']}",
        "versions": {"python": platform.python_version(), **versions},
        "xla_flags": os.getenv("XLA_FLAGS", ""),
    }
