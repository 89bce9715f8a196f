"""The `s2sjax` program: its commands, and how it ends on an error.

A command imports what it needs when it runs, so that `--help` does not wait for JAX.
"""

import io
import itertools
import logging
import os
import signal
import sys
import warnings
from collections.abc import Callable
from importlib import metadata
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from s2sjax.cli.bench import bench
from s2sjax.cli.cloud import plan, prepare, status
from s2sjax.cli.data import data
from s2sjax.cli.demo import demo
from s2sjax.cli.distill import distill
from s2sjax.cli.export import export
from s2sjax.cli.generate import chat, generate
from s2sjax.cli.launch import launch
from s2sjax.cli.report import report
from s2sjax.cli.reproduce import reproduce
from s2sjax.cli.score import evaluate, score
from s2sjax.cli.serve import serve
from s2sjax.cli.train import train
from s2sjax.cli.translate import translate
from s2sjax.errors import TRY_AGAIN, UserError, exit_status, first_line, is_transient
from s2sjax.settings import transformers_hint


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Hints at our flag for one of transformers', where Click would suggest --n-best for --num-beams."""
        flags = {flag for option in self.get_params(ctx) for flag in (*option.opts, *option.secondary_opts)}
        own = itertools.takewhile("--".__ne__, args)
        for flag in (word.partition("=")[0] for word in own if word.startswith("--")):
            if flag not in flags:
                known = [each[2:].replace("-", "_") for each in flags]
                if hint := transformers_hint(flag[2:].replace("-", "_"), known, "--{}"):
                    raise UserError(f"there is no option {flag}; {hint.replace('_', '-')}")
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Train, decode and score sequence-to-sequence models with JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, train, distill, generate, evaluate, score, data, chat, report, export, reproduce):
    app.command(cls=_Command)(command)
for command in (translate, serve, prepare, plan, launch, status):
    app.command(cls=_Command)(command)
app.add_typer(bench, name="bench")


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False) -> None:
    if version:
        print(f"s2sjax {metadata.version('s2sjax')}")
        raise typer.Exit


class _StderrHandler(logging.Handler):
    """Prints logs to whatever `sys.stderr` is now, since the progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def _report_unraisable(fault: "sys.UnraisableHookArgs") -> None:
    """Hides the errors about a closed event loop that Orbax raises after a checkpoint has failed."""
    if str(fault.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(fault)


def main() -> None:
    run_program(app)


def run_program(program: Callable[[], object]) -> None:
    logger = logging.getLogger("s2sjax")
    logger.handlers, logger.propagate = [_StderrHandler()], False
    logger.setLevel(logging.INFO)
    # Orbax logs each fault that it also raises, and its event loop does so again for every array.
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    # The writes that it had not begun by then are dropped.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning)
    sys.unraisablehook = _report_unraisable
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        program()
    except SystemExit as ending:
        if ending.code in (128 + signal.SIGINT, 128 + signal.SIGTERM):
            os._exit(ending.code)  # or Python would wait for the thread of a search that was abandoned
        raise
    except UserError as error:
        print(f"s2sjax: {error}", file=sys.stderr)
        sys.exit(exit_status(error))
    except OSError as error:  # such as standard output on a full disk
        print(f"s2sjax: {error}", file=sys.stderr, flush=True)
        os._exit(exit_status(error))  # without trying to flush standard output again
    except Exception as error:
        if not is_transient(error):
            raise
        print(f"s2sjax: {first_line(error)}", file=sys.stderr)
        sys.exit(TRY_AGAIN)
