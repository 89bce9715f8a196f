"""Layers that call the kernels, and a model made of them.

No model knows of dead rows. Each layer here holds a mask of the live ones, which `KernelModel` sets on a
copy of the model before it calls it.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from s2sjax.interface import Memory, Prediction, Scan, State, Tokens, TopK
from s2sjax.kernels.attention import KernelAttention
from s2sjax.kernels.calls import Live, call, floats, live_rows
from s2sjax.kernels.packing import Packed
from s2sjax.layers.norm import Norm
from s2sjax.noise import NO_NOISE, Noise


def _top_k(
    kernel: str,
    inputs: tuple[Any, ...],
    live: Live,
    banned: Array,
    own: tuple[Any, Any],
    narrowing: tuple[Array | None, ...],
    count: int,
    *asked: Array,
) -> Any:
    """The best logits, their tokens, the logsumexp of all logits, and the logits of any tokens asked for.

    `own` has each row's forced token and its barred one. `narrowing` has the bits of its allowed tokens,
    and the two parts of a `Scan`. Any may be None.
    """
    shape = (*live.shape, min(count, len(banned)))
    results = (floats(*shape), jax.ShapeDtypeStruct(shape, jnp.int32), floats(*live.shape, 1))
    results += tuple(floats(*tokens.shape) for tokens in asked)  # type: ignore[assignment]
    forced, barred = (jnp.broadcast_to(tokens, live.shape).astype(jnp.int32) for tokens in own)
    given = (jnp.zeros(0) if each is None else each for each in narrowing)
    return call(kernel, results, *inputs, live, banned, forced, barred, *given, *asked)


class PackedLinear(nnx.Module):
    """The twin of `Linear` and of `Int8Linear`."""

    def __init__(self, packed: Packed, outputs: int, *, centre: bool) -> None:
        self.packed, self.live = nnx.data(packed), nnx.data(None)
        self.outputs, self.centre, self.maskable = outputs, centre, True

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        live, x = live_rows(self.live, x.shape[:-1]), x.astype(jnp.float32)
        y = call("dense", floats(*live.shape, self.outputs), *self.packed[:4], x, live)
        return y + (x * self.packed.mean[: x.shape[-1]]).sum(-1, keepdims=True) if self.centre else y


class KernelNorm(Norm):
    """The twin of `Norm`."""

    maskable = True

    def __init__(self, plain: Norm) -> None:
        self.scale, self.bias, self.epsilon = nnx.data(plain.scale), nnx.data(plain.bias), plain.epsilon
        self.zero_centred, self.live = plain.zero_centred, nnx.data(None)

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        bias = jnp.zeros(0, jnp.float32) if self.bias is None else self.bias[...]
        arrays = (self.gain, bias, jnp.float32(self.epsilon), live_rows(self.live, x.shape[:-1]))
        return call("norm", floats(*x.shape), x.astype(jnp.float32), *arrays)


class KernelModel(nnx.Module):
    """Implements `Seq2Seq`, `Refillable` and `Accelerated`.

    Where the logits are one product, the model inside stops short of it, and `head` is that layer.
    """

    def __init__(self, model: Any, head: PackedLinear | None) -> None:
        self.vocab_size = model.vocab_size
        self.model, self.head, self.live = nnx.data(model), nnx.data(head), nnx.data(None)

    def only(self, live: Live) -> "KernelModel":
        copy = jax.tree.map(lambda leaf: leaf, self)
        for _, node in nnx.iter_graph(copy):
            if node is copy or (
                isinstance(node, PackedLinear | KernelNorm | KernelAttention) and node.maskable
            ):
                node.live = live
        return copy

    def encode(self, source: Tokens, noise: Noise = NO_NOISE) -> Memory:
        return self.only(source.mask).model.encode(source)

    def teacher_force(self, memory: Memory, inputs: Tokens, noise: Noise = NO_NOISE) -> Prediction:
        masked = self.only(inputs.mask)
        return masked._with_logits(masked.model.teacher_force(memory, inputs))

    def init_state(self, memory: Memory, beams: int, max_length: int) -> State:
        return self.model.init_state(memory, beams, max_length)

    def step(
        self, memory: Memory, state: State, tokens: Int[Array, "batch beam"]
    ) -> tuple[Prediction, State]:
        prediction, state = self.model.step(memory, state, tokens)
        return self._with_logits(prediction), state

    def reorder(self, state: State, parents: Int[Array, "batch beam"]) -> State:
        return self.model.reorder(state, parents)

    def refill(self, state: State, rows: Int[Array, " new"], fresh: State) -> State:
        return self.model.refill(state, rows, fresh)

    def resize(self, state: State, rows: Int[Array, " batch"], empty: State) -> State:
        return self.model.resize(state, rows, empty)

    def step_top_k(
        self,
        memory: Memory,
        state: State,
        tokens: Array,
        count: int,
        banned: Array,
        forced: Array,
        barred: Array,
        asked: Array | None = None,
        allowed: Array | None = None,
        scan: Scan | None = None,
    ) -> tuple[TopK, Array | None, State]:
        (last, attention, _), state = self.model.step(memory, state, tokens)
        if self.head is None:
            kernel, inputs, banned = "top_k", (last,), jnp.pad(banned, (0, last.shape[-1] - len(banned)))
        else:  # a mean row would add the same to every logit
            kernel, inputs = "dense_top_k", (*self.head.packed[:4], last)  # type: ignore[assignment]
        live, more = live_rows(self.live, tokens.shape), [] if asked is None else [asked]
        logits, likeliest, total, *answers = _top_k(
            kernel,
            inputs,
            live,
            banned,
            (forced[:, None], barred[:, None]),
            (allowed, *(scan or (None, None))),
            count,
            *more,
        )
        best = TopK(logits - total, likeliest)
        return best if asked is None else best.then(answers[0] - total, asked), attention, state

    def top_k(self, log_probs: Float[Array, "batch beam vocab"], count: int) -> TopK:
        live, banned = live_rows(self.live, log_probs.shape[:-1]), jnp.zeros(log_probs.shape[-1], bool)
        return TopK(*_top_k("top_k", (log_probs,), live, banned, (-1, -1), (None,) * 3, count)[:2])

    def draw(self, u: Array, logits: Array, temperature: Array, top_p: Array | None) -> Array:
        given = (temperature, 1.0 if top_p is None else top_p)
        numbers = (jnp.full((*u.shape, 1), each, jnp.float32) for each in given)
        return call(
            "draw",
            jax.ShapeDtypeStruct(u.shape, jnp.int32),
            logits,
            live_rows(self.live, u.shape),
            u,
            *numbers,
        )

    def _with_logits(self, prediction: Prediction) -> Prediction:
        return prediction if self.head is None else prediction._replace(logits=self.head(prediction.logits))


class Identity(nnx.Module):
    """Takes the output layer's place inside the model, when that layer becomes `KernelModel.head`."""

    def __call__(self, x: Array) -> Array:
        return x
