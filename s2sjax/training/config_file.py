"""Reads a YAML 1.2 config, and lays `--set key.path=value` changes over it."""

import re
from collections.abc import Sequence
from typing import Any

from ruamel.yaml.error import MarkedYAMLError, YAMLError

from s2sjax.data.text import read_lines
from s2sjax.data.yaml_values import load_yaml
from s2sjax.errors import UserError
from s2sjax.settings import ParsedNumber

_PASTED_SPACE = re.compile(r" *(\w+:)?\xa0")  # in the indentation, or after a key


def read_config_file(path: str) -> dict[str, Any]:
    lines = list(read_lines(path))
    # YAML takes these for a part of the text, and then fails on some later line, or not at all.
    for number, line in enumerate(lines, start=1):
        if _PASTED_SPACE.match(line):
            raise UserError(f"{path}, line {number}: a no-break space stands where YAML needs a plain one")
    try:
        values = load_yaml("\n".join(lines))
    except MarkedYAMLError as error:
        place = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = "YAML needs spaces, not tabs" if "character '\\t'" in str(error.problem) else error.problem
        raise UserError(f"{path}{place}: {problem}") from None
    except (YAMLError, RecursionError):
        raise UserError(f"{path} is not YAML") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} is not a config: it should hold sections such as data: and model:")
    # A run folder's own config has a format version, and a section may be left empty.
    return {key: section for key, section in values.items() if key != "format" and section is not None}


def with_changes(values: dict[str, Any], changes: Sequence[str]) -> dict[str, Any]:
    for change in changes:
        path, equals, text = change.partition("=")
        if not equals or not path:
            raise UserError(f"--set takes key.path=value, such as train.steps=500, not {change!r}")
        values = with_value(values, path.strip().split("."), _parse_value(text))
    return values


def with_value(section: Any, keys: Sequence[str], value: Any) -> Any:
    """Returns a copy with the value at the path `keys`. An entry of a list is named by its place, from 0."""
    key, *inner = keys
    if isinstance(section, list):
        entries = {str(place): entry for place, entry in enumerate(section)}
        if key not in entries:
            raise UserError(f"--set takes a place in this list, from 0 to {len(section) - 1}, not {key!r}")
        return list(with_value(entries, keys, value).values())
    if not isinstance(section, dict):
        raise UserError(f"--set cannot put {key!r} inside {section!r}, which is not a section")
    return section | {key: with_value(section.get(key) or {}, inner, value) if inner else value}


def _parse_value(text: str) -> Any:
    """Parses as YAML, except that plain text stays whole: `summarize: ` is a prefix, not a mapping."""
    marked = text.startswith(("{", "[", "'", '"'))
    try:
        value = load_yaml(text)
    except (YAMLError, RecursionError):
        if marked:
            raise UserError(f"--set cannot read {text!r} as YAML") from None
        return text
    if isinstance(value, ParsedNumber) and value.text == text.strip():
        value.text = text
        return value
    return value if marked or text == "null" else text
