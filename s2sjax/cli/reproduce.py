"""`s2sjax reproduce`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from s2sjax import machine
from s2sjax.errors import UserError

_SCALE = "full is the paper's recipe; small is a form of it for two CPU cores."


def reproduce(
    path: Annotated[str, typer.Argument(metavar="TABLE.yaml")],
    out: Annotated[str, typer.Option(metavar="DIR", help="For the results, and the work behind them.")],
    scale: Annotated[str, typer.Option(metavar="NAME", help=_SCALE)] = "full",
    rows: Annotated[
        list[str] | None, typer.Option("--row", metavar="NAME", help="Run only this row. Repeatable.")
    ] = None,
    columns: Annotated[
        list[str] | None, typer.Option("--column", metavar="NAME", help="Run only this column. Repeatable.")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Train and sample each row N times.")] = 1,
    peer_python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Another Python, which has transformers and PyTorch.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the table, show it as it stands, and run nothing.")
    ] = False,
) -> None:
    """Train, decode and score the rows of a paper's table. The same command again resumes."""
    from s2sjax.reproduce.table_file import read_table, trains

    if scale not in ("full", "small"):
        raise UserError(f"--scale is full or small, not {scale!r}")
    if seeds < 1:
        raise UserError(f"--seeds is 1 or more, not {seeds}")
    table = read_table(Path(path), "small" if scale == "small" else "full")
    machine.prepare_process(training=trains(table))
    from s2sjax.reproduce import run

    request = run.Request(rows or (), columns or (), seeds, peer_python or sys.executable, dry_run)
    text, failures = run.reproduce(table, Path(path), out, request)
    print(text)
    if failures:
        raise UserError(failures[0] + f" (and {len(failures) - 1} more, above)" * (len(failures) > 1))
