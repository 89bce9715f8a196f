"""Reads a text file line by line, and writes texts as lines that stay one line for any reader."""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from s2sjax.errors import UserError
from s2sjax.files import check_file, display_name, open_bytes

# Its marks keep a tag from being taken for a word, or for the start of one.
TAG_FORM = re.compile(r"(?![^\W_])[^\s▁]{3,}(?<![^\W_])")
# `surrogateescape` leaves a surrogate for each bad byte, which tells us the line; a strict decoder fails
# on a whole buffer. NUL is valid UTF-8, but it means UTF-16 or a binary file.
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
# JSON allows these raw, but a reader that splits at them would cut a record in two.
_ESCAPES = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def read_lines(
    path: str | os.PathLike[str], encoding: str = "utf-8", longest: int | None = None
) -> Iterator[str]:
    """Streams the lines of a file, or of standard input for `-`, without their line ends.

    Only a line feed ends a line. Corpora hold U+0085 and U+2028 inside sentences, and splitting there
    would shift one side of a parallel corpus against the other. A line of more than `longest` characters is
    refused before the rest of it is read.
    """
    name = os.fspath(path)
    check_file(name)
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"--encoding {encoding!r} is unknown; try utf-8, utf-16 or cp1252") from None
    return _lines(name, encoding, longest)


def _lines(path: str, encoding: str, longest: int | None) -> Iterator[str]:
    name = display_name(path)
    number = 0
    with open_bytes(path) as stream:
        text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="\n")
        try:
            raws = iter(lambda: text.readline(longest + 4), "") if longest else text  # with a BOM and CRLF
            for number, raw in enumerate(raws, start=1):
                line = raw.removeprefix("\ufeff").rstrip("\r\n")
                if found := _NOT_TEXT.search(line):
                    note = " (which has a NUL)" if found[0] == "\0" else ""
                    raise _undecodable(f"{name}, line {number}{note}", encoding)
                if number == 1 and "\r" in line and not raw.endswith("\n"):
                    raise UserError(f"{name} ends its lines with a bare CR; save it with LF or CRLF")
                if longest and len(line) > longest:
                    raise UserError(
                        f"{name}, line {number} has over {longest:,} characters; give each text its own line"
                    )
                yield line
        except UnicodeError:
            raise _undecodable(f"{name}, line {number + 1} or soon after", encoding) from None
        finally:
            # A wrapper closes its stream when collected, and standard input is not ours to close.
            if not stream.closed:
                text.detach()


def _undecodable(place: str, encoding: str) -> UserError:
    return UserError(
        f"{place}: not {encoding} text; save it as UTF-8, or name the file's encoding with --encoding, "
        "such as cp1252 or utf-16"
    )


@dataclass(frozen=True)
class TextFile:
    """Lines that, unlike a pipe's, can be read twice: once to check them all, and once to work on them."""

    path: str
    encoding: str

    def __iter__(self) -> Iterator[str]:
        return read_lines(self.path, self.encoding)


def one_line(text: str) -> str:
    """Puts a space in place of each line break and tab."""
    return " ".join(text.replace("\t", " ").splitlines())


def as_lines(texts: Iterable[str]) -> bytes:
    return "".join(one_line(text) + "\n" for text in texts).encode()


def json_line(record: Any) -> str:
    return json.dumps(record, ensure_ascii=False).translate(_ESCAPES)
