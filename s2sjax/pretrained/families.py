"""The architectures that can be loaded, by their `model_type`."""

from collections.abc import Mapping
from typing import Any

from s2sjax.errors import UserError
from s2sjax.pretrained.bart import BART, MARIAN
from s2sjax.pretrained.family import Family
from s2sjax.pretrained.t5 import T5

_FAMILIES = {"t5": T5, "bart": BART, "marian": MARIAN}


def family_of(config: Mapping[str, Any], name: object) -> Family:
    kind = config.get("model_type")
    if not isinstance(kind, str) or kind not in _FAMILIES:
        raise UserError(
            f"{name} has the architecture {kind!r}; the supported ones are {', '.join(_FAMILIES)}"
        )
    return _FAMILIES[kind]
