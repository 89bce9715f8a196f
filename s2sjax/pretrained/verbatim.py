"""Makes a tokenizer.json leave alone what its normaliser would rewrite, such as `⁶`, `½` and line breaks.

The normaliser is a compiled table that cannot be edited, so such a character goes through it in disguise.
"""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import tokenizers

from s2sjax.pretrained.pieces import Files
from s2sjax.pretrained.tokenizers import as_json

_FIRST_DISGUISE = 0x100000  # a plane for private use


def rewritten(files: Files, characters: Iterable[str]) -> list[str]:
    """The characters that the tokenizer changes, if it is of the kind that can be made to keep them."""
    inner = as_json(files)
    if not inner.normalizer or not isinstance(inner.decoder, tokenizers.decoders.Metaspace):
        return []
    splits_at_any_space = len(inner.pre_tokenizer.pre_tokenize_str("a\nb")) > 1
    return [
        char
        for char in characters
        if f"x{char}x" not in inner.normalizer.normalize_str(f"x{char}x")
        or (char.isspace() and splits_at_any_space)
    ]


def keeping(files: Files, characters: Sequence[str]) -> dict[str, bytes]:
    """Returns the files of a tokenizer that keeps these. With a line break, it keeps indentation too."""
    described = json.loads(as_json(files).to_str())
    old = described["normalizer"]
    patterns: list[tuple[dict[str, str], str]] = [({"String": char}, char) for char in characters]
    after = []
    if "\n" in characters:
        patterns.insert(0, ({"Regex": r"(?<=\s) "}, " "))
        steps = described["pre_tokenizer"].get("pretokenizers", [described["pre_tokenizer"]])
        steps = [step for step in steps if step["type"] != "WhitespaceSplit"]
        described["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        # That split also dropped a space before a special token.
        after = [_replace({"Regex": r" +\z"}, "")]
    first = _FIRST_DISGUISE + json.dumps(old).count('"Replace"')  # past those of an earlier fine-tune
    before = [_replace(pattern, chr(code)) for code, (pattern, _) in enumerate(patterns, first)]
    back = [_replace({"String": chr(code)}, char) for code, (_, char) in enumerate(patterns, first)]
    described["normalizer"] = {"type": "Sequence", "normalizers": [*before, old, *back, *after]}
    return {**files, "tokenizer.json": json.dumps(described).encode()}


def _replace(pattern: dict[str, str], content: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": pattern, "content": content}
