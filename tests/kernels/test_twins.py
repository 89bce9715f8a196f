"""Each kernel against its plain twin, through XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from s2sjax.interface import IMPOSSIBLE
from s2sjax.kernels import library
from s2sjax.kernels.layers import KernelAttention, KernelModel, KernelNorm, PackedLinear
from s2sjax.kernels.packing import Matrix, pack
from s2sjax.layers.multihead import KeysValues, MultiHeadAttention
from s2sjax.layers.narrow import Int8Linear
from s2sjax.layers.norm import Norm
from s2sjax.noise import NO_NOISE
from s2sjax.search.paths import draw
from tests.toys import log_softmax


@pytest.fixture(autouse=True, params=[0, 2], ids=["alone", "helped"])
def helpers(request):
    library.load().s2sjax_set_idle_cores(request.param)
    yield
    library.load().s2sjax_set_idle_cores(0)


def normal(seed, *shapes):
    random = np.random.default_rng(seed)
    return [random.normal(size=shape).astype(np.float32) for shape in shapes]


def some(seed, *shape):
    return np.random.default_rng(seed).random(shape) < 0.7


def packed_linear(weight, bias, precision, live, is_output=False):
    [packed] = pack([Matrix(weight, bias, is_output)], precision, keep=False)
    layer = PackedLinear(packed, len(weight), centre=is_output and precision == "int8")
    layer.live = live
    return layer


call = jax.jit(lambda layer, x: layer(x))


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 3, 1), (37, 200, 1301), (9, 1024, 64)])
def test_dense_equals_its_twin_on_live_rows_whatever_the_others_hold(precision, rows, inputs, outputs):
    x, weight, bias = normal(rows, (rows, 1, inputs), (outputs, inputs), outputs)
    live = some(0, rows, 1)
    if precision == "int8":
        expected = call(Int8Linear(weight, bias, centre=True), x)
    else:
        expected = (
            x.astype(jnp.dtype(precision)).astype(float) @ weight.astype(jnp.dtype(precision)).astype(float).T
            + bias
        )
    spoilt = np.where(live[..., None], x, np.nan)
    found = np.asarray(call(packed_linear(weight, bias, precision, live, True), spoilt))
    # An input on the edge between two integers may round either way.
    assert np.median(abs(found - expected)[live].max(-1)) < 2e-4 and abs(found - expected)[live].max() < 0.2
    everything = np.asarray(call(packed_linear(weight, bias, precision, live | True, True), x))
    np.testing.assert_array_equal(found[live], everything[live])
    assert not np.asarray(call(packed_linear(weight, bias, precision, live & False), spoilt)).any()


@pytest.mark.parametrize("centre", [False, True])
def test_a_norm_equals_its_twin(centre):
    plain = Norm(37, centre=centre)
    x, plain.scale[...], bias = map(jnp.asarray, normal(0, (5, 3, 37), 37, 37))
    if centre:
        plain.bias[...] = bias
    twin = KernelNorm(plain)
    twin.live = live = some(0, 5, 3)
    np.testing.assert_allclose(call(twin, x + 3), call(plain, x + 3) * live[..., None], atol=1e-5)


class Echo(nnx.Module):
    """A model whose state is its prediction."""

    vocab_size = 0

    def step(self, memory, state, tokens):
        return (state, None, None), state


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(("vocab", "count"), [(5, 8), (3001, 1), (3001, 40)])
def test_top_k_equals_a_stable_sort_of_the_log_softmax_and_is_followed_by_what_was_asked_for(
    fused, vocab, count
):
    x, weight = (array.round() for array in normal(vocab, (3, 4, 20), (vocab, 20)))  # so that many tie
    live, banned, forced = some(1, 3, 4), ~some(2, vocab), np.array([-1, 3, -1])
    head = packed_linear(weight, None, "float32", None) if fused else None
    step = jax.jit(KernelModel.step_top_k, static_argnums=4)
    asked = np.random.default_rng(0).integers(-1, vocab, (3, 4, 3), np.int32) if count > 1 else None
    if asked is not None:
        asked[..., :2] = 3, -1
    model, state = KernelModel(Echo(), head).only(live), x if fused else x @ weight.T
    best = step(model, None, state, live, count, banned, forced, asked)[0]

    allowed = np.where(forced[:, None, None] < 0, ~banned, np.arange(vocab) == forced[:, None, None])
    table = np.where(allowed & live[..., None], log_softmax(x @ weight.T), IMPOSSIBLE)
    order = np.argsort(-table, kind="stable")[..., :count]
    order = order if asked is None else np.append(order, asked, -1)
    expected = np.where(order < 0, IMPOSSIBLE, np.take_along_axis(table, order, -1))
    np.testing.assert_allclose(best.log_probs, expected, rtol=1e-6, atol=1e-5)
    np.testing.assert_array_equal(best.tokens[expected > IMPOSSIBLE], order[expected > IMPOSSIBLE])


@pytest.mark.parametrize(
    ("temperature", "top_p"), [(1.0, None), (0.5, 0.9), (3.0, 0.999), (1.0, 1e-6), (1e-30, None)]
)
def test_the_same_chance_draws_the_same_token(temperature, top_p):
    logits = np.where(some(0, 400, 1, 301), 2 * normal(0, (400, 1, 301))[0].round(1) + 0, IMPOSSIBLE).astype(
        "f"
    )
    u = np.linspace(0, 1 - 2**-24, 400, dtype=np.float32)[:, None]
    arguments = (u, logits, np.float32(temperature), top_p and np.float32(top_p))
    ours, theirs = jax.jit(KernelModel.draw)(KernelModel(Echo(), None), *arguments), jax.jit(draw)(*arguments)
    assert (ours == theirs).mean() > 0.99  # but for a chance on the edge between two
    assert (np.take_along_axis(logits, np.asarray(ours)[..., None], -1) > IMPOSSIBLE).all()


@pytest.mark.parametrize(
    ("queries", "length", "key_size", "value_size", "shared"), [(4, 5, 3, 7, True), (33, 70, 64, 88, False)]
)
def test_attention_and_the_cache_equal_their_twins(queries, length, key_size, value_size, shared):
    plain = MultiHeadAttention(4, 4, heads=2, key_size=key_size, value_size=value_size, rngs=nnx.Rngs(0))
    twin, rows = KernelAttention(plain), 1 if shared else queries
    twin.live = live = some(0, 3, queries)
    q, k, v, bias = normal(
        0, (3, 2, queries, key_size), (3, 2, length, key_size), (3, 2, length, value_size), (2, rows, length)
    )
    visible = some(1, 3, rows, length) | (np.arange(length) == 0)
    visible[..., -1] = False

    attend = jax.jit(
        lambda layer, memory: layer.attend(q, memory, visible, None if shared else bias, NO_NOISE)[0]
    )
    unwritten = KeysValues(*(np.where(np.arange(length)[:, None] == length - 1, np.nan, x) for x in (k, v)))
    ours, theirs = attend(twin, unwritten).swapaxes(1, 2), attend(plain, KeysValues(k, v)).swapaxes(1, 2)
    np.testing.assert_allclose(ours, theirs * live[..., None, None], atol=3e-5)

    write = jax.jit(
        lambda layer: layer.write(KeysValues(k, v), KeysValues(q, v[:, :, :queries]), jnp.int32(1))
    )
    written = np.pad(live, ((0, 0), (1, length - queries - 1)))[:, None, :, None]
    for ours, theirs, old in zip(write(twin), write(plain), (k, v), strict=True):
        np.testing.assert_array_equal(ours, np.where(written, theirs, old))
