"""`s2sjax distill`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from s2sjax import machine
from s2sjax.cli.decode_options import Checkpoint
from s2sjax.cli.hosts import with_hosts
from s2sjax.cli.options import with_options
from s2sjax.cli.train import Changes, show_results
from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig

_NAMES = "A run folder or a pretrained model, or several for an ensemble, and then the student's config."


@with_hosts(training=True)
@with_options(DecodeConfig, "options", omit=["alignments", "n_best"])  # a student learns one output
def distill(
    names: Annotated[list[str], typer.Argument(metavar="TEACHER... CONFIG.yaml", help=_NAMES)],
    out: Annotated[str, typer.Option(metavar="RUN", help="The student's run folder.")],
    changes: Changes = None,
    checkpoint: Checkpoint = "best",
    *,
    options: dict[str, Any],
) -> None:
    """Train a student on a teacher's translations of the training sources. The same command again resumes.

    The options from --checkpoint on are the teacher's. The student's are in its config.
    """
    from s2sjax.training.config_file import read_config_file, with_changes

    *teachers, config = names
    if not teachers or Path(config).is_dir():
        raise UserError("name the teacher, and after it the student's config")
    values = with_changes(read_config_file(config), changes or ())
    machine.prepare_process(training=True)
    from s2sjax.runs.folder import RunFolder
    from s2sjax.training import distillation
    from s2sjax.training.run_config import RunConfig

    results = distillation.distill(
        teachers, RunConfig.parse(values), RunFolder(out), Path(config), checkpoint, **options
    )
    show_results(results, out)
