"""One `s2sjax launch` on a TPU, from the first look to the teardown."""

import logging
import shlex
from pathlib import Path

from s2sjax.cloud.launch.gcloud import GcloudError
from s2sjax.cloud.launch.supervision import JobFailed, stop, supervise
from s2sjax.cloud.launch.tpu import Tpu

_log = logging.getLogger(__name__)


def launch(tpu: Tpu, parcel: Path, *, stops: bool, deletes: bool) -> str:
    """Returns what training printed. The TPU is never deleted under a job that may still be running."""
    if stops:
        stop(tpu)
    ended = False
    try:
        printed, ended = supervise(tpu, parcel), True
        return printed
    except JobFailed:
        ended = True
        raise
    finally:
        if ended and deletes:
            tpu.delete()
        elif tpu.may_exist:
            _remind(tpu, ended)


def tear_down(tpu: Tpu) -> None:
    try:
        stop(tpu)
    except GcloudError as error:  # a TPU that cannot be reached costs as much as any other
        _log.warning(f"Training was not saved first, since {error}")
    tpu.delete()


def _remind(tpu: Tpu, ended: bool) -> None:
    at = tpu.commands
    project = ["--project", at.project] if at.project else []
    command = shlex.join(["s2sjax", "launch", "--tpu", at.name, "--zone", at.zone, *project, "--delete"])
    if not ended:
        _log.warning("Any training goes on, and the same command follows it again.")
    _log.warning(f"{at.name} is billed until it is deleted: {command}")
