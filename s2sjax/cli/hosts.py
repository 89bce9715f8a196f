"""Runs a command that decodes as one of several hosts."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer

from s2sjax.cli.options import Command
from s2sjax.cli.train import Distributed, as_one_of_hosts
from s2sjax.errors import UserError

# Not from the environment, where a script that trains may have left them for a command that one host runs.
_PLACE = {
    "coordinator": Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Elsewhere: where process 0 listens.")
    ],
    "processes": Annotated[int | None, typer.Option(metavar="N", help="With it, how many there are.")],
    "process_id": Annotated[int | None, typer.Option(metavar="I", help="With it, this one, from 0.")],
}


def with_hosts(*, training: bool = False) -> Callable[[Command], Command]:
    """Adds `--distributed` and the flags that name a cluster. The first host alone prints and writes."""

    def decorate(command: Command) -> Command:
        only = inspect.Parameter.KEYWORD_ONLY
        parameters = [
            *inspect.signature(command).parameters.values(),
            inspect.Parameter("distributed", only, default=False, annotation=Distributed),
            *(inspect.Parameter(name, only, default=None, annotation=kind) for name, kind in _PLACE.items()),
        ]

        @functools.wraps(command)
        def wrapped(distributed: bool = False, **values: Any) -> None:
            place: Any = tuple(values.pop(name, None) for name in _PLACE)
            if not distributed and place == (None, None, None):
                return command(**values)
            if "-" in (values.get(name) for name in ("source", "target", "target_prefixes")):
                raise UserError("every host reads the input, so name a file that they share")
            with as_one_of_hosts(distributed, place, training=training):
                from s2sjax.parallel import hosts

                if "output" in values and not hosts.is_first():
                    values["output"] = os.devnull
                printed = os.dup(1) if hosts.is_first() else os.devnull
                os.dup2(2, 1)  # gloo and NCCL print notes of their own, which are no outputs
                with open(printed, "w", encoding="utf-8") as stdout, contextlib.redirect_stdout(stdout):
                    return command(**values)

        wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapped

    return decorate
