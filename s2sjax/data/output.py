"""Writes a file whole or not at all."""

import contextlib
import itertools
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from s2sjax.data.files import as_path, is_remote, split_zip, storage_faults
from s2sjax.drafts import drafting
from s2sjax.errors import UserError

_MOST_BYTES_AT_ONCE = 2**26  # more are uploaded in parts
_HUB_FILES = (
    r"(generation_|tokenizer_)?config\.json|(tokenizer|vocab|added_tokens|special_tokens_map)\.json"
    r"|merges\.txt|spiece\.model|(source|target)\.spm|model.*\.safetensors(\.index\.json)?"
)
_RUN_FILES = (
    r"config\.yaml|tokenizer\.model|(vocabulary|data|results)\.json|metrics\.jsonl|seen\.npz"
    r"|(checkpoints|pretrained)/.+|(valid|test)/(source|reference).*\.txt"
)
# The files by which a model's folder is known, and those that belong to it. Others may be kept beside them.
_MODEL_FOLDERS = (
    (("config.yaml", "data.json"), _RUN_FILES),
    (("config.json", "model.safetensors"), _HUB_FILES),
    (("config.json", "model.safetensors.index.json"), _HUB_FILES),
)


@contextlib.contextmanager
def explain_write_faults(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except storage_faults(path) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{os.fspath(path)} cannot be written: {reason}") from None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block has ended without an error."""
    with explain_write_faults(path):
        if is_remote(path):
            target = as_path(path)
            with tempfile.NamedTemporaryFile() as spool:
                yield spool
                spool.seek(0)
                _upload(spool, target)
            return
        inherited = os.fspath(path).startswith(("/dev/std", "/dev/fd/"))
        if inherited or (os.path.exists(path) and not os.path.isfile(path)):  # a stream cannot be replaced
            with open(path, "ab") as stream:
                yield stream
            return
        with drafting(Path(path).resolve()) as stream:
            yield stream


def _upload(spool: IO[bytes], target: Path) -> None:
    """An object appears once its upload ends. One that fails is never ended, so it does not appear."""
    if os.fstat(spool.fileno()).st_size <= _MOST_BYTES_AT_ONCE:
        target.write_bytes(spool.read())
        return
    import fsspec

    fsspec.filesystem("gcs").put_file(spool.name, str(target))


def check_apart(output: str | None, inputs: Iterable[str | None]) -> None:
    """Refuses an output that would destroy an input or a model. `-` is standard input or output."""
    if not output:
        return
    written = _identity(output, stream=1)
    if written and any(name and _identity(split_zip(name)[0], stream=0) == written for name in inputs):
        shown = "standard output" if output == "-" else output
        raise UserError(f"{shown} is also an input, and would be lost; name another file for the output")
    if output != "-" and (model := _model_holding(output)):
        raise UserError(f"{output} is a part of the model in {model}; name another file for the output")


def _identity(name: str, stream: int) -> object:
    """What two names of one regular file have in common."""
    if is_remote(name):
        return name
    try:
        status = os.stat(stream if name == "-" else name)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _model_holding(name: str) -> Path | None:
    # As named, too, since the files of the Hub's cache are links.
    paths = (
        [as_path(name)] if is_remote(name) else [Path(os.path.abspath(name)), Path(os.path.realpath(name))]
    )
    for path, (signs, own) in itertools.product(paths, _MODEL_FOLDERS):
        folder = path
        while (folder := folder.parent) != folder.parent:
            inner = str(path).removeprefix(f"{folder}/")
            with explain_write_faults(name):
                if re.fullmatch(own, inner) and all((folder / sign).exists() for sign in signs):
                    return folder
    return None


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)
