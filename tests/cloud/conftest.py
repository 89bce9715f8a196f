import json
import logging
import shlex
import sys
import time
from pathlib import Path

import pytest
import typer.main
import yaml

from s2sjax.cli.main import app
from s2sjax.cloud.launch import tpu
from tests.cloud import gcloud

# It installs, as the workers' Python, a script that a test writes.
UV = """
echo "$@" >> "$CLOUD/installs"
if [ "$1" = venv ]; then mkdir -p env/bin; exit; fi
[ ! -e "$CLOUD/no-index" ] && cp "$CLOUD/trainer" env/bin/python
"""


class Cloud:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        python = shlex.join([sys.executable, "-IS"])
        self.script("bin/gcloud", f'exec {python} {shlex.quote(gcloud.__file__)} "$@"')
        self.script("image/python3", f'exec {python} "$@"')
        self.script("image/uv", UV)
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

    def launch(self, *arguments):
        """Returns standard output."""
        typer.main.get_command(app).main(["launch", *map(str, arguments)], standalone_mode=False)
        return self._capsys.readouterr().out

    def lines(self, name):
        return (self.folder / name).read_text().splitlines() if (self.folder / name).exists() else []

    def calls(self, *verbs):
        return [call for call in map(json.loads, self.lines("calls")) if not verbs or call[4] in verbs]

    def starts(self, worker=0):
        return len(self.lines(f"starts-{worker}"))

    def holds_tpu(self):
        return any(json.loads(self.lines("state")[0]).values())


@pytest.fixture
def cloud(tmp_path, monkeypatch, capsys, caplog):
    """The working folder has config.yaml, and the only gcloud on PATH is the stand-in."""
    folder, pauses = tmp_path / "cloud", iter(range(300))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(folder / "bin"))
    monkeypatch.setenv("CLOUD", str(folder))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "a user's cache")
    monkeypatch.setattr(tpu, "sleep", lambda _: (next(pauses), time.sleep(0.2)))  # a launch cannot hang
    monkeypatch.setattr(logging.getLogger("s2sjax"), "propagate", True)
    caplog.set_level(logging.INFO, "s2sjax")
    Path("pairs.tsv").write_text("a\tb\n")
    Path("config.yaml").write_text(yaml.safe_dump({"data": {"train": {"path": "pairs.tsv"}}}))
    yield Cloud(folder, capsys)
    gcloud.switch_off(folder)
