"""Sees a job through to its end, across crashes, outages and pre-emptions, and says what is left billing."""

import contextlib
import logging
import shlex
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from s2sjax.cloud.launch.environment import Environment
from s2sjax.cloud.launch.gcloud import Command, Commands, GcloudError, TpuSpec, copy_results, run
from s2sjax.cloud.launch.tpu import LONGEST_POLL_PAUSE, MAX_FAILED_POLLS, Tpu, TpuStatus
from s2sjax.cloud.launch.workers import Workers, WorkerStatus, short_name
from s2sjax.errors import BAD_INPUT, TRY_AGAIN, TransientError, UserError
from s2sjax.files import make_folder
from s2sjax.retries import Result, pause, with_retries

_MOST_FAILURES = 3  # on one TPU
_START_TRIES = 4  # SSH may not be up yet on a new TPU
_MOST_OUTAGES = 8  # in a row, which with their pauses is a quarter of an hour or more
_STEADY_SECONDS = 1800  # a job that has run so long has got over the outages before it

_log = logging.getLogger(__name__)


class Launch(NamedTuple):
    payload: Path
    environment: Environment
    out: str
    results: Path  # on this machine


class JobFailed(UserError):
    """The job has ended badly, and no worker is running."""


class _GaveUp(JobFailed, TransientError):
    """An outage has lasted too long to keep a TPU waiting."""


class _Lost(Exception):
    """The TPU was taken away."""

    def __init__(self, *, deleted: bool) -> None:
        self.deleted = deleted


@contextlib.contextmanager
def billing_reminder(tpu: Tpu) -> Iterator[None]:
    """Makes the last line say if the TPU is still billed, and what deletes it, however the block ends."""

    def leave(number: int, _: object) -> None:
        raise SystemExit(128 + number)

    # A signal that is ignored stays so, or a launcher under nohup would end with its terminal.
    ending = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGQUIT")]
    handlers = {n: signal.signal(n, leave) for n in ending if signal.getsignal(n) != signal.SIG_IGN}
    reminder = None
    try:
        yield
        reminder = tpu.reminder
    except UserError as error:
        if tpu.exists is not False:
            error.args = (f"{str(error).rstrip('.')}. {tpu.reminder}",)
        raise
    except Exception:
        traceback.print_exc()
        reminder = tpu.reminder
        raise SystemExit(1) from None
    except BaseException:
        reminder = f"Any job goes on, and the same command follows it again. {tpu.reminder}"
        raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if reminder and tpu.exists is not False:
            _log.warning(reminder)


def launch(tpu: Tpu, job: Launch, *, stops: bool, deletes: bool) -> None:
    """Runs the job and fetches its results. It never deletes the TPU under a job that may be running."""
    if stops:
        stop(tpu)
    try:
        printed = supervise(tpu, job)
    except UserError as error:
        if deletes and (isinstance(error, JobFailed) or (tpu.is_unused and tpu.exists is not False)):
            _log.warning(f"The job has ended: {error}")
            tpu.delete()
        if isinstance(error, JobFailed):
            with contextlib.suppress(UserError):  # a table may have some of its rows
                fetch_results(job.out, job.results)
        raise
    try:
        print(printed, end="", flush=True)
    finally:
        if deletes:
            tpu.delete()
    try:
        fetch_results(job.out, job.results)
    except UserError as error:  # a failure would have a script pay for the job again
        _log.warning(f"The job is done, but {error}")


def fetch_results(out: str, folder: Path) -> None:
    make_folder(folder)
    try:
        with_retries(lambda: run(copy_results(out, folder)))
    except GcloudError as error:
        again = shlex.join(["s2sjax", "launch", "--out", out, "--fetch", str(folder)])
        raise UserError(f"the results were not fetched, since {error}; try: {again}") from error
    _log.info(f"The results are in {folder}, and any checkpoints in {out}")


def shut_down(tpu: Tpu, *, deletes: bool) -> None:
    with billing_reminder(tpu):
        try:
            stop(tpu)
        except GcloudError as error:  # a TPU that cannot be reached costs as much as any other
            if not deletes:
                raise
            _log.warning(f"Nothing was saved first, since {error}")
        if deletes:
            tpu.delete()


def supervise(tpu: Tpu, job: Launch) -> str:
    """Runs the job on a new TPU after each pre-emption, and returns what the job printed."""
    while True:
        seen = tpu.acquire()
        try:
            return _run_job(tpu, seen, job)
        except _Lost as lost:
            deleted = lost.deleted and not seen.spec.spot
        if deleted:  # out here, or it would pass for the outage by which it showed
            raise UserError(f"{tpu.commands.name} has been deleted, and not by pre-emption")
        _log.warning(f"{tpu.commands.name} was taken away. The job will resume from its last checkpoint.")


def stop(tpu: Tpu) -> None:
    """Stops any job on the TPU, once it has saved."""
    if (seen := tpu.poll()) and seen.phase == "ready":
        _log.info(f"Stopping any job on {tpu.commands.name}")
        for command in _stopping(tpu.commands):
            run(command)


