"""A job as a batch script for a GPU cluster, whose nodes share this Python and these files."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from s2sjax.data.catalog import data_folder

_SCRIPT = """\
#!/bin/bash
#SBATCH --job-name=s2sjax
#SBATCH --nodes={nodes}
#SBATCH --gpus-per-node={gpus}
#SBATCH --ntasks-per-node={gpus}
#SBATCH --cpus-per-task=4
#SBATCH --signal=TERM@180
#SBATCH --requeue
#SBATCH --open-mode=append

cd {folder} || exit 1
export S2SJAX_DATA={data}
# JAX finds the other tasks by itself, and gives each the GPU of its local rank.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" {command}
status=$?
# Warned of the time limit, training has saved and ended, so it queues again to resume.
if [ "$status" -eq 143 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"\
"""


def slurm_script(config: Path, changes: Sequence[str], out: str, nodes: int, gpus: int) -> str:
    command = [sys.executable, "-u", "-m", "s2sjax", "train", str(config.absolute()), f"--out={out}"]
    return _SCRIPT.format(
        nodes=nodes,
        gpus=gpus,
        folder=shlex.quote(str(Path.cwd())),
        data=shlex.quote(str(data_folder())),
        command=shlex.join([*command, "--distributed", *(f"--set={change}" for change in changes)]),
    )
