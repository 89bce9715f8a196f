"""`s2sjax train`."""

import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from s2sjax import machine
from s2sjax.cli.data_options import Columns, Delimiter, Header, Sheet
from s2sjax.errors import UserError

_DATA = "A table of pairs, or given twice, parallel files. With no config, the model is sized to it."


def train(
    out: Annotated[str, typer.Option(metavar="RUN", help="The run folder.")],
    config: Annotated[str | None, typer.Argument(metavar="[CONFIG.yaml]")] = None,
    files: Annotated[list[str] | None, typer.Option("--data", metavar="FILE", help=_DATA)] = None,
    columns: Columns = None,
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="Of --data, if not UTF-8.")] = None,
    header: Header = None,
    delimiter: Delimiter = None,
    sheet: Sheet = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY.PATH=VALUE", help="Change the config. Repeatable."),
    ] = None,
) -> None:
    """Train a model, then score it on held-out pairs. The same command again resumes."""
    from s2sjax.training.config_file import read_config_file, with_changes, with_value

    if not config and not files:
        raise UserError("name a config, or a corpus with --data FILE")
    values = read_config_file(config) if config else {}
    options = {
        "columns": columns,
        "encoding": encoding,
        "header": header,
        "delimiter": delimiter,
        "sheet": sheet,
    }
    if corpus := _corpus(files or [], {key: value for key, value in options.items() if value is not None}):
        values = with_value(values, ["data", "train"], corpus)
    values = with_changes(values, changes or ())
    machine.prepare_process(training=True)
    from s2sjax.metrics.display import format_scores
    from s2sjax.runs.folder import RunFolder
    from s2sjax.training import job
    from s2sjax.training.run_config import RunConfig
    from s2sjax.training.sizing import sized_config

    settings = RunConfig.parse(values if config else sized_config(values))
    results = job.train(settings, RunFolder(out), Path(config) if config else None)
    for split in ("valid", "test"):
        if split in results:
            print(format_scores({f"{split} {name}": entry for name, entry in results[split].items()}))
    logging.getLogger(__name__).info(f"Next: s2sjax generate {shlex.quote(out)} --input FILE")


def _corpus(files: list[str], options: dict[str, Any]) -> dict[str, Any] | None:
    if not files:
        if options:
            raise UserError(
                f"--{next(iter(options))} describes the file given with --data, and there is none"
            )
        return None
    if len(files) > 2:
        raise UserError("--data takes one table, or a source file and a target file")
    keys = ("path",) if len(files) == 1 else ("source", "target")
    # Absolute, or a file of the same name beside the config would be read instead.
    return options | {
        key: str(Path(name).expanduser().absolute()) for key, name in zip(keys, files, strict=True)
    }
