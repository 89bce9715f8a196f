"""Muon (Jordan et al. 2024), run on stacks of matrices.

Optax orthogonalises each matrix on its own. A Transformer has only a few shapes, and one stack for
each compiles and runs much faster than a hundred small loops.
"""

from collections import defaultdict
from typing import Any

import jax.numpy as jnp
import optax

from s2sjax.models.weights import Weights

# Liu et al. 2025, section 2.2: updates of this root mean square let Muon share Adam's learning rate.
_ADAM_RMS = 0.2


def scale_by_muon() -> optax.GradientTransformation:
    inner = optax.contrib.scale_by_muon(weight_dimension_numbers=_by_matrix)

    def update(grads: Weights, state: Any, weights: Any = None) -> tuple[Weights, Any]:
        stacks, state = inner.update(_stack(grads), state)
        updates = dict(grads)
        for key, names in _groups(grads).items():
            scale = _ADAM_RMS * max(stacks[key].shape[1:]) ** 0.5
            updates |= {name: scale * stacks[key][i] for i, name in enumerate(names)}
        return updates, state

    return optax.GradientTransformation(lambda weights: inner.init(_stack(weights)), update)


def _by_matrix(stacks: Weights) -> dict[str, Any]:
    return dict.fromkeys(stacks, optax.contrib.MuonDimensionNumbers(reduction_axis=2, output_axis=1))


def _groups(weights: Weights) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name, weight in sorted(weights.items()):
        if not isinstance(weight, optax.MaskedNode):
            groups["x".join(map(str, weight.shape))].append(name)
    return groups


def _stack(weights: Weights) -> Weights:
    return {key: jnp.stack([weights[name] for name in names]) for key, names in _groups(weights).items()}
