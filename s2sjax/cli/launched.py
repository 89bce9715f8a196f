"""What a launch's workers run for `evaluate`, `generate` and `bench suite`: the command, and then an upload.

`python -m s2sjax.cli.launched OUT WORD...` leaves the command's files, and what it printed, in OUT.
"""

import contextlib
import io
import os
import re
import socket
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import typer.main

from s2sjax.bench.devices import one_device
from s2sjax.cli.main import app, run_program
from s2sjax.cli.train import as_one_of_hosts
from s2sjax.errors import UserError
from s2sjax.files import explain_write_faults
from s2sjax.retries import with_retries

_LATER_WORKER = r"t1v-n-.*-w-[1-9]\d*"  # the host name of any but the first of a TPU's VMs
_RESULTS = ("output.txt", "output.jsonl", "scores.txt", "scores.json", "suite.json", "suite.md")
_MARK = ".s2sjax-results"  # shows that those files are an earlier try's, and may be replaced


def launched(out: str, words: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as results:
        if words[0] == "bench":
            _bench(out, words, Path(results))
        else:
            _decode(out, words, Path(results))


def _bench(out: str, words: Sequence[str], results: Path) -> None:
    """Runs the suite on one chip of the first worker. The other workers have nothing to do."""
    host = os.environ.get("HOSTNAME") or socket.gethostname()
    if os.environ.get("JOB_COMPLETION_INDEX", "0") != "0" or re.match(_LATER_WORKER, host):
        return
    _check_writable(out)
    # Even to name its device, libtpu would wait for the other workers.
    os.environ.update({key: str(value) for key, value in one_device("tpu").items() if key.startswith("TPU_")})
    status, printed = _call([*words, f"--out={results}"])
    _deliver(results, out, printed)
    if status:  # another try would cost as much, and end alike
        raise UserError(f"the suite met faults, which are in {out}/suite.md")


def _decode(out: str, words: Sequence[str], results: Path) -> None:
    coordinator, *numbers = (
        os.environ.get(f"S2SJAX_{n}") for n in ("COORDINATOR", "PROCESSES", "PROCESS_ID")
    )
    processes, process_id = (int(number) if number else None for number in numbers)
    with as_one_of_hosts(True, (coordinator, processes, process_id), training=False):
        from s2sjax.parallel import hosts

        hosts.on_first(lambda: _check_writable(out))
        output = results / ("output.jsonl" if "--format=jsonl" in words else "output.txt")
        _, printed = _call([*words, f"--output={output}"])
        if printed:
            (results / ("scores.json" if "--json" in words else "scores.txt")).write_text(printed, "utf-8")
        if hosts.is_first():
            _deliver(results, out, printed)


def _call(words: list[str]) -> tuple[int | None, str]:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = typer.main.get_command(app).main(words, standalone_mode=False)
    return status, printed.getvalue()


def _check_writable(out: str) -> None:
    """Tries `out` before the work is paid for. The launcher may not have had the workers' rights."""
    from s2sjax.runs.folder import RunFolder

    with (folder := RunFolder(out)).locked(), explain_write_faults(out):
        taken = [name for name in _RESULTS if (folder.path / name).exists()]
        if taken and not (folder.path / _MARK).exists():
            raise UserError(f"{folder.path / taken[0]} would be replaced; name another folder with --out")
        folder.write(_MARK, b"\n")


def _deliver(results: Path, out: str, printed: str) -> None:
    from s2sjax.runs.folder import RunFolder

    print(printed, end="", flush=True)
    with (folder := RunFolder(out)).locked():
        for path in filter(Path.is_file, sorted(results.rglob("*"))):
            with_retries(partial(folder.write, path.relative_to(results).as_posix(), path.read_bytes()))


if __name__ == "__main__":
    run_program(lambda: launched(sys.argv[1], sys.argv[2:]))
