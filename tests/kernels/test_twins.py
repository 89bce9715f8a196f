"""Each kernel against its plain twin, through XLA."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from s2sjax.interface import IMPOSSIBLE, Scan
from s2sjax.kernels import library
from s2sjax.kernels.attention import KernelAttention, KernelBias
from s2sjax.kernels.layers import KernelModel, KernelNorm, PackedLinear
from s2sjax.kernels.packing import Matrix, pack
from s2sjax.layers.multihead import MultiHeadAttention, Segments
from s2sjax.layers.narrow import Int8Linear, rotated
from s2sjax.layers.norm import Norm
from s2sjax.layers.positions import RelativeBias
from s2sjax.search.sampling import draw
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
    if precision == "int8" and library.load().s2sjax_input_peak() < 127:  # forms.cc checks those integers
        exact = x @ weight.T + bias
        assert (found - exact)[live].std() <= 2 * (np.asarray(expected) - exact).std() + 0.02
    else:  # an input on the edge between two integers may round either way
        assert (
            np.median(abs(found - expected)[live].max(-1)) < 2e-4 and abs(found - expected)[live].max() < 0.2
        )
    everything = np.asarray(call(packed_linear(weight, bias, precision, live | True, True), x))
    np.testing.assert_array_equal(found[live], everything[live])
    assert not np.asarray(call(packed_linear(weight, bias, precision, live & False), spoilt)).any()


def test_rows_that_are_mostly_zero_get_the_same_bits_alone_as_among_full_ones():
    x, weight, bias = normal(0, (12, 1, 200), (1301, 200), 1301)
    x[:6] *= x[:6] > 1.7
    sparse = np.arange(12)[:, None] < 6
    alone, among = (
        np.asarray(call(packed_linear(weight, bias, "float32", live), x))[:6]
        for live in (sparse, sparse | True)
    )
    np.testing.assert_array_equal(alone, among)
    np.testing.assert_allclose(alone, x[:6] @ weight.T + bias, atol=1e-5)


def test_no_sum_in_int8_overflows_when_an_input_lines_up_with_a_row_of_weights():
    weight = np.sign(normal(0, (64, 256))[0]) @ rotated(np.eye(256, dtype=np.float32))
    layer = packed_linear(weight, None, "int8", np.ones(64, bool))
    integers = np.asarray(layer.packed.weight, int).swapaxes(1, 2).reshape(64, 256) - 128
    x = rotated(integers.astype(np.float32)) / layer.packed.columns  # which the kernel turns into those
    np.testing.assert_allclose(np.diag(call(layer, x)), (x * weight).sum(1), rtol=0.03)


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
    barred = np.array([np.argmax(np.where(banned, -99, x[0, 0] @ weight.T)), 3, -1])
    head = packed_linear(weight, None, "float32", None) if fused else None
    step = jax.jit(KernelModel.step_top_k, static_argnums=4)
    asked = np.random.default_rng(0).integers(-1, vocab, (3, 4, 3), np.int32) if count > 1 else None
    if asked is not None:
        asked[..., :2] = 3, -1
    model, state = KernelModel(Echo(), head).only(live), x if fused else x @ weight.T
    best = step(model, None, state, live, count, banned, forced, barred, asked)[0]

    free = ~banned & (np.arange(vocab) != barred[:, None, None])
    allowed = np.where(forced[:, None, None] < 0, free, np.arange(vocab) == forced[:, None, None])
    table = np.where(allowed & live[..., None], log_softmax(x @ weight.T), IMPOSSIBLE)
    order = np.argsort(-table, kind="stable")[..., :count]
    order = order if asked is None else np.append(order, asked, -1)
    expected = np.where(order < 0, IMPOSSIBLE, np.take_along_axis(table, order, -1))
    np.testing.assert_allclose(best.log_probs, expected, rtol=1e-6, atol=1e-5)
    np.testing.assert_array_equal(best.tokens[expected > IMPOSSIBLE], order[expected > IMPOSSIBLE])


def test_a_row_gets_only_its_allowed_tokens_and_if_it_scans_the_first_above_its_floor():
    vocab, count, none = 3001, 9, np.full(3, -1)
    x, weight = normal(0, (3, 4, 20), (vocab, 20))
    live, banned, listed = some(1, 3, 4), ~some(2, vocab), some(3, 3, 4, 2944)
    listed[0, :, 40:2900] = False
    bits, model = (
        np.packbits(listed, -1, "little").view(np.uint32),
        KernelModel(Echo(), packed_linear(weight, None, "float32", None)),
    )
    scan = Scan(
        np.tile(np.int32([-1, 0, 700, 2930]), (3, 1)), np.float32([[-20], [-6], [-np.inf]]).repeat(4, 1)
    )
    step = jax.jit(KernelModel.step_top_k, static_argnums=4)
    best = step(model.only(live), None, x, live, count, banned, none, none, None, bits, scan)[0]

    table, allowed = log_softmax(x @ weight.T), np.pad(listed, ((0, 0), (0, 0), (0, 57))) & ~banned
    for row in zip(*np.nonzero(live), strict=True):
        tokens = np.flatnonzero(allowed[row])
        if scan.start[row] < 0:
            tokens = tokens[np.argsort(-table[row][tokens])]
        else:
            tokens = tokens[(tokens >= scan.start[row]) & (table[row][tokens] > scan.floor[row])]
        found = np.asarray(best.log_probs[row]) > IMPOSSIBLE
        assert np.asarray(best.tokens[row])[found].tolist() == tokens[:count].tolist()


@pytest.mark.parametrize(
    ("temperature", "top_p"), [(1.0, None), (0.5, 0.9), (3.0, 0.999), (1.0, 1e-6), (1e-30, None)]
)
def test_the_same_chance_draws_the_same_token(temperature, top_p):
    logits = np.where(some(0, 400, 1, 301), 2 * normal(0, (400, 1, 301))[0].round(1) + 0, IMPOSSIBLE).astype(
        "f"
    )
    u = np.linspace(0, 1 - 2**-24, 400, dtype=np.float32)[:, None]
    own = np.linspace(0.9, 1, 400, dtype=np.float32)[:, None, None]  # each row has its numbers
    arguments = (u, logits, temperature * own, top_p and top_p * own)
    ours, theirs = jax.jit(KernelModel.draw)(KernelModel(Echo(), None), *arguments), jax.jit(draw)(*arguments)
    assert (ours == theirs).mean() > 0.99  # but for a chance on the edge between two
    assert (np.take_along_axis(logits, np.asarray(ours)[..., None], -1) > IMPOSSIBLE).all()


def attention_pair(key_size, value_size, narrow, cap):
    sizes = {"heads": 4, "key_value_heads": 2, "key_size": key_size, "value_size": value_size}
    plain = MultiHeadAttention(8, 8, **sizes, cap=cap, rngs=nnx.Rngs(0))
    return plain, KernelAttention(plain, narrow=narrow)


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize(
    ("length", "key_size", "value_size", "causal", "window", "cap"),
    [(5, 3, 7, True, None, None), (70, 64, 88, False, None, None), (70, 5, 4, False, 18, 1.5)],
)
def test_attention_to_a_row_equals_its_twin(length, key_size, value_size, causal, window, cap, narrow):
    (plain, twin), [x] = attention_pair(key_size, value_size, narrow, cap), normal(0, (3, length, 8))
    relative = RelativeBias(4, 8, 20, causal=causal, rngs=nnx.Rngs(0))
    segments = np.array([np.arange(length) // 4 + 1, np.ones(length), np.arange(length) < 3], np.int32)
    twin.live = live = segments > 0

    @jax.jit
    def attend(layer, relative, x):
        visible, memory = Segments(segments, segments, causal, window), layer.project(x)
        return layer(x, memory, visible, relative.within(length))[0], layer(x, memory, visible)[1].swapaxes(
            1, 2
        )

    spoilt = np.where(live[..., None], 3 * x, np.nan)
    for ours, theirs in zip(
        attend(twin, KernelBias(relative), spoilt), attend(plain, relative, 3 * x), strict=True
    ):
        np.testing.assert_allclose(ours[live], theirs[live], atol=0.01 if narrow else 3e-5)


@pytest.mark.parametrize(("narrow", "cap"), [(False, None), (True, None), (False, 0.5)])
def test_attention_to_the_cache_equals_its_twin_wherever_in_the_ring_a_sentence_began(narrow, cap):
    (plain, twin), beams, ring = attention_pair(20, 70, narrow, cap), 3, 5
    xs, bias = normal(0, (8, 2, beams, 8), (4, 1, beams * ring))
    step, slots = jax.jit(lambda layer, *given: layer.step(*given)), np.arange(beams * ring)
    caches = [
        jax.jit(lambda layer: layer.empty_cache(2, len(slots), jnp.float32))(each) for each in (plain, twin)
    ]
    ancestry, steps = np.zeros((2, beams, len(slots)), bool), np.zeros(2, np.int32)
    for turn, x in enumerate(xs):
        for row in {3: [0], 4: [1]}.get(turn, []):  # a new sentence
            ancestry[row], steps[row] = False, 0
        slot = np.int32(turn % ring * beams)
        ancestry = np.roll(ancestry, turn, axis=1) | (slots == slot + np.arange(beams)[:, None])
        (theirs, ours), caches = zip(
            *(
                step(layer, x, cache, steps, slot, ancestry, bias)
                for layer, cache in zip((plain, twin), caches, strict=True)
            ),
            strict=True,
        )
        np.testing.assert_allclose(ours, theirs, atol=0.02 if narrow else 3e-5)
        steps = steps + 1
