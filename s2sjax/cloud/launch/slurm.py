"""A job as a batch script for a GPU cluster, whose nodes share this Python and these files."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from s2sjax.cloud.launch.environment import Environment
from s2sjax.data.catalog import data_folder
from s2sjax.errors import TRY_AGAIN

_SCRIPT = """\
#!/bin/bash
#SBATCH --job-name=s2sjax
#SBATCH --nodes={nodes}
#SBATCH --gpus-per-node={gpus}
#SBATCH --ntasks-per-node={gpus}
#SBATCH --cpus-per-task=4
{signal}#SBATCH --requeue
#SBATCH --open-mode=append

cd {folder} || exit 1
{variables}
# An outage is waited out in the queue, where it costs nothing, and each time for twice as long.
outages={outages}-$SLURM_JOB_ID
# JAX finds the other tasks by itself, and gives each the GPU of its local rank.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" {command}
status=$?
if [ "$status" -eq {try_again} ] && [ "$(echo >> "$outages"; wc -l < "$outages")" -le 6 ]; then
    trap '' TERM
    scontrol requeue "$SLURM_JOB_ID"
    scontrol update JobId="$SLURM_JOB_ID" StartTime="now+$((1 << $(wc -l < "$outages")))minutes"
    exit "$status"
fi
rm -f "$outages"
{resumption}exit "$status"\
"""
_SIGNAL = "#SBATCH --signal=TERM@180\n"
_RESUMPTION = """\
# Warned of the time limit, training has saved and ended, so it queues again to resume.
if [ "$status" -eq 143 ]; then scontrol requeue "$SLURM_JOB_ID"; fi
"""


def slurm_script(
    arguments: Sequence[str], environment: Environment, nodes: int, gpus: int, *, resumes: bool
) -> str:
    """Writes the script. Only a job that `resumes` is queued again at the time limit."""
    plain = {"S2SJAX_DATA": str(data_folder()), **environment.plain}
    lines = [f"export {name}={shlex.quote(value)}" for name, value in plain.items()]
    lines += [f': "${{{name}:?export it in the shell that runs sbatch}}"' for name in environment.secrets]
    return _SCRIPT.format(
        nodes=nodes,
        gpus=gpus,
        signal=_SIGNAL * resumes,
        resumption=_RESUMPTION * resumes,
        folder=shlex.quote(str(Path.cwd())),
        variables="\n".join(lines),
        outages=".s2sjax-outages",
        try_again=TRY_AGAIN,
        command=shlex.join([sys.executable, "-u", *arguments]),
    )
