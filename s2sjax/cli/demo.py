"""`s2sjax demo`."""

import logging
import shlex
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from s2sjax import machine

_SHOWN = 8


def demo(
    out: Annotated[str | None, typer.Option(metavar="DIR", help="Keep the run in this folder.")] = None,
) -> None:
    """Train a small English-French model on a synthetic corpus, and translate with it."""
    machine.prepare_process(training=True)
    from s2sjax.demo.run import run_demo
    from s2sjax.metrics.display import format_scores
    from s2sjax.runs.folder import RunFolder

    print(
        "The corpus is synthetic: a small grammar makes it up, so it is far easier than real text.",
        flush=True,
    )
    with tempfile.TemporaryDirectory() as scratch:
        outcome = run_demo(RunFolder(out or Path(scratch, "run")), Path(scratch))
    print("\nSentences that the model never saw:")
    for source, output in outcome.translations[:_SHOWN]:
        print(f"  {source}\n  -> {output}")
    print(f"\nOn all {len(outcome.translations)} of them:\n{format_scores(outcome.scores)}")
    if out:
        logging.getLogger(__name__).info(
            f"Next: echo 'They are watching .' | s2sjax generate {shlex.quote(out)}"
        )
