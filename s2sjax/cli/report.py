"""`s2sjax report`."""

import logging
import os
from typing import Annotated

import typer

from s2sjax import machine
from s2sjax.errors import UserError

_PAGE = "report.html"


def report(
    run: Annotated[str, typer.Argument(metavar="RUN")],
    sentences: Annotated[
        list[str] | None,
        typer.Option(
            "--sentence", metavar="TEXT", help="A source to show, with its beam's tree. Repeatable."
        ),
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help=f"In place of RUN/{_PAGE}.")] = None,
) -> None:
    """Write one HTML page about a run: curves, scores by length, attention and the beam's tree."""
    for sentence in sentences or ():
        _check_sentence(sentence)
    machine.prepare_process()
    from s2sjax.data.output import check_apart, write_whole
    from s2sjax.report.page import build_page
    from s2sjax.runs.folder import RunFolder

    folder = RunFolder(run)
    if out and os.path.isfile(out):
        files = (path for pattern in ("*", "*/*") for path in folder.path.glob(pattern))
        check_apart(out, (str(path) for path in files if path.suffix != ".html"))
    page = build_page(folder, sentences or ())
    try:
        write_whole(out or folder.path / _PAGE, page)
    except UserError as error:
        raise UserError(f"{error}; name another place with --out FILE") from None
    logging.getLogger(__name__).info(f"Wrote {out or folder.path / _PAGE}")


def _check_sentence(sentence: str) -> None:
    if not sentence.strip():
        raise UserError("--sentence is blank; give a source to decode")
    try:
        sentence.encode()
    except UnicodeEncodeError:
        raise UserError(f"--sentence {sentence!a} is not UTF-8") from None
