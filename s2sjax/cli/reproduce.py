"""`s2sjax reproduce`, and the options by which other commands take a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from s2sjax.cli.train import Coordinator, Distributed, PreparedFolder, Processes, ProcessId, as_one_of_hosts
from s2sjax.errors import UserError

if TYPE_CHECKING:
    from s2sjax.tables.plan import Cell
    from s2sjax.tables.table_file import Table

_SCALE = "full is the paper's recipe; small is a form of it for two CPU cores."

Scale = Annotated[str | None, typer.Option(metavar="NAME", help=_SCALE, show_default="full")]
Rows = Annotated[list[str] | None, typer.Option("--row", metavar="NAME", help="Only this row. Repeatable.")]
Columns = Annotated[
    list[str] | None, typer.Option("--column", metavar="NAME", help="Only this column. Repeatable.")
]


def reproduce(
    path: Annotated[str, typer.Argument(metavar="TABLE.yaml")],
    out: Annotated[str, typer.Option(metavar="DIR", help="For the results, and the work behind them.")],
    scale: Scale = None,
    rows: Rows = None,
    columns: Columns = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Train and sample each row N times.")] = 1,
    peer_python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Another Python, which has transformers and PyTorch.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the table, show it as it stands, and run nothing.")
    ] = False,
    prepared: PreparedFolder = None,
    distributed: Distributed = False,
    coordinator: Coordinator = None,
    processes: Processes = None,
    process_id: ProcessId = None,
) -> None:
    """Train, decode and score the rows of a paper's table. The same command again resumes."""
    from s2sjax.tables.table_file import trains

    if seeds < 1:
        raise UserError(f"--seeds is 1 or more, not {seeds}")
    table = _table(path, scale)
    place = (coordinator, processes, process_id)
    with as_one_of_hosts(distributed, place, training=trains(table)):
        from s2sjax.tables import run

        options = run.TableOptions(rows or (), columns or (), seeds, peer_python, prepared, dry_run)
        outcome = run.reproduce(table, Path(path), out, options)
        if outcome.text:
            print(outcome.text, flush=True)
        outcome.check()


def chosen_cells(
    path: str,
    changes: Sequence[str] | None,
    scale: str | None,
    rows: Sequence[str] | None,
    columns: Sequence[str] | None,
) -> "list[Cell] | None":
    """Returns the selected cells of a table, or None if the file is a run's config."""
    from s2sjax.tables.custom import Custom
    from s2sjax.tables.plan import chosen, plan
    from s2sjax.training.config_file import read_config_file

    if "rows" not in read_config_file(path):
        if scale or rows or columns:
            raise UserError(f"--scale, --row and --column apply to a table, and {path} has no rows")
        return None
    if changes:
        raise UserError(f"--set applies to a config, and {path} is a table; change the file")
    table = _table(path, scale)
    Custom().check(cells := chosen(table, plan(table), rows or (), columns or ()))
    return cells


def _table(path: str, scale: str | None) -> "Table":
    from s2sjax.tables.table_file import read_table

    if scale not in (None, "full", "small"):
        raise UserError(f"--scale is full or small, not {scale!r}")
    return read_table(Path(path), "small" if scale == "small" else "full")
