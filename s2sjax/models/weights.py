"""A model's weights as a flat dictionary, the form that optimisers and checkpoints use.

The names, such as `encoder.layers.0.feedforward.up.weight`, are part of the run folder's format.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
from flax import nnx
from jaxtyping import Array

from s2sjax.errors import UserError

Weights = dict[str, Array]
Model = TypeVar("Model")


def _name(path: tuple[Any, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


def _is_param(node: Any) -> bool:
    return isinstance(node, nnx.Param)


def named_weights(model: Any) -> Weights:
    params = jax.tree.leaves_with_path(model, is_leaf=_is_param)
    return {_name(path): jax.tree.leaves(param)[0] for path, param in params}


def with_weights(model: Model, weights: Mapping[str, Any]) -> Model:
    """A copy of `model`, which may hold shapes alone, with these weights."""
    wanted = named_weights(model)
    for name in sorted(wanted.keys() | weights.keys()):
        if name not in wanted or name not in weights or wanted[name].shape != weights[name].shape:
            raise UserError(f"the stored weights do not fit the model that their config describes, at {name}")
    return jax.tree.unflatten(jax.tree.structure(model), [weights[name] for name in wanted])
