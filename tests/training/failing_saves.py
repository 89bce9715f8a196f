"""A program whose every checkpoint is too large to be written, in the folder that it is given."""

import resource
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from s2sjax.cli.main import run_program
from s2sjax.errors import UserError
from s2sjax.runs.checkpoints import Checkpoint, Checkpoints
from s2sjax.runs.saver import Saver


def save_often():
    random = np.random.default_rng(0)
    part = {str(n): jnp.asarray(random.random((64, 64), np.float32)) for n in range(30)}
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
    for attempt in range(20):
        saver = Saver(Checkpoints(Path(sys.argv[1], str(attempt))), 2)
        with pytest.raises(UserError, match="File too large"):
            saver.start(1, Checkpoint({"weights": part, "optimizer": part}, {"best_step": None}))
            saver.wait()


if __name__ == "__main__":
    run_program(save_often)
