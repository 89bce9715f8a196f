"""Low-rank adaptation (Hu et al. 2022). A checkpoint keeps the factors, which are merged to decode."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from s2sjax.errors import UserError
from s2sjax.layers.linear import Linear
from s2sjax.models.transformer.stack import Stack
from s2sjax.models.weights import VOCABULARY_WEIGHTS, Model, Weights, named_weights, nodes_of

_FACTORS = (".lora_a.weight", ".lora_b.weight")


class LowRankLinear(Linear):
    """Equation 3, h = W x + B A x. B starts at zero, so training starts from the model as it was.

    The paper's factor alpha / r is 1 here, since under Adam it acts as a learning rate does.
    """

    def __init__(self, base: Linear, rank: int, *, rngs: nnx.Rngs) -> None:
        outputs, inputs = base.weight.shape
        if rank > (most := min(outputs, inputs)):
            raise UserError(f"model.lora.rank is {rank}, and this model has matrices of rank {most} at most")
        self.weight, self.bias = base.weight, base.bias
        self.lora_a = Linear(inputs, rank, bias=False, rngs=rngs)
        self.lora_b = Linear(rank, outputs, bias=False, gain=0.0, rngs=rngs)

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        return super().__call__(x) + self.lora_b(self.lora_a(x))


def with_lora(model: Model, rank: int, seed: int, *, train_vocabulary: bool) -> Model:
    """Returns a copy with factors beside each matrix of its Transformer layers, and all else frozen."""
    adapted: Any = jax.tree.map(lambda leaf: leaf, model)
    rngs = nnx.Rngs(params=seed)
    layers = [layer for stack in nodes_of(adapted, Stack).values() for layer in stack.layers]
    if not layers:
        raise UserError("model.lora adapts a Transformer's layers, and this model has none")
    for parent in [node for layer in layers for _, node in nnx.iter_graph(layer)]:
        for name, child in sorted(vars(parent).items()) if isinstance(parent, nnx.Module) else ():
            if isinstance(child, Linear):
                setattr(parent, name, LowRankLinear(child, rank, rngs=rngs))
    frozen = named_weights(model).keys() - (VOCABULARY_WEIGHTS if train_vocabulary else set())
    adapted.frozen_weights = frozenset(frozen)
    return adapted


def merged(weights: Weights) -> Weights:
    """Folds the factors into the weights of the plain model, with W + B A in place of W."""
    plain = {name: weight for name, weight in weights.items() if not name.endswith(_FACTORS)}
    for layer in (name.removesuffix(_FACTORS[0]) for name in weights if name.endswith(_FACTORS[0])):
        a, b = (weights[layer + factor] for factor in _FACTORS)
        plain[f"{layer}.weight"] = plain[f"{layer}.weight"] + jnp.matmul(b, a, precision="highest")
    return plain
