"""`s2sjax translate`."""

import os
import re
from typing import Annotated, Any

from typer import Argument, Option

from s2sjax.cli.decode_options import Checkpoint, load_model, with_decode_options
from s2sjax.cli.options import Encoding
from s2sjax.errors import UserError


@with_decode_options
def translate(
    model: Annotated[str, Argument(help="A run folder, a Hugging Face id or such a folder.")],
    files: Annotated[list[str], Argument(metavar="FILE...", help="Their suffixes tell their formats.")],
    out: Annotated[str, Option(metavar="PATH", help="A file, or a folder for several.")],
    encoding: Encoding = "utf-8",
    checkpoint: Checkpoint = "best",
    *,
    options: dict[str, Any],
) -> None:
    """Translate the text in files of HTML, Markdown, gettext, XLIFF, SRT, WebVTT or wrapped lines."""
    from s2sjax.data.output import check_apart
    from s2sjax.documents.formats.document import Document
    from s2sjax.files import as_path, make_folder, read_bytes, write_whole

    contents, paths = [(name, read_bytes(name)) for name in files], [out]
    if len(files) > 1 or out.endswith("/") or as_path(out).is_dir():
        shared = os.path.commonpath([os.path.dirname(os.path.abspath(name)) for name in files])
        paths = [os.path.join(out, os.path.relpath(name, shared)) for name in files]
    for path in paths:
        check_apart(path, files)
        if re.search(r"(?i)\.(po|xlf|xliff)$", path) and as_path(path).exists():
            raise UserError(f"{path} exists, and its translations would be lost; remove it, or name another")
    translator = load_model([model], checkpoint, options | {"keep_markup": True})
    if not translator.traits.translates:
        raise UserError("this model is not set to translate; give --translation, or T5 its --prefix")
    language = translator.traits.targets[0] if len(translator.traits.targets) == 1 else None
    documents = [Document(name, content, language, encoding) for name, content in contents]
    segments = [(name, text) for name, each in zip(files, documents, strict=True) for text in each.segments]
    try:
        outputs = iter(translator.generate([text for _, text in segments]))
    except UserError as error:  # it counts our segments as lines
        found = re.match(r"line ([\d,]+)(.*)", str(error))
        name, text = segments[int(found[1].replace(",", "")) - 1] if found else ("", "")
        raise UserError(f"{name}: {text[:40]!r}{found[2]}" if found else str(error)) from None
    for path, document in zip(paths, documents, strict=True):
        make_folder(os.path.dirname(path) or ".")
        write_whole(path, document.content(outputs))
