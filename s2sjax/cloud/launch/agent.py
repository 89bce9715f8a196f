"""Runs on each worker: installs a payload, runs it detached from SSH, and tells how that is going.

The image's own Python runs it, so it needs only the standard library of 3.8. gcloud repeats a command
whose connection broke, so each of them is safe to repeat.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import IO, Any

_STATE = Path.home() / "s2sjax-state"
_ENVIRONMENT = Path.home() / "s2sjax-environment.json"
_TRY_AGAIN = 75
# All workers answer through one pipe, which keeps a line whole only up to 4,096 bytes.
_CHUNK, _CHUNKS = 2400, 100
_SECONDS_TO_SAVE = 120


def start(payload: str, attempt: str) -> None:
    """Starts `run` in a session of its own, unless this attempt has already begun."""
    with open(_STATE / "lock", "w") as lock:
        if _read("current").get("attempt") == int(attempt):
            return
        if not _wait_for(lock, seconds=5):
            sys.exit("another job is running here")
        variables = json.loads(_ENVIRONMENT.read_text())
        with open(_STATE / f"{attempt}.log", "w") as log, open(_STATE / f"{attempt}.out", "w") as out:
            # It inherits the lock, which the system frees however it ends.
            process = subprocess.Popen(
                [sys.executable, os.path.abspath(__file__), "run", attempt, str(lock.fileno())],
                cwd=payload,
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=log,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        _write("current", {"payload": payload, "attempt": int(attempt), "group": process.pid})
        _ENVIRONMENT.unlink()  # its secrets are now only in the job's memory


def run(attempt: str, lock: str) -> None:
    """Installs and runs the job, and records how it ends."""
    signal.signal(signal.SIGTERM, lambda *_: None)  # it is for the trainer, whose end we stay to record
    orders = json.loads(Path("orders.json").read_text())
    code = _TRY_AGAIN  # the launcher has seen that the packages resolve, so a failure to install may pass
    if _install(orders):
        command = ["env/bin/python", "-u", *orders["arguments"]]
        code = subprocess.call(command, pass_fds=[int(lock)])
    _write(f"{attempt}.end", {"exit": 128 - code if code < 0 else code, "ended": time.time()})


def stop() -> None:
    """Asks the job to save and end, and kills it if it does not."""
    with open(_STATE / "lock", "w") as lock, contextlib.suppress(ProcessLookupError):
        if _wait_for(lock, seconds=0, shared=True):
            return
        current = _read("current")
        if not _read(mark := f"{current['attempt']}.stop"):  # a second signal would cut the saving short
            _write(mark, {"stopped": True})
            os.killpg(current["group"], signal.SIGTERM)
        if not _wait_for(lock, _SECONDS_TO_SAVE):
            os.killpg(current["group"], signal.SIGKILL)
            _wait_for(lock, _SECONDS_TO_SAVE)


def status(offsets: str) -> None:
    """Prints the job's state as JSON lines, with the part of the log that follows this worker's offset."""
    worker = os.environ.get("HOSTNAME") or socket.gethostname()
    with open(_STATE / "lock", "w") as lock:  # first, since a job writes its end before it lets go
        running = not _wait_for(lock, seconds=0, shared=True)
    current = _read("current")
    attempt, more, printed = current.get("attempt", 0), False, b""
    if attempt:
        printed = b"" if running else (_STATE / f"{attempt}.out").read_bytes()[-_CHUNK * _CHUNKS :]
        for at in range(0, len(printed), _CHUNK):
            _say({"worker": worker, "out": base64.b64encode(printed[at : at + _CHUNK]).decode()})
        with open(_STATE / f"{attempt}.log", "rb") as log:
            log.seek(json.loads(offsets).get(worker, 0))
            for _ in range(_CHUNKS):
                at, chunk = log.tell(), log.read(_CHUNK)
                if chunk:
                    _say({"worker": worker, "at": at, "log": base64.b64encode(chunk).decode()})
            more = bool(log.read(1))
    report = {"worker": worker, "payload": current.get("payload"), "attempt": attempt, "running": running}
    report.update(more=more, printed=len(printed), **_read(f"{attempt}.end"), **_read(f"{attempt}.stop"))
    _say(report)


def _install(orders: dict[str, Any]) -> bool:
    """Installs the wheel with uv, under the launcher's version of Python. The image's is too old for JAX."""
    if Path("env/installed").exists():
        return True
    print(f"Installing s2sjax under Python {orders['python']}", file=sys.stderr, flush=True)
    shutil.rmtree("env", ignore_errors=True)
    uv = shutil.which("uv")
    steps = [] if uv else [[sys.executable, "-m", "pip", "install", "-qU", "--target=tools", "uv"]]
    uv = uv or "tools/bin/uv"
    steps.append([uv, "venv", "-q", f"--python={orders['python']}", "env"])
    steps.append(
        [uv, "pip", "install", "-q", "--python=env", "--constraint=constraints.txt", orders["wheel"]]
    )
    if any(subprocess.call(step, stdout=sys.stderr) for step in steps):
        print("s2sjax could not be installed", file=sys.stderr)
        return False
    Path("env/installed").touch()
    return True


def _wait_for(lock: IO[str], seconds: float, shared: bool = False) -> bool:
    import fcntl  # a worker has it, and the launcher's machine may not

    mode, deadline = fcntl.LOCK_SH if shared else fcntl.LOCK_EX, time.monotonic() + seconds
    while True:
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, mode | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)


def _read(name: str) -> dict[str, Any]:
    return json.loads((_STATE / name).read_text()) if (_STATE / name).exists() else {}


def _write(name: str, record: dict[str, Any]) -> None:
    (_STATE / f"{name}.part").write_text(json.dumps(record))
    (_STATE / f"{name}.part").replace(_STATE / name)


def _say(record: dict[str, Any]) -> None:
    os.write(1, json.dumps(record).encode() + b"\n")


if __name__ == "__main__":
    _STATE.mkdir(exist_ok=True)
    commands: dict[str, Any] = {"start": start, "run": run, "stop": stop, "status": status}
    commands[sys.argv[1]](*sys.argv[2:])
