"""The flags that commands share, and those that are made from the fields of a config's section."""

import functools
import inspect
import re
import types
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from s2sjax.settings import Settings, choices

Command = Callable[..., None]

_METRICS = "bleu, chrf, chrf++, ter, rouge, textbook-bleu, distinct or repetition. Repeatable."

Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The files' encoding, such as cp1252 or utf-16.")]
References = Annotated[
    list[str], typer.Option("--reference", metavar="FILE", help="Right answers, one a line. Repeatable.")
]
Metrics = Annotated[
    list[str] | None, typer.Option("--metric", metavar="NAME", help=_METRICS, show_default="bleu and chrf")
]
Baseline = Annotated[str | None, typer.Option(metavar="FILE", help="Another system's output, for a p-value.")]


def with_options(
    section: type[Settings], argument: str, *, omit: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Puts a flag for each of the section's keys in the place of one of the command's arguments.

    That argument gets a dictionary of the flags that were given, so that the rest keep the defaults of a
    model or a config. A key whose value cannot be typed, such as a list of lists, gets no flag.
    """
    fields = {key: field for key, field in section.model_fields.items() if key not in omit}
    flags = {key: _flag(key, field) for key, field in fields.items() if _typed_as(field.annotation)}

    def decorate(command: Command) -> Command:
        parameters = [
            each.replace(kind=each.KEYWORD_ONLY)
            for name, own in inspect.signature(command).parameters.items()
            for each in (flags.values() if name == argument else [own])
        ]

        @functools.wraps(command)
        def wrapped(**values: Any) -> None:
            given = {key: value for key in flags if (value := values.pop(key, None)) is not None}
            command(**values, **{argument: given})

        wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapped

    return decorate


def _flag(key: str, field: FieldInfo) -> inspect.Parameter:
    kind = _typed_as(field.annotation)
    text = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", field.description or "").replace("`", "")
    text += " Repeatable." * (get_origin(kind) is list)
    option = typer.Option(help=text, metavar="|".join(choices(field.annotation)) or None)
    return inspect.Parameter(
        key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )


def _typed_as(annotation: Any) -> Any:
    """The type that a flag's text is converted to, or None. The section itself checks the value."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, types.UnionType):
        return _typed_as(inner[0])
    if origin is tuple:
        item = _typed_as(inner[0])
        return list[item] if item in (int, float, str) else None  # type: ignore[valid-type]
    return str if origin is Literal else annotation
