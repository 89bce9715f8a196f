"""Small training jobs, in this process or as a user runs them."""

import json
import os
import re
import subprocess
import sys

import yaml

from s2sjax.demo.grammar import make_pairs
from s2sjax.runs.checkpoints import Checkpoints
from s2sjax.runs.folder import RunFolder
from s2sjax.training import job
from s2sjax.training.run_config import RunConfig
from tests import warm

STACK = {"layers": 1, "heads": 2, "feedforward": 64}


def write_pairs(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    return {"path": str(path), "header": False}


def small_config(folder, **sections):
    base = {
        "data": {
            "train": write_pairs(folder / "pairs.tsv", make_pairs(1500)),
            "hold_out": {"valid": 20, "test": 20},
        },
        "tokenizer": {"kind": "word"},
        "model": {"width": 32, "encoder": STACK, "decoder": STACK},
        "train": {
            "steps": 20,
            "batch_tokens": 400,
            "learning_rate": 0.02,
            "warmup_steps": 10,
            "log_every": 5,
        },
    }
    return {name: base.get(name, {}) | sections.get(name, {}) for name in base | sections}


def train(config, out):
    return job.train(RunConfig.parse(config), RunFolder(out))


def saved(config, folder):
    (folder / "config.yml").write_text(yaml.safe_dump(config))
    return folder / "config.yml"


def start(*arguments, devices=1, fresh=False, module="s2sjax", **keys):
    """A `fresh` process makes its own imports, which takes seconds. `tests.warm` says what else differs."""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable if fresh else warm.python(), "-m", module, *map(str, arguments)]
    return subprocess.Popen(command, env=environment, encoding="utf-8", **pipes | keys)


def run(*arguments, stdin="", status=0, **keys):
    """Returns standard output and standard error, without the notes of waits, which depend on the machine."""
    process = start(*arguments, **keys)
    out, err = process.communicate(stdin)
    assert process.returncode == status, err
    assert "Involuntary" not in err  # XLA's warning of a sharding that it can only undo by copying
    return out, re.sub(r"(?m)^[A-Z].*\S \.\.\.\n", "", err)


def records(run_folder):
    return [json.loads(line) for line in (run_folder / "metrics.jsonl").read_text().splitlines()]


def last_checkpoint(run_folder):
    return Checkpoints(run_folder).latest(for_training=True)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}
