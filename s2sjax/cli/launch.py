"""`s2sjax launch`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from s2sjax.cli.reproduce import Columns, Rows, Scale
from s2sjax.cli.train import Changes, PreparedFolder
from s2sjax.errors import UserError

_JOB = "A config or a table, or after --, a command: evaluate, generate or bench suite, with its arguments."
_HARDWARE = "Such as v4-8 or v5e-32. By default that of the TPU if it exists, or else v5e-8."
_CREATE_FLAG = "Passed on to gcloud when it creates the TPU. Repeatable."
_DELETE = "Delete the TPU when the job ends, or with no job, now."
_WRITE = "Print a jobset manifest for GKE or a slurm script, and start nothing."
_ENV = "A variable for the workers. NAME alone takes its value from here, and keeps it secret. Repeatable."
_FETCH = "Where the results are copied to. With no job, copy those of --out now."
_NODES = "For Slurm, by default 1. For a JobSet, 1 puts a v5e-8 or v6e-8 on one node and not two."
# What each way to launch needs, and what else it takes.
_OF_A_JOB = ("--set", "--scale", "--row", "--column", "--seeds", "--prepared", "--env", "--skip-checks")
_OF_A_TPU = ("--project", "--queued", "--tunnel-through-iap", "--stop", "--delete", "--dry-run")
_WAYS = {
    "a launch": (
        ("CONFIG.yaml", "--out", "--tpu", "--zone"),
        (*_OF_A_JOB, *_OF_A_TPU, "--hardware", "--spot", "--create-flag", "--fetch"),
    ),
    "a launch with no config": (("--tpu", "--zone"), _OF_A_TPU),
    "--fetch with no config": (("--out",), ("--fetch",)),
    "--write jobset": (
        ("CONFIG.yaml", "--out", "--tpu", "--hardware"),
        (*_OF_A_JOB, "--spot", "--autopilot", "--nodes"),
    ),
    "--write slurm": (("CONFIG.yaml", "--out"), (*_OF_A_JOB, "--nodes", "--gpus")),
}

_log = logging.getLogger(__name__)


def launch(
    context: typer.Context,
    words: Annotated[list[str] | None, typer.Argument(metavar="[JOB]", help=_JOB, show_default=False)] = None,
    out: Annotated[str, typer.Option(metavar="RUN", help="For the results, as gs://BUCKET/FOLDER.")] = "",
    tpu: Annotated[str, typer.Option(metavar="NAME", help="It is created unless it exists.")] = "",
    zone: Annotated[str, typer.Option("--zone", metavar="ZONE")] = "",
    project: Annotated[str | None, typer.Option(metavar="ID", help="If not gcloud's default.")] = None,
    hardware: Annotated[str | None, typer.Option(metavar="TYPE", help=_HARDWARE)] = None,
    spot: Annotated[bool, typer.Option("--spot", help="Cheaper, but may be pre-empted.")] = False,
    queued: Annotated[
        bool, typer.Option("--queued", help="Wait for capacity, as a queued resource.")
    ] = False,
    flags: Annotated[
        list[str] | None, typer.Option("--create-flag", metavar="FLAG", help=_CREATE_FLAG)
    ] = None,
    tunnel: Annotated[
        bool, typer.Option("--tunnel-through-iap", help="For workers with no public address.")
    ] = False,
    changes: Changes = None,
    scale: Scale = None,
    rows: Rows = None,
    columns: Columns = None,
    seeds: Annotated[int | None, typer.Option(min=1, metavar="N", help="For a table.")] = None,
    prepared: PreparedFolder = None,
    variables: Annotated[list[str] | None, typer.Option("--env", metavar="NAME[=VALUE]", help=_ENV)] = None,
    fetch: Annotated[
        str | None, typer.Option(metavar="DIR", help=_FETCH, show_default="FOLDER-results")
    ] = None,
    unchecked: Annotated[
        bool, typer.Option("--skip-checks", help="Of the bucket, data, key, token and packages.")
    ] = False,
    stops: Annotated[bool, typer.Option("--stop", help="First save and end what is running there.")] = False,
    deletes: Annotated[bool, typer.Option("--delete", help=_DELETE)] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the commands, and run none.")] = False,
    write: Annotated[str | None, typer.Option(metavar="KIND", help=_WRITE)] = None,
    autopilot: Annotated[bool, typer.Option("--autopilot", help="For a GKE Autopilot cluster.")] = False,
    nodes: Annotated[int | None, typer.Option(min=1, help=_NODES)] = None,
    gpus: Annotated[int | None, typer.Option(min=1, help="For Slurm, on a node.", show_default="8")] = None,
) -> None:
    """Run a job on a Cloud TPU, resuming after pre-emption. The same command again follows or resumes."""
    alone = "a launch with no config" if stops or deletes else "--fetch with no config" if fetch else ""
    _check_options(context, f"--write {write}" if write else (not words and alone) or "a launch")
    import jax

    from s2sjax.cli.launch_jobs import JobOptions, read_submission
    from s2sjax.cloud.hardware import find_slice
    from s2sjax.cloud.launch import jobset, preflight, slurm, supervision
    from s2sjax.cloud.launch.environment import read_environment
    from s2sjax.cloud.launch.gcloud import Commands
    from s2sjax.cloud.launch.job import check_bucket_folder, pack
    from s2sjax.cloud.launch.tpu import Tpu, new_spec
    from s2sjax.cloud.launch.wheel import this_code

    if not words and not tpu:
        check_bucket_folder("--out", out)
        supervision.fetch_results(out, _results_folder(out, fetch))
        return
    if not words:
        commands, spec = Commands(tpu, zone, project, tunnel), new_spec(None, False, queued, ())
        if dry_run:
            print(supervision.dry_run_script(commands, spec, None, stops=stops, deletes=deletes))
        else:
            supervision.shut_down(Tpu(commands, spec, any_hardware=True), deletes=deletes)
        return

    jax.config.update("jax_platforms", "cpu")  # or a check would hold this machine's GPU until the job ends
    submission = read_submission(
        context, words, JobOptions(out, prepared, changes, scale, rows, columns, seeds)
    )
    work = submission.work
    if write == "slurm":
        nodes, gpus = _allocation(words, nodes, gpus)
        for mesh in work.meshes:
            mesh.mesh_shape(nodes * gpus, "the job")
        environment = read_environment(variables or (), {}, uses_hub=False)  # nodes share the saved token
        if not unchecked:
            preflight.check_for_slurm(work)
        print(
            slurm.slurm_script(submission.arguments_here, environment, nodes, gpus, resumes=len(words) == 1)
        )
        return

    for flag, folder in {"--out": out, **({"--prepared": prepared} if prepared else {})}.items():
        check_bucket_folder(flag, folder)
    job, code, kind = submission.portable(), this_code(), find_slice(hardware) if hardware else None
    environment = read_environment(variables or (), job.variables, uses_hub=bool(work.hub_models))
    for mesh in work.meshes if kind else ():
        kind.check_mesh(mesh)  # type: ignore[union-attr]
    if not unchecked:
        preflight.check_tfds_is_ready(work, environment, only_warn=dry_run)
    if write and kind:
        manifest = jobset.jobset_manifest(
            tpu, kind, job, code, environment, spot=spot, autopilot=autopilot, nodes=nodes
        )
        if not unchecked:
            preflight.check_for_jobset(work, out, code, environment)
        print(manifest, flush=True)
        _log.warning(jobset.advice(tpu, out, environment))
        return

    environment.check_set()
    commands, spec = Commands(tpu, zone, project, tunnel), new_spec(kind, spot, queued, flags or ())
    if "--internal-ips" in spec.flags and not tunnel:
        _log.warning("Only their own network will reach the workers; from outside, add --tunnel-through-iap")
    machine = Tpu(commands, spec, any_hardware=kind is None, meshes=work.meshes)
    sent = supervision.Launch(pack(job, code), environment, out, _results_folder(out, fetch))
    if dry_run:
        print(supervision.dry_run_script(commands, spec, sent, stops=stops, deletes=deletes))
        return
    with supervision.billing_reminder(machine):
        if not unchecked:
            preflight.check_for_tpu(machine, work, out, code, environment)
        supervision.launch(machine, sent, stops=stops, deletes=deletes)


def _allocation(words: Sequence[str], nodes: int | None, gpus: int | None) -> tuple[int, int]:
    """The nodes, and the GPUs of each, to ask Slurm for."""
    if list(words[:2]) != ["bench", "suite"]:
        return nodes or 1, gpus or 8
    if (nodes or 1, gpus or 1) != (1, 1):
        raise UserError("bench suite times one GPU, so leave out --nodes and --gpus")
    return 1, 1


def _results_folder(out: str, named: str | None) -> Path:
    folder = Path(named or f"{out.rstrip('/').rpartition('/')[2]}-results").expanduser().absolute()
    if folder.is_file() or (folder / "checkpoints").exists():
        raise UserError(
            f"{folder} is a file or a run, which the results would spoil; name another with --fetch"
        )
    return folder


def _check_options(context: typer.Context, way: str) -> None:
    if way not in _WAYS:
        raise UserError(f"--write takes jobset or slurm, not {context.params['write']!r}")
    needed, allowed = _WAYS[way]
    options = (option for option in context.command.params if context.params[option.name or ""])
    given = ["CONFIG.yaml" if option.name == "words" else option.opts[0] for option in options]
    if missing := [name for name in needed if name not in given]:
        raise UserError(f"{way} needs {' and '.join(missing)}")
    if idle := [name for name in given if name not in (*needed, *allowed, "--write")]:
        raise UserError(f"{idle[0]} does not apply to {way}")
