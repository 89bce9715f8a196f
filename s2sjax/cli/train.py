"""`s2sjax train`."""

import logging
import shlex
from pathlib import Path
from typing import Annotated

import typer

from s2sjax import machine


def train(
    config: Annotated[str, typer.Argument(metavar="CONFIG.yaml")],
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder.")],
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change the config. Repeatable."),
    ] = None,
) -> None:
    """Train a model, then score it on the test set. The same command again resumes."""
    from s2sjax.training.config_file import read_config_file, with_changes

    values = with_changes(read_config_file(config), changes or ())
    machine.prepare_process(training=True)
    from s2sjax.metrics.display import format_scores
    from s2sjax.runs.folder import RunFolder
    from s2sjax.training import job
    from s2sjax.training.run_config import RunConfig

    results = job.train(RunConfig.parse(values), RunFolder(out), Path(config))
    for split in ("valid", "test"):
        if split in results:
            print(format_scores({f"{split} {name}": entry for name, entry in results[split].items()}))
    logging.getLogger(__name__).info(f"Next: s2sjax generate {shlex.quote(out)} --input FILE")
