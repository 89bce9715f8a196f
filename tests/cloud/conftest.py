import contextlib
import functools
import io
import json
import logging
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer.main
import yaml

from s2sjax.cli.main import app
from s2sjax.cloud.launch.wheel import Code
from s2sjax.kernels import library
from tests import warm
from tests.cloud import gcloud

# It installs, as the workers' Python, a script that a test writes.
UV = """
echo "$@" >> "$CLOUD/installs"
if [ "$1" = venv ]; then mkdir -p env/bin; exit; fi
[ ! -e "$CLOUD/no-index" ] && cp "$CLOUD/trainer" env/bin/python
"""

RESOLVER = '[ ! -e "$CLOUD/conflict" ] || { echo "  × No solution found:\\n  ╰─▶ no libtpu" >&2; exit 1; }'
AGENT = '[ -e "$CLOUD/other-key" ] && echo 256 SHA256:other || echo 256 SHA256:ours'
# The real Python, for which the bucket is the stand-in's folder.
REAL = """
shift
for word; do shift; set -- "$@" "$(printf %s "$word" | sed "s|gs://bucket/|$CLOUD/objects/|")"; done
exec {python} "$@"
"""

program = functools.cache(lambda: typer.main.get_command(app))


def in_this_process(command, **_):
    """The stand-in, without the time that it takes to start Python for each of a launch's commands."""
    if not shutil.which(command[0]):
        raise FileNotFoundError
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            status, error = gcloud.main(Path(os.environ["CLOUD"]), command[1:]) or 0, ""
        except SystemExit as failure:
            status, error = 1, failure.code
    return subprocess.CompletedProcess(command, status, out.getvalue(), error)


class Cloud:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        python = shlex.join([sys.executable, "-IS"])
        self.script("bin/gcloud", f'exec {python} {shlex.quote(gcloud.__file__)} "$@"')
        self.script("image/python3", f'exec {python} "$@"')
        self.script("image/uv", UV)
        self.script("resolver", RESOLVER)
        self.script("bin/ssh-add", AGENT)
        self.script("bin/ssh-keygen", "echo 256 SHA256:ours")
        (folder / "image/environment").write_text("{}")
        self.bucket, self.patience = gcloud.Bucket(folder), 0.05
        self.trains("")

    def script(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)

    def trains(self, text):
        """In `text`, $W is the worker's number and $N counts its starts."""
        count = 'W=$S2SJAX_PROCESS_ID; echo >> "$CLOUD/starts-$W"; N=$(($(wc -l < "$CLOUD/starts-$W")))'
        self.script("trainer", f"{count}\n{text}")

    def runs_s2sjax(self):
        (self.folder / "image/environment").write_text(json.dumps(dict(os.environ)))
        self.trains(REAL.format(python=shlex.quote(warm.python())))
        self.patience = 0.5

    def launch(self, *arguments):
        """Returns standard output."""
        program().main(["launch", *map(str, arguments)], standalone_mode=False)
        return self._capsys.readouterr().out

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def calls(self, *verbs):
        calls = map(json.loads, self.lines("calls"))
        return [call for call in calls if not verbs or ("tpus" in call and {*call[4:6]} & {*verbs})]

    def starts(self, worker=0):
        return len(self.lines(f"starts-{worker}"))

    def holds_tpu(self):
        state = json.loads((self.lines("state") or ["{}"])[0])
        return bool(state.get("nodes") or state.get("queues"))


@pytest.fixture
def cloud(tmp_path, monkeypatch, capsys, caplog):
    """The working folder has config.yaml, and the only gcloud on PATH is the stand-in."""
    folder = tmp_path / "cloud"
    monkeypatch.chdir(tmp_path)
    library.load()  # while the compiler can be found, since a process tries only once
    monkeypatch.setenv("PATH", str(folder / "bin"))
    monkeypatch.setenv("CLOUD", str(folder))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "a user's cache")
    monkeypatch.setattr("uv.find_uv_bin", lambda: str(folder / "resolver"))
    monkeypatch.setattr("huggingface_hub.get_token", lambda: os.environ.get("HF_TOKEN"))
    monkeypatch.setattr("s2sjax.cloud.launch.wheel.this_code", lambda: Code("s2sjax.whl", b"", ""))
    quick = SimpleNamespace(**vars(subprocess) | {"run": in_this_process})
    monkeypatch.setattr("s2sjax.cloud.launch.gcloud.subprocess", quick)
    waits = []

    def sleep(seconds):
        waits.append(seconds)
        assert len(waits) < 600, "a launch must not hang"
        if " status " in "".join(stand_in.lines("calls")[-1:]):  # the job needs real time, and the cloud none
            time.sleep(stand_in.patience)

    monkeypatch.setattr("s2sjax.retries.sleep", sleep)
    monkeypatch.setattr(logging.getLogger("s2sjax"), "propagate", True)
    caplog.set_level(logging.INFO, "s2sjax")
    Path("pairs.tsv").write_text("a\tb\n")
    Path("config.yaml").write_text(yaml.safe_dump({"data": {"train": {"path": "pairs.tsv"}}}))
    stand_in = Cloud(folder, capsys)
    stand_in.waits = waits
    yield stand_in
    gcloud.switch_off(folder)
