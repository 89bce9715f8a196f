"""Text and records as lines that stay one line for any reader."""

import json
from collections.abc import Iterable
from typing import Any

# JSON allows these raw, but a reader that splits at them would cut a record in two.
_ESCAPES = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}


def one_line(text: str) -> str:
    """With a space for each line break and tab."""
    return " ".join(text.replace("\t", " ").splitlines())


def as_lines(texts: Iterable[str]) -> bytes:
    return "".join(one_line(text) + "\n" for text in texts).encode()


def json_line(record: Any) -> str:
    return json.dumps(record, ensure_ascii=False).translate(_ESCAPES)
