"""Layers that call the kernels, and a model made of them.

No model knows of dead rows. Each layer here holds a mask of the live ones, which `KernelModel` sets on a
copy of the model before it calls it.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import Memory, Prediction, Seq2Seq, State, Tokens, TopK
from s2sjax.kernels.packing import Packed
from s2sjax.layers.multihead import KeysValues, MultiHeadAttention
from s2sjax.layers.norm import Norm
from s2sjax.noise import NO_NOISE, Noise

Live = Bool[Array, "batch query"]


def _call(kernel: str, results: Any, *arrays: Any, **options: Any) -> Any:
    # The kernels read float32, and under `jax_enable_x64` a model's own weights may be wider.
    given = (array.astype(jnp.float32) if array.dtype == jnp.float64 else array for array in arrays)
    return jax.ffi.ffi_call(f"s2sjax_{kernel}", results, vmap_method="sequential", **options)(*given)


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def _live(mask: Live | None, shape: tuple[int, ...]) -> Live:
    """Returns the mask of live rows, or all true for rows of another shape than the mask's."""
    return mask if mask is not None and mask.shape == shape else jnp.ones(shape, bool)


def _top_k(
    kernel: str, inputs: tuple[Any, ...], live: Live, banned: Array, forced: Array, count: int, *asked: Array
) -> Any:
    """The best logits, their tokens, the logsumexp of all logits, and the logits of any tokens asked for."""
    shape = (*live.shape, min(count, len(banned)))
    results = (_floats(*shape), jax.ShapeDtypeStruct(shape, jnp.int32), _floats(*live.shape, 1))
    results += tuple(_floats(*tokens.shape) for tokens in asked)  # type: ignore[assignment]
    forced = jnp.broadcast_to(forced, live.shape).astype(jnp.int32)
    return _call(kernel, results, *inputs, live, banned, forced, *asked)


class PackedLinear(nnx.Module):
    """The twin of `Linear` and of `Int8Linear`."""

    def __init__(self, packed: Packed, outputs: int, *, centre: bool) -> None:
        self.packed, self.live = nnx.data(packed), nnx.data(None)
        self.outputs, self.centre, self.maskable = outputs, centre, True

    def __call__(self, x: Float[Array, "... inputs"]) -> Float[Array, "... outputs"]:
        live, x = _live(self.live, x.shape[:-1]), x.astype(jnp.float32)
        y = _call("dense", _floats(*live.shape, self.outputs), *self.packed[:4], x, live)
        return y + (x * self.packed.mean[: x.shape[-1]]).sum(-1, keepdims=True) if self.centre else y


class KernelNorm(nnx.Module):
    """The twin of `Norm`."""

    maskable = True

    def __init__(self, plain: Norm) -> None:
        self.scale, self.bias, self.epsilon = nnx.data(plain.scale), nnx.data(plain.bias), plain.epsilon
        self.live = nnx.data(None)

    def __call__(self, x: Float[Array, "... width"]) -> Float[Array, "... width"]:
        bias = jnp.zeros(0, jnp.float32) if self.bias is None else self.bias[...]
        arrays = (self.scale[...], bias, jnp.float32(self.epsilon), _live(self.live, x.shape[:-1]))
        return _call("norm", _floats(*x.shape), x.astype(jnp.float32), *arrays)


