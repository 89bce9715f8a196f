"""The `s2sjax` program: its commands, and how it ends on an error."""

import sys

import typer

from s2sjax.errors import UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def _describe() -> None:
    """Train, decode and score sequence-to-sequence models with JAX."""


def main() -> None:
    try:
        app()
    except UserError as error:
        print(f"s2sjax: {error}", file=sys.stderr)
        sys.exit(2)
