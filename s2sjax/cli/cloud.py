"""The commands around a launch: `s2sjax prepare` and `plan` before it, and `status` meanwhile."""

import json
import logging
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from s2sjax import machine
from s2sjax.cli.options import Json
from s2sjax.cli.reproduce import Columns, Rows, Scale, chosen_cells
from s2sjax.cli.train import Changes

_HARDWARE = "GPUs, such as h100 or a100-8, or a TPU slice, such as v4-8 or v5e-32."
_ESTIMATE = "Use the CPU's compiler, which needs no extra and gives only a rough figure."
_SMALLEST = "Name the fewest chips of this kind that fit, as is done anyway where these are too few."


def prepare(
    path: Annotated[str, typer.Argument(metavar="CONFIG_OR_TABLE.yaml")],
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder or gs://BUCKET/FOLDER, for any configs.")],
    changes: Changes = None,
    scale: Scale = None,
    rows: Rows = None,
    columns: Columns = None,
) -> None:
    """Download, prepare and tokenise the corpora once, so that no accelerator waits for that."""
    machine.prepare_process()
    from s2sjax.tables.needs import needs_of
    from s2sjax.training import needs
    from s2sjax.training.config_file import read_config_file, with_changes
    from s2sjax.training.run_config import RunConfig

    if (cells := chosen_cells(path, changes, scale, rows, columns)) is not None:
        wanted = needs_of(cells)
    else:
        config = RunConfig.parse(with_changes(read_config_file(path), changes or ()))
        wanted = [needs.run_need(config)]
    needs.prepare(wanted, Path(path), out)
    logging.getLogger(__name__).info(
        f"Next: give --prepared {shlex.quote(out)} to launch, train or reproduce"
    )


def plan(
    config: Annotated[str, typer.Argument(metavar="CONFIG.yaml")],
    hardware: Annotated[str, typer.Option(metavar="TYPE", help=_HARDWARE)],
    changes: Changes = None,
    estimate: Annotated[bool, typer.Option("--cpu-estimate", help=_ESTIMATE)] = False,
    smallest: Annotated[bool, typer.Option("--smallest", help=_SMALLEST)] = False,
    as_json: Json = False,
) -> None:
    """Compile training and search for GPUs or TPUs, with none attached, and say whether they fit."""
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"  # or libtpu asks a cloud metadata server what it is on
    import jax

    from s2sjax.cloud.hardware import find_hardware

    target = find_hardware(hardware)
    jax.config.update("jax_platforms", "cpu")  # even on a machine that has accelerators
    if estimate:
        jax.config.update("jax_num_cpu_devices", max(each.chips for each in (target, *target.sizes())))
        jax.config.update("jax_disable_most_optimizations", True)  # of machine code, which will never run
    from s2sjax.cloud.plan import report
    from s2sjax.cloud.plan.devices import compile_devices
    from s2sjax.cloud.plan.programs import with_sized_vocabulary
    from s2sjax.cloud.plan.smallest import smallest as smallest_fit
    from s2sjax.cloud.plan.wording import format_plan
    from s2sjax.data.locator import Locator
    from s2sjax.training.config_file import read_config_file, with_changes
    from s2sjax.training.run_config import RunConfig

    settings = RunConfig.parse(with_changes(read_config_file(config), changes or ()))
    target.check_mesh(settings.parallel)
    settings = with_sized_vocabulary(settings, Locator(Path(config)))

    def devices_of(each: Any) -> Sequence[Any]:
        return jax.devices()[: each.chips] if estimate else compile_devices(each)

    found = report.plan(settings, target, devices_of(target))
    if smallest or not found["fits"]:
        sizes = [each for each in target.sizes() if smallest or each.chips >= target.chips]
        found["smallest"] = smallest_fit(settings, found, sizes, devices_of)
    print(json.dumps(found, indent=2) if as_json else format_plan(found))


def status(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's or a table's folder, or its gs:// address.")
    ],
    as_json: Json = False,
) -> None:
    """Show a run's step, its scores and its last sign of life."""
    from s2sjax.runs.status import format_status, read_status

    found = read_status(run)
    print(json.dumps(found, indent=2) if as_json else format_status(found))
