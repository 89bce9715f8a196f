"""`s2sjax report`."""

import logging
import os
from typing import Annotated, Any

import typer

from s2sjax import machine
from s2sjax.errors import UserError

_OUT = "In place of report.html, or for several runs comparison.html, in the first RUN."


def report(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Several are compared.")],
    sentences: Annotated[
        list[str] | None,
        typer.Option("--sentence", metavar="TEXT", help="A source of your own to show. Repeatable."),
    ] = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help=_OUT)] = None,
) -> None:
    """Write one HTML page about a run, or one that compares several: scores, curves and samples."""
    for sentence in sentences or ():
        _check_sentence(sentence)
    machine.prepare_process()
    from s2sjax.data.output import check_apart
    from s2sjax.files import read_bytes, write_whole
    from s2sjax.report.comparison import build_comparison
    from s2sjax.report.page import build_page
    from s2sjax.runs.folder import RunFolder

    first, *others = folders = [RunFolder(run) for run in runs]
    if out and os.path.isfile(out):
        files = (path for folder in folders for pattern in ("*", "*/*") for path in folder.path.glob(pattern))
        check_apart(out, (str(path) for path in files if path.suffix != ".html"))
    page = build_comparison(folders, sentences or ()) if others else build_page(first, sentences or ())
    path: Any = out or first.path / ("comparison.html" if others else "report.html")
    try:
        if not out and path.exists() and b"s2sjax" not in read_bytes(path).partition(b"</title>")[0]:
            raise UserError(f"{path} is not a report of s2sjax, and would be lost")
        write_whole(path, page)
    except UserError as error:
        raise UserError(f"{error}; name another place with --out FILE") from None
    logging.getLogger(__name__).info(f"Wrote {path}")


def _check_sentence(sentence: str) -> None:
    if not sentence.strip():
        raise UserError("--sentence is blank; give a source to decode")
    try:
        sentence.encode()
    except UnicodeEncodeError:
        raise UserError(f"--sentence {sentence!a} is not UTF-8") from None
