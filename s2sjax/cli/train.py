"""`s2sjax train`."""

import contextlib
import logging
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from s2sjax import machine
from s2sjax.cli.data import Columns, Delimiter, Header, Sheet, corpus_section
from s2sjax.errors import UserError

_DATA = "A file with columns, or given twice, parallel files. With no config, the model is sized to it."
_DISTRIBUTED = "Use several hosts, which all run this command. JAX finds a TPU slice, GKE or Slurm."

Changes = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change the config. Repeatable.")
]
PreparedFolder = Annotated[
    str | None, typer.Option(metavar="DIR", help="Read the corpora and their tokens from prepare's --out.")
]
Distributed = Annotated[bool, typer.Option("--distributed", help=_DISTRIBUTED)]
Coordinator = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT", envvar="S2SJAX_COORDINATOR", help="Elsewhere: where process 0 listens."
    ),
]
Processes = Annotated[
    int | None, typer.Option(metavar="N", envvar="S2SJAX_PROCESSES", help="With it, how many there are.")
]
ProcessId = Annotated[
    int | None, typer.Option(metavar="I", envvar="S2SJAX_PROCESS_ID", help="With it, this one, from 0.")
]


def train(
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder.")],
    config: Annotated[str | None, typer.Argument(metavar="[CONFIG.yaml]")] = None,
    files: Annotated[list[str] | None, typer.Option("--data", metavar="FILE", help=_DATA)] = None,
    columns: Columns = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Of --data, if not UTF-8.")] = None,
    header: Header = None,
    delimiter: Delimiter = None,
    sheet: Sheet = None,
    changes: Changes = None,
    prepared: PreparedFolder = None,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Train a model, then score it on held-out pairs. The same command again resumes."""
    from s2sjax.files import anchored
    from s2sjax.training.config_file import read_config_file, with_changes, with_value

    if not config and not files:
        raise UserError("name a config, or a corpus with --data FILE")
    values = read_config_file(config) if config else {}
    files = [*map(anchored, files or ())]  # or a file of the same name beside the config would be read
    if corpus := corpus_section(
        files, columns=columns, encoding=encoding, header=header, delimiter=delimiter, sheet=sheet
    ):
        values = with_value(values, ["data", "train"], corpus)
    values = with_changes(values, changes or ())
    with as_one_of_hosts(distributed, (coordinator, processes, process_id), training=True):
        _train(values, config, out, prepared)


@contextlib.contextmanager
def as_one_of_hosts(
    distributed: bool, place: tuple[str | None, int | None, int | None], *, training: bool
) -> Iterator[None]:
    """Prepares this process, and joins it to the others if there are any."""
    named = place != (None, None, None)
    detects = distributed and not named
    machine.prepare_process(training=training, distributed=distributed or named, detect_cluster=detects)
    from s2sjax.parallel.cluster import joined

    with joined(*place) if distributed or named else contextlib.nullcontext():
        yield


def _train(values: dict[str, Any], config: str | None, out: str, prepared: str | None) -> None:
    """Runs the job. The imports come late, since the hosts must join before JAX looks for devices."""
    from s2sjax.data.locator import Locator
    from s2sjax.data.prepared import Prepared
    from s2sjax.runs.folder import RunFolder
    from s2sjax.training import job
    from s2sjax.training.history import is_legacy
    from s2sjax.training.run_config import RunConfig
    from s2sjax.training.sizing import sized_config

    folder, locator = RunFolder(out), Locator(Path(config) if config else None, Prepared(prepared))
    settings = RunConfig.parse(values if config else sized_config(values, locator, legacy=is_legacy(folder)))
    results = job.train(settings, folder, locator)
    show_results(results, out)


def show_results(results: dict[str, Any], out: str) -> None:
    from s2sjax.metrics.display import format_scores
    from s2sjax.parallel import hosts

    for split in ("valid", "test"):
        if split in results and hosts.is_first():
            sets = {f"{split} {name}": own for name, own in results.get(f"{split}_sets", {}).items()}
            for name, scores in ({split: results[split]} | sets).items():
                print(format_scores({f"{name} {metric}": entry for metric, entry in scores.items()}))
    logging.getLogger(__name__).info(f"Next: s2sjax generate {shlex.quote(out)} --input FILE")