class KernelAttention(MultiHeadAttention):
    """The twin of `MultiHeadAttention`, on the same projections."""

    maskable = True

    def __init__(self, plain: MultiHeadAttention) -> None:
        self.heads, self.key_value_heads = plain.heads, plain.key_value_heads
        self.key_size, self.value_size = plain.key_size, plain.value_size
        self.scale, self.rotary, self.dropout = plain.scale, plain.rotary, 0.0
        self.query, self.key, self.value, self.output = plain.query, plain.key, plain.value, plain.output
        self.query_norm, self.key_norm, self.live = plain.query_norm, plain.key_norm, nnx.data(None)

    def attend(
        self, queries: Array, memory: KeysValues, visible: Array, bias: Array | None, noise: Noise
    ) -> tuple[Array, Array]:
        batch, heads, query, _ = queries.shape
        mixed = _call(
            "attend",
            _floats(batch, query, heads, memory.values.shape[-1]),
            queries.swapaxes(1, 2),
            *memory,
            visible,
            jnp.zeros((0, 1, 0), jnp.float32) if bias is None else bias,
            _live(self.live, (batch, query)),
        )
        # XLA drops the plain twin unless something reads the weights.
        return mixed.swapaxes(1, 2), super().attend(queries, memory, visible, bias, noise)[1]

    def empty_cache(self, batch: int, slots: int, dtype: jnp.dtype) -> KeysValues:
        """Allocates a cache without filling it, so that slots which no beam reaches take no memory."""
        shapes = jax.eval_shape(lambda: MultiHeadAttention.empty_cache(self, batch, slots, dtype))
        # The unused argument keeps XLA from merging the layers' calls into one.
        return KeysValues(*_call("allocate", tuple(shapes), jax.tree.leaves(self.key)[-1]))

    def write(self, cache: KeysValues, new: KeysValues, slot: Int[Array, ""]) -> KeysValues:
        def put(old: Array, fresh: Array) -> Array:
            rows = fresh.swapaxes(1, 2)
            arrays = (old, rows, _live(self.live, rows.shape[:2]), slot.astype(jnp.int32))
            return _call("write_cache", _floats(*old.shape), *arrays, input_output_aliases={0: 0})

        return jax.tree.map(put, cache, new)


class KernelModel(nnx.Module):
    """Implements `Seq2Seq` and `Accelerated`.

    Where the logits are one product, the model inside stops short of it, and `head` is that layer.
    """

    def __init__(self, model: Seq2Seq, head: PackedLinear | None) -> None:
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

    def step_top_k(
        self,
        memory: Memory,
        state: State,
        tokens: Array,
        count: int,
        banned: Array,
        forced: Array,
        asked: Array | None = None,
    ) -> tuple[TopK, Array | None, State]:
        (last, attention, _), state = self.model.step(memory, state, tokens)
        if self.head is None:
            kernel, inputs, banned = "top_k", (last,), jnp.pad(banned, (0, last.shape[-1] - len(banned)))
        else:  # a mean row would add the same to every logit
            kernel, inputs = "dense_top_k", (*self.head.packed[:4], last)  # type: ignore[assignment]
        live, more = _live(self.live, tokens.shape), [] if asked is None else [asked]
        logits, likeliest, total, *answers = _top_k(
            kernel, inputs, live, banned, forced[:, None], count, *more
        )
        best = TopK(logits - total, likeliest)
        return best if asked is None else best.then(answers[0] - total, asked), attention, state

    def top_k(self, log_probs: Float[Array, "batch beam vocab"], count: int) -> TopK:
        live, banned = _live(self.live, log_probs.shape[:-1]), jnp.zeros(log_probs.shape[-1], bool)
        return TopK(*_top_k("top_k", (log_probs,), live, banned, jnp.int32(-1), count)[:2])

    def draw(self, u: Array, logits: Array, temperature: Array, top_p: Array | None) -> Array:
        numbers = (temperature, jnp.float32(1) if top_p is None else top_p)
        return _call(
            "draw", jax.ShapeDtypeStruct(u.shape, jnp.int32), logits, _live(self.live, u.shape), u, *numbers
        )

    def _with_logits(self, prediction: Prediction) -> Prediction:
        return prediction if self.head is None else prediction._replace(logits=self.head(prediction.logits))


class Identity(nnx.Module):
    """Takes the output layer's place inside the model, when that layer becomes `KernelModel.head`."""

    def __call__(self, x: Array) -> Array:
        return x
