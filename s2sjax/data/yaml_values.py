"""Reads YAML 1.2, in which 042 is 42 and `no` is a word, and writes what any version reads alike."""

import io
import re
import sys
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from s2sjax.settings import ParsedFloat, ParsedInt

_TAG = "tag:yaml.org,2002:"
# Texts that some version of YAML would take for a number or a truth value, such as 1e-3, 1:30 and `no`.
_MISREAD = re.compile(r"[-+.]*[\d_][\w.:+-]*|y|n|yes|no|on|off", re.IGNORECASE)


class _Constructor(SafeConstructor):
    def flatten_mapping(self, node: Any) -> None:
        """Reads every key as text, such as a row called 2016, and refuses one that comes twice."""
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


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> Any:
        style = '"' if not text.isprintable() else "'" if _MISREAD.fullmatch(text) else None
        return self.represent_scalar(_TAG + "str", text, style=style)  # only double quotes have escapes

    def represent_number(self, number: float) -> Any:
        node = self.represent_float(number)
        node.value = re.sub(r"^(-?\d+)e", r"\1.0e", node.value)  # to YAML 1.1, 1e-05 is text
        return node


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(float, _Representer.represent_number)


def dump_yaml(*documents: Any) -> bytes:
    """Writes YAML in block style, with keys in their order and no long line folded."""
    writer = YAML(typ="safe", pure=True)
    writer.Representer = _Representer
    writer.default_flow_style = writer.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    writer.width = sys.maxsize
    writer.dump_all(documents, stream := io.BytesIO())
    return stream.getvalue()


def load_yaml(text: str | bytes) -> Any:
    """Parses YAML. Each number is a `ParsedNumber`, which remembers how it was spelt."""
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _Constructor
    return reader.load(text)


def plain(value: Any) -> Any:
    """Converts to built-in types. A number in an odd spelling stays text, for its key to judge."""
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
