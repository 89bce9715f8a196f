"""What a family of checkpoints must tell us."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from s2sjax.errors import UserError


class Family(NamedTuple):
    # From its config.json to the keys of our `model` section.
    shape: Callable[[Mapping[str, Any]], dict[str, Any]]
    # From the name of one of our weights to theirs. A tied table may be stored under any of several.
    stored_names: Callable[[str, Mapping[str, Any]], Sequence[str]]


_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu-tanh",
    "gelu_pytorch_tanh": "gelu-tanh",
    "silu": "silu",
    "swish": "silu",
}


def activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise UserError(f"the activation {name!r} is not supported; these are: {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]
