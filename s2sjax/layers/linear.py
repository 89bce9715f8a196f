"""Dense layers and embedding tables."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int


def _multiply(
    x: Float[Array, "... inputs"], weight: Float[Array, "outputs inputs"]
) -> Float[Array, "... outputs"]:
    """x W^T, multiplied in the weights' precision and returned in the input's."""
    rows = x.reshape(-1, x.shape[-1]).astype(weight.dtype)
    return jnp.einsum("ri,oi->ro", rows, weight, preferred_element_type=x.dtype).reshape(*x.shape[:-1], -1)


@jax.custom_jvp
def _rows(table: Float[Array, "vocab width"], ids: Int[Array, "..."]) -> Float[Array, "... width"]:
    """Looks rows up, and sums their gradient in float32. In bfloat16 a frequent token's would stall."""
    return table[ids]


_rows.defjvps(lambda change, rows, _, ids: change.astype(jnp.float32)[ids].astype(rows.dtype), None)


class Linear(nnx.Module):
    """y = W x + b."""

    def __init__(
        self, inputs: int, outputs: int, *, rngs: nnx.Rngs, bias: bool = True, gain: float = 1.0
    ) -> None:
        self.weight = nnx.Param(gain * nnx.initializers.xavier_uniform()(rngs.params(), (outputs, inputs)))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        y = _multiply(x, self.weight[...])
        # Widened so that the bias's gradient, too, is summed in float32.
        return y if self.bias is None else (y.astype(jnp.float32) + self.bias[...]).astype(y.dtype)


class Embedding(nnx.Module):
    """A vector for each token."""

    def __init__(self, vocab_size: int, width: int, *, rngs: nnx.Rngs) -> None:
        self.table = nnx.Param(nnx.initializers.normal(width**-0.5)(rngs.params(), (vocab_size, width)))

    def __call__(self, ids: Int[Array, "..."]) -> Float[Array, "... width"]:
        return _rows(self.table[...], ids)

    def attend(self, x: Float[Array, "... width"]) -> Float[Array, "... vocab"]:
        """The table as a tied output layer (Press and Wolf 2017)."""
        return _multiply(x, self.table[...])
