"""`s2sjax generate` and `s2sjax chat`."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import typer

from s2sjax.cli.decode_options import Checkpoint, Models, TargetPrefixes, load_model, with_decode_options
from s2sjax.cli.hosts import with_hosts
from s2sjax.cli.options import Encoding
from s2sjax.errors import UserError
from s2sjax.inference.config import HARDWARE_KEYS

_SCORING_OPTIONS = {
    "prefix",
    "truncate",
    "raw",
    "precision",
    "source_language",
    "target_language",
    *HARDWARE_KEYS,
}


@with_hosts()
@with_decode_options
def generate(
    models: Models,
    source: Annotated[str, typer.Option("--input", metavar="FILE", help="One source a line.")] = "-",
    output: Annotated[str, typer.Option(metavar="FILE", help="Written whole or not at all.")] = "-",
    layout: Annotated[
        Literal["text", "jsonl"] | None, typer.Option("--format", help="text by default; jsonl adds scores.")
    ] = None,
    attention: Annotated[
        bool, typer.Option("--attention", help="Add attention and copying to jsonl.")
    ] = False,
    alignments: Annotated[
        bool, typer.Option("--alignments", help="Write jsonl, with word alignments and word confidences.")
    ] = False,
    target: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Do not search: give the log-probability of these outputs."),
    ] = None,
    target_prefixes: TargetPrefixes = None,
    encoding: Encoding = "utf-8",
    checkpoint: Checkpoint = "best",
    *,
    options: dict[str, Any],
) -> None:
    """Write one line of output for each line of input."""
    from s2sjax.data.output import check_apart
    from s2sjax.data.text import TextFile, json_line, read_lines
    from s2sjax.data.text_changes import TextChanges
    from s2sjax.files import replacing

    if alignments:
        if layout == "text" or target:
            raise UserError("--alignments writes jsonl, and does not go with --format text or --target")
        layout, options["alignments"] = "jsonl", True
    if attention and (layout != "jsonl" or target):
        raise UserError("--attention needs --format jsonl, and does not go with --target")
    searching = sorted(options.keys() - _SCORING_OPTIONS) + ["target_prefixes"] * bool(target_prefixes)
    if target and searching:
        raise UserError(
            f"--{searching[0].replace('_', '-')} steers a search, and with --target there is none"
        )
    name = os.path.realpath("/dev/stdin") if source == "-" else source
    if re.search(r"(?i)\.(x?html?|md|markdown|pot?|xlf|xliff|srt|vtt)$", name):
        raise UserError(f"{name} is not one text a line; use s2sjax translate MODEL FILE --out FILE")
    if source == "-" and sys.stdin.isatty():
        options["batch_size"] = 1  # so that each line is answered as it is typed
    inputs = [source, target, target_prefixes, options.get("glossary"), options.get("allowed")]
    if inputs.count("-") > 1:
        raise UserError("only one input can be standard input; name the sources' file with --input")
    check_apart(output, inputs)
    on_disk = source != "-" and os.path.isfile(source)
    sources = TextFile(source, encoding) if on_disk else read_lines(source, encoding)
    targets, changes = read_lines(target, encoding) if target else None, TextChanges()
    prefixes = read_lines(target_prefixes, encoding) if target_prefixes else None
    with contextlib.nullcontext(sys.stdout.buffer) if output == "-" else replacing(output) as stream:
        model = load_model(models, checkpoint, options, encoding)
        lines: Iterator[str]
        if targets is not None:
            records = model.score(sources, targets)
            lines = (json_line(r) if layout == "jsonl" else f"{r['log_prob']:.5f}" for r in records)
        elif layout == "jsonl":
            lines = map(json_line, model.records(sources, attention=attention, target_prefixes=prefixes))
        else:
            # Tabs can stay, unless they part the outputs.
            lines = (
                "\t".join(changes.as_line(text, keep_tabs=len(texts) == 1) for text in texts)
                for texts in model.stream(sources, target_prefixes=prefixes)
            )
        for line in lines:
            stream.write(line.encode() + b"\n")
            stream.flush()
    changes.report("Outputs")


@with_decode_options
def chat(models: Models, checkpoint: Checkpoint = "best", *, options: dict[str, Any]) -> None:
    """Reply to each line that you type, until Ctrl-D. The model sees that line alone."""
    from s2sjax.data.text import read_lines
    from s2sjax.data.text_changes import TextChanges

    model, changes = load_model(models, checkpoint, options | {"batch_size": 1}), TextChanges()
    for replies in model.stream(_typed_lines() if sys.stdin.isatty() else read_lines("-")):
        print(*map(changes.as_line, replies), sep="\n", flush=True)
    changes.report("Outputs")


def _typed_lines() -> Iterator[str]:
    while True:
        try:
            yield input("> ")
        except EOFError:
            print()
            return
