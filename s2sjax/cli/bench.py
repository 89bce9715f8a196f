"""`s2sjax bench`."""

import contextlib
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from s2sjax.bench.config import DecodeBenchConfig, TrainBenchConfig
from s2sjax.cli.options import Encoding, Json, with_options
from s2sjax.cli.train import Changes
from s2sjax.errors import UserError

bench = typer.Typer(help="Measure speed beside other systems.", no_args_is_help=True, rich_markup_mode=None)

_MOST_MINUTES = 24 * 60


@bench.command()
@with_options(DecodeBenchConfig, "settings")
def decode(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A run folder, or a Hugging Face model.")],
    source: Annotated[str, typer.Option("--input", metavar="FILE", help="One source a line.")],
    reference: Annotated[str | None, typer.Option(metavar="FILE", help="Adds BLEU.")] = None,
    prefix: Annotated[str | None, typer.Option(help="Text to put before every source.")] = None,
    source_language: Annotated[str | None, typer.Option(help="For a multilingual model.")] = None,
    target_language: Annotated[str | None, typer.Option(help="For a multilingual model.")] = None,
    beam_size: Annotated[int, typer.Option(help="1 is greedy search.")] = 4,
    samples: Annotated[int | None, typer.Option(min=2, help="Draw this many in place of a beam.")] = None,
    top_k: Annotated[int | None, typer.Option(help="For --samples.")] = None,
    epsilon: Annotated[float | None, typer.Option(help="For --samples.")] = None,
    mbr: Annotated[bool, typer.Option("--mbr", help="Also time s2sjax as it chooses by chrF.")] = False,
    allowed: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also time s2sjax with only these outputs allowed.")
    ] = None,
    batch_size: Annotated[
        int | None, typer.Option(help="Sentences decoded together: 32, or enough for 128 samples.")
    ] = None,
    max_length: Annotated[int, typer.Option(help="The most new tokens.")] = 64,
    min_length: Annotated[int | None, typer.Option(help="The fewest, to make outputs equally long.")] = None,
    plot: Annotated[str | None, typer.Option(metavar="FILE", help="Sweep, and draw it here.")] = None,
    plot_bleu: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw BLEU against speed here, at beams 1, 2, 4 and 8.")
    ] = None,
    plot_load: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw latency against throughput here, at each --rate.")
    ] = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Time decoding, with each system in its own process, in alternating repeats."""
    for flag, name in (("--plot", plot), ("--plot-bleu", plot_bleu), ("--plot-load", plot_load)):
        if name and _format_of(name) not in ("png", "svg", "pdf"):
            raise UserError(f"{flag} needs a file that ends in .png, .svg or .pdf, not {name}")
    if plot_bleu and not reference:
        raise UserError("--plot-bleu needs --reference")
    config = DecodeBenchConfig.parse(settings | ({"sweep": True} if plot else {}))
    if plot_load and not config.rate:
        raise UserError("--plot-load needs --rate")
    if samples and (reference or config.sweep):
        raise UserError("--reference and --sweep are for beam search, so they do not go with --samples")
    from s2sjax.cli.aligned_files import read_aligned

    lines = read_aligned([source, reference], encoding)
    _leave_accelerators()
    from s2sjax.bench.decoding import load, sweep
    from s2sjax.bench.decoding.run import bench_decode
    from s2sjax.bench.display import format_decoding
    from s2sjax.files import replacing

    given: dict[str, Any] = {"samples": samples} if samples else {"beam_size": beam_size}
    given |= {"prefix": prefix, "min_length": min_length, "max_length": max_length}
    given |= {"source_language": source_language, "target_language": target_language}
    given |= {"top_k": top_k, "epsilon": epsilon, "mbr": mbr or None, "allowed": allowed}
    given["batch_size"] = max(1, 128 // (samples or 4)) if batch_size is None else batch_size
    options = {key: value for key, value in given.items() if value is not None}
    sources, references = lines[source], lines[reference] if reference else None
    with contextlib.ExitStack() as stack:
        # Opened now, so that a file that cannot be written is found before the work.
        names = {"sweep": plot, "beams": plot_bleu, "load": plot_load}
        files = {part: stack.enter_context(replacing(name)) for part, name in names.items() if name}
        report = bench_decode(model, config, options, sources, references, bleu_by_beam=bool(plot_bleu))
        print(json.dumps(report, indent=2) if as_json else format_decoding(report))
        draw: dict[str, Any] = {"sweep": sweep.plot_sweep, "beams": sweep.plot_beams, "load": load.plot_load}
        for part, file in files.items():
            draw[part](report[part]).savefig(file, format=_format_of(str(names[part])), dpi=110)


def _format_of(picture: str) -> str:
    return Path(picture).suffix[1:].lower()


def _leave_accelerators() -> None:
    """Keeps this process on the CPU, since the systems' own processes need the accelerator."""
    import jax

    jax.config.update("jax_platforms", "cpu")


@bench.command()
@with_options(TrainBenchConfig, "settings")
def train(
    config: Annotated[str, typer.Argument(metavar="CONFIG.yaml")],
    changes: Changes = None,
    as_json: Json = False,
    *,
    settings: dict[str, Any],
) -> None:
    """Time training, with each system in its own process, on the same weights and batches."""
    _leave_accelerators()
    from s2sjax.bench.display import format_training
    from s2sjax.bench.training.run import bench_train
    from s2sjax.files import make_folder
    from s2sjax.training.config_file import read_config_file, with_changes
    from s2sjax.training.run_config import RunConfig

    options = TrainBenchConfig.parse(settings)
    run = RunConfig.parse(with_changes(read_config_file(config), changes or ()))
    if options.trace:
        make_folder(options.trace)
    report = bench_train(options, run, Path(config))
    print(json.dumps(report, indent=2) if as_json else format_training(report))


@bench.command()
def suite(
    out: Annotated[str, typer.Option(metavar="DIR", help="Where suite.json and suite.md go.")],
    minutes: Annotated[float, typer.Option(help="Leave out whatever would end later than this.")] = 8,
) -> None:
    """Check this machine's results against the CPU's, and time decoding and training, with no download."""
    if not 0 < minutes <= _MOST_MINUTES:
        raise UserError(f"--minutes should be above 0 and at most {_MOST_MINUTES:,}, not {minutes:g}")
    if "://" in out:
        raise UserError(f"--out should be a folder on this machine, not {out}")
    from s2sjax.bench.suite.run import run_suite
    from s2sjax.bench.suite.table import as_markdown

    record = run_suite(Path(out), minutes)
    print(as_markdown(record), end="")
    if record["faults"]:
        raise typer.Exit(1)
