"""Reads YAML 1.2, in which 042 is 42 and `no` is a word, and writes what any version reads alike."""

import re
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import ScalarNode

from s2sjax.settings import ParsedFloat, ParsedInt

_TAG = "tag:yaml.org,2002:"


class _Constructor(SafeConstructor):
    def flatten_mapping(self, node: Any) -> None:
        """Every key is text, such as a row called 2016, and none may come twice."""
        keys = [key for key, _ in node.value if isinstance(key, ScalarNode) and key.tag != _TAG + "merge"]
        first: dict[str, int] = {}
        for place, key in enumerate(keys if node.merge is None else ()):
            if first.setdefault(key.value, place) != place:
                raise MarkedYAMLError(
                    problem=f"the key {key.value!r} comes twice", problem_mark=key.start_mark
                )
            key.tag = _TAG + "str"
        super().flatten_mapping(node)

    def construct_number(self, node: Any) -> Any:
        try:
            value = (
                self.construct_yaml_int(node) if node.tag == _TAG + "int" else self.construct_yaml_float(node)
            )
        except (ValueError, IndexError):  # such as a lone underscore
            return node.value
        whole = isinstance(value, int) or (
            "e" in node.value.lower() and value.is_integer() and abs(value) < 2**53
        )
        number = ParsedInt(value) if whole else ParsedFloat(value)
        number.text = node.value
        return number


for _kind in ("int", "float"):
    _Constructor.add_constructor(_TAG + _kind, _Constructor.construct_number)
for _kind in ("timestamp", "value"):  # no key takes a date or a bare =, so what looks like one stays text
    _Constructor.add_constructor(_TAG + _kind, _Constructor.construct_yaml_str)


class _Dumper(yaml.SafeDumper):
    """It quotes the texts that YAML 1.1 would misread, and also those that 1.2 would, such as 1e-3."""


_Dumper.add_implicit_resolver(_TAG + "float", re.compile(r"[-+.]*[\d_][\w.+-]*$"), list("-+._0123456789"))


def dump_yaml(value: Any) -> bytes:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, encoding="utf-8")


def load_yaml(text: str | bytes) -> Any:
    """Its numbers are `ParsedNumber`."""
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    return reader.load(text)


def plain(value: Any) -> Any:
    """With built-in types alone. A number in an odd spelling stays text, for its key to judge."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if not isinstance(value, ParsedInt | ParsedFloat):
        return value
    if isinstance(value, float) and "e" in value.text:
        return float(value)
    number = float(value) if isinstance(value, float) else int(value)
    return number if value.text == repr(number) else value.text