def dry_run_script(
    commands: Commands, spec: TpuSpec, job: Launch | None, *, stops: bool, deletes: bool
) -> str:
    """The commands as a shell script, for a TPU that is yet to be made and then meets no trouble."""
    listings, status = [commands.list_queues(), commands.list_nodes()], commands.agent("status", "{}")
    steps = {"Stop any job.": [*listings, *_stopping(commands)]} if stops or not job else {}
    if job:
        steps["Create the TPU, unless it exists."] = [*listings, commands.create(spec)]
        steps["Once it is ready, see whether the job is running."] = [commands.copy_agent(), status]
        steps["Copy, install and start it. The variables' file exists only meanwhile."] = [
            commands.copy_payload(job.payload),
            commands.copy_environment(_environment_file(commands, job)),
            commands.agent("start", job.payload.name, "1"),
        ]
        steps["Follow it, again and again."] = [status]
    if deletes:
        steps["Delete the TPU."] = [commands.delete(commands.name if spec.queued else None)]
    if job:
        steps["Fetch the results."] = [copy_results(job.out, job.results)]
    return "\n".join(line for title, step in steps.items() for line in (f"# {title}", *map(shlex.join, step)))


def _stopping(commands: Commands) -> list[Command]:
    return [commands.copy_agent(), commands.agent("stop")]


def _environment_file(commands: Commands, job: Launch) -> Path:
    return job.payload.with_name(f"{commands.name}-{commands.zone}.json")


def _run_job(tpu: Tpu, seen: TpuStatus, job: Launch) -> str:
    """Runs the job on one TPU, and starts it again after a crash or an outage."""
    failures = outages = 0
    while True:
        workers, began = Workers(tpu.commands, seen.workers, job.environment), time.monotonic()
        _retry_on_workers(tpu, partial(_ensure_started, tpu, workers, job), _START_TRIES)
        reports = _follow(tpu, workers)
        if not (failed := [report for report in reports if report.failed]):
            return workers.printed
        _check_present(tpu)
        # The first to fail is the cause, and the others only lost it.
        first = min(failed, key=lambda report: report.ended)
        words = workers.last_words.get(first.worker, "").removeprefix("s2sjax: ")
        how = "went down" if first.exit is None else f"ended with status {first.exit}: {words}"
        cause = f"{short_name(first.worker)} {how}"
        try:
            run(tpu.commands.agent("stop"))
        except GcloudError:
            _check_present(tpu)
        if first.exit == BAD_INPUT:
            raise JobFailed(words)
        if first.exit == TRY_AGAIN:
            outages = 1 + outages * (time.monotonic() - began < _STEADY_SECONDS)
            if outages == _MOST_OUTAGES:
                raise _GaveUp(f"an outage has outlasted {outages} tries; the last time, {cause}")
        elif (failures := failures + 1) == _MOST_FAILURES:
            raise JobFailed(f"the job failed {failures} times; the last time, {cause}")
        _log.warning(f"Starting all workers again, since {cause}")
        if first.exit == TRY_AGAIN:
            pause(outages - 1)


def _ensure_started(tpu: Tpu, workers: Workers, job: Launch) -> None:
    commands = tpu.commands
    run(commands.copy_agent())
    reports = workers.reports(logs=False)
    running = [report for report in reports if report.running]
    tpu.is_unused &= not running
    if any(report.payload != job.payload.name for report in running):
        raise UserError(
            f"{commands.name} is training with another config, corpus or code; --stop saves and ends that"
        )
    attempt = max(report.attempt for report in reports)
    if running and not any(r.failed or r.stopped or r.attempt != attempt for r in reports):
        _log.info(f"Following the job that is running on {commands.name}")
        return
    _log.info(f"Starting the job on {commands.name}")
    if running:
        run(commands.agent("stop"))
    run(commands.copy_payload(job.payload))
    with job.environment.saved(file := _environment_file(commands, job)):
        run(commands.copy_environment(file))
    tpu.is_unused = False
    run(commands.agent("start", job.payload.name, str(attempt + 1)))


def _follow(tpu: Tpu, workers: Workers) -> list[WorkerStatus]:
    """Polls the workers until all have ended, or one has failed."""
    while True:
        reports = _retry_on_workers(tpu, workers.reports, MAX_FAILED_POLLS)
        if any(report.stopped for report in reports):
            raise UserError(f"another command has stopped the job on {tpu.commands.name}")
        if any(report.more for report in reports):
            continue
        if any(report.failed for report in reports) or not any(report.running for report in reports):
            return reports
        pause()


def _retry_on_workers(tpu: Tpu, work: Callable[[], Result], tries: int) -> Result:
    """Repeats work in which gcloud fails, for as long as the TPU is still there."""

    def may_answer(error: UserError) -> bool:
        if isinstance(error, GcloudError):
            _check_present(tpu)
        return isinstance(error, GcloudError)

    return with_retries(work, tries, when=may_answer, longest_pause=LONGEST_POLL_PAUSE)


def _check_present(tpu: Tpu) -> None:
    """Raises `_Lost` if the TPU is gone. Pre-emption may give no signal, so any failure is a cue to ask."""
    if not (now := tpu.poll()) or now.phase != "ready":
        raise _Lost(deleted=not now or now.state == "DELETING")
