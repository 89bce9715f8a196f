"""`s2sjax bench`."""

import contextlib
import json
from pathlib import Path
from typing import Annotated

import typer

from s2sjax.cli.aligned_files import read_aligned
from s2sjax.cli.score_options import Encoding, Json
from s2sjax.cli.train import Changes
from s2sjax.errors import UserError

bench = typer.Typer(help="Measure speed beside other systems.", no_args_is_help=True, rich_markup_mode=None)

_PEERS = "ctranslate2, ctranslate2-int8, transformers or python-loop. Repeatable."
_MOST_MINUTES = 24 * 60

PeerPython = Annotated[
    str | None, typer.Option(metavar="PATH", help="Another Python that has s2sjax and the peers.")
]
Repeats = Annotated[int, typer.Option(help="Timed passes of each system.")]


@bench.command()
def decode(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A run folder, or a Hugging Face model.")],
    source: Annotated[str, typer.Option("--input", metavar="FILE", help="One source a line.")],
    reference: Annotated[str | None, typer.Option(metavar="FILE", help="Adds BLEU.")] = None,
    peers: Annotated[list[str] | None, typer.Option("--peer", metavar="NAME", help=_PEERS)] = None,
    precisions: Annotated[
        list[str] | None,
        typer.Option(
            "--precision", metavar="NAME", help="Ours, or fast. Repeatable.", show_default="float32"
        ),
    ] = None,
    prefix: Annotated[str | None, typer.Option(help="Text to put before every source.")] = None,
    source_language: Annotated[str | None, typer.Option(help="For a multilingual model.")] = None,
    target_language: Annotated[str | None, typer.Option(help="For a multilingual model.")] = None,
    beam_size: Annotated[int, typer.Option(help="1 is greedy search.")] = 4,
    batch_size: Annotated[int, typer.Option(help="Sentences decoded together.")] = 32,
    max_length: Annotated[int, typer.Option(help="The most new tokens.")] = 64,
    repeats: Repeats = 3,
    latency_lines: Annotated[int, typer.Option(help="How many lines to time one by one.")] = 40,
    sweep: Annotated[bool, typer.Option("--sweep", help="Vary beam size, batch size and length.")] = False,
    plot: Annotated[str | None, typer.Option(metavar="FILE", help="Sweep, and draw it here.")] = None,
    plot_bleu: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw BLEU against speed here, at beams 1, 2, 4 and 8.")
    ] = None,
    peer_python: PeerPython = None,
    encoding: Encoding = "utf-8",
    as_json: Json = False,
) -> None:
    """Time decoding, with each system in its own process, in alternating repeats."""
    for flag, name in (("--plot", plot), ("--plot-bleu", plot_bleu)):
        if name and _format_of(name) not in ("png", "svg", "pdf"):
            raise UserError(f"{flag} needs a file that ends in .png, .svg or .pdf, not {name}")
    if plot_bleu and not reference:
        raise UserError("--plot-bleu needs --reference")
    lines = read_aligned([source, reference], encoding)
    import jax

    jax.config.update("jax_platforms", "cpu")  # an accelerator is for the systems' own processes
    from s2sjax.bench.decoding.run import BenchConfig, bench_decode
    from s2sjax.bench.decoding.sweep import plot as draw
    from s2sjax.bench.decoding.sweep import plot_beams
    from s2sjax.bench.display import format_decoding
    from s2sjax.files import replacing

    config = BenchConfig.parse(
        {
            "model": model,
            "precisions": precisions or ["float32"],
            "peers": list(dict.fromkeys(peers or ())),
            "peer_python": peer_python,
            "repeats": repeats,
            "latency_lines": latency_lines,
            "sweep": sweep or bool(plot),
            "beams": bool(plot_bleu),
        }
    )
    options = {"beam_size": beam_size, "batch_size": batch_size, "max_length": max_length, "n_best": 1}
    given = {"prefix": prefix, "source_language": source_language, "target_language": target_language}
    with contextlib.ExitStack() as stack:
        picture, curves = (
            stack.enter_context(replacing(name)) if name else None for name in (plot, plot_bleu)
        )
        report = bench_decode(
            config,
            options | {key: value for key, value in given.items() if value is not None},
            lines[source],
            lines[reference] if reference else None,
        )
        print(json.dumps(report, indent=2) if as_json else format_decoding(report))
        if picture:
            picture.write(draw(report["sweep"], _format_of(plot)))
        if curves:
            curves.write(plot_beams(report["beams"], _format_of(plot_bleu)))


def _format_of(picture: str | None) -> str:
    return Path(picture or "").suffix[1:].lower()


@bench.command()
def train(
    config: Annotated[str, typer.Argument(metavar="CONFIG.yaml")],
    peers: Annotated[list[str] | None, typer.Option("--peer", metavar="NAME", help="torch.")] = None,
    changes: Changes = None,
    steps: Annotated[int, typer.Option(help="Updates in a pass.")] = 30,
    repeats: Repeats = 3,
    trace: Annotated[str | None, typer.Option(metavar="DIR", help="Write a profiler trace here.")] = None,
    peer_python: PeerPython = None,
    as_json: Json = False,
) -> None:
    """Time training, with each system in its own process, on the same weights and batches."""
    from s2sjax.files import explain_write_faults
    from s2sjax.training.config_file import read_config_file, with_changes

    values = with_changes(read_config_file(config), changes or ())
    import jax

    jax.config.update("jax_platforms", "cpu")  # an accelerator is for the systems' own processes
    from s2sjax.bench.display import format_training
    from s2sjax.bench.training.run import BenchConfig, bench_train
    from s2sjax.training.run_config import RunConfig

    options = {"steps": steps, "repeats": repeats, "trace": trace, "peer_python": peer_python}
    settings = BenchConfig.parse(options | {"peers": list(dict.fromkeys(peers or ()))})
    run = RunConfig.parse(values)
    if trace:
        with explain_write_faults(trace):
            Path(trace).mkdir(parents=True, exist_ok=True)
    report = bench_train(settings, run, Path(config))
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
