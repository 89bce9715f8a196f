"""A model's weights as a flat dictionary, the form that optimisers and checkpoints use.

The names, such as `encoder.layers.0.feedforward.up.weight`, are part of the run folder's format.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from s2sjax.errors import UserError
from s2sjax.layers.linear import Linear

Weights = dict[str, Array]
Model = TypeVar("Model")
# The weights of a built-in model that have a row for each token.
VOCABULARY_WEIGHTS = frozenset({"embedding.table", "source_embedding.table", "output.weight", "output_bias"})


def named(tree: Any, kind: Any = ()) -> dict[str, Any]:
    """Returns a tree's leaves, and its nodes of type `kind`, by their dotted paths."""
    nodes = jax.tree.leaves_with_path(tree, is_leaf=lambda node: isinstance(node, kind))
    return {jax.tree_util.keystr(path, simple=True, separator="."): node for path, node in nodes}


def nodes_of(tree: Any, kind: Any) -> dict[str, Any]:
    """Returns a tree's outermost nodes of type `kind`, by their dotted paths."""
    return {name: node for name, node in named(tree, kind).items() if isinstance(node, kind)}


def named_weights(model: Any) -> Weights:
    """Returns a model's `nnx.Param`s, or if it has none, all its arrays of floats."""
    nodes = named(model, nnx.Variable)
    if params := {name: node for name, node in nodes.items() if isinstance(node, nnx.Param)}:
        return {name: jax.tree.leaves(param)[0] for name, param in params.items()}
    return {
        name: node
        for name, node in nodes.items()
        if not isinstance(node, nnx.Variable) and jnp.issubdtype(getattr(node, "dtype", int), jnp.floating)
    }


def with_weights(model: Model, weights: Mapping[str, Any]) -> Model:
    """Returns a copy of `model`, which may hold shapes alone, with these weights."""
    wanted = named_weights(model)
    for name in sorted(wanted.keys() | weights.keys()):
        ours, theirs = (each[name].shape if name in each else "absent" for each in (wanted, weights))
        if ours != theirs:
            raise UserError(
                f"the stored weights do not fit the model: {name} is {theirs} in them and {ours} in the model"
            )
    leaves = (
        leaf
        for name, node in named(model, nnx.Variable).items()
        for leaf in ([weights[name]] if name in wanted else jax.tree.leaves(node))
    )
    return jax.tree.unflatten(jax.tree.structure(model), leaves)


def without_weights(model: Model) -> Model:
    """Returns a copy with shapes in place of weights."""
    return with_weights(model, jax.eval_shape(lambda weights: weights, named_weights(model)))


def hidden_matrices(model: Any) -> set[str]:
    """Names the matrices between layers, which leaves out embeddings and the output layer.

    Outside our own layers, a matrix is taken for one of those two if it has an axis of the vocabulary's size.
    """
    own = {f"{name}.weight" for name in nodes_of(model, Linear)}
    return (own - {"output.weight"}) | {
        name
        for name, weight in named_weights(model).items()
        if weight.ndim == 2 and model.vocab_size not in weight.shape
        if name not in own and not name.endswith((".table", ".embedding"))
    }


def frozen_weights(model: Any) -> frozenset[str]:
    """Names the weights that training leaves as they are."""
    return getattr(model, "frozen_weights", frozenset())


def coverage_weights(model: Any) -> set[str]:
    """Names the coverage weights (See et al. 2017), which have no effect while they are zero."""
    return {name for name in named_weights(model) if name.endswith(".coverage_weight")}
