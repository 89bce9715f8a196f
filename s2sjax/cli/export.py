"""`s2sjax export`."""

from pathlib import Path
from typing import Annotated

import typer

from s2sjax import machine


def export(
    run: Annotated[str, typer.Argument(metavar="RUN")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    checkpoint: Annotated[str, typer.Option(help="best, last, a step, or last:N.")] = "best",
) -> None:
    """Write a fine-tuned T5, BART or Marian in the form that transformers loads."""
    machine.prepare_process()
    from s2sjax.inference.export import export_run
    from s2sjax.runs.folder import RunFolder

    export_run(RunFolder(run), out, checkpoint)
