"""A model's weights as a flat dictionary, the form that optimisers and checkpoints use.

The names, such as `encoder.layers.0.feedforward.up.weight`, are part of the run folder's format.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
from flax import nnx
from jaxtyping import Array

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
    return jax.tree.unflatten(jax.tree.structure(model), [weights[name] for name in named_weights(model)])
