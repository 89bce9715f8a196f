"""Scheduled sampling (Bengio et al. 2015): now and then the decoder is fed its own token."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from s2sjax.interface import Memory, Seq2Seq, State, Tokens
from s2sjax.noise import Noise


def mixed_inputs(
    model: Seq2Seq, memory: Memory, inputs: Tokens, share: Float[Array, ""], noise: Noise
) -> Tokens:
    """Replaces each input but the first, with probability `share`, by a sample from the step before.

    No gradient flows through the choice, so teacher forcing on the result is the paper's method.
    """
    model, memory = jax.lax.stop_gradient((model, memory))
    batch, length = inputs.ids.shape

    def feed(carry: tuple[State, Array], column: tuple[Array, Array]) -> tuple[tuple[State, Array], Array]:
        (state, own), (step, given) = carry, column
        coin, pick = noise.fork(step).uniform((batch, 2)).T
        token = jnp.where(coin < share, own, given)
        prediction, state = model.step(memory, state, token[:, None])
        running = jax.nn.softmax(prediction.logits[:, 0]).cumsum(-1)
        return (state, (running > (pick * running[:, -1])[:, None]).argmax(-1)), token

    start = (model.init_state(memory, 1, length), inputs.ids[:, 0])
    _, ids = jax.lax.scan(feed, start, (jnp.arange(length), inputs.ids.T))
    return inputs._replace(ids=ids.T)
