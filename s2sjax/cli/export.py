"""`s2sjax export`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from s2sjax import machine
from s2sjax.cli.decode_options import Checkpoint, Models, with_decode_options
from s2sjax.errors import UserError


@with_decode_options
def export(
    models: Models,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new or empty folder.")],
    runtime: Annotated[
        Literal["transformers", "ctranslate2", "stablehlo"],
        typer.Option("--format", help="stablehlo is one program for JAX, and takes any model."),
    ] = "transformers",
    checkpoint: Checkpoint = "best",
    *,
    options: dict[str, Any],
) -> None:
    """Write a model, its tokenizer and its decoding settings for another runtime."""
    machine.prepare_process()
    from s2sjax.export.folder import export_models
    from s2sjax.files import is_remote

    if is_remote(out):
        raise UserError(f"{out} is not on this machine; export to a folder here, and copy that")
    export_models(models, Path(out).expanduser(), runtime, checkpoint, **options)
