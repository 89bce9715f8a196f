"""What only an accelerator does, as far as a CPU can run it or lower it."""

import functools
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.experimental.pallas.ops.tpu import splash_attention
from jax.sharding import AbstractDevice, AbstractMesh, NamedSharding

from s2sjax import Batch, Learner, Tokens, platforms
from s2sjax.layers.multihead import MultiHeadAttention, Segments
from s2sjax.models.weights import named_weights
from s2sjax.parallel.axes import AXES, BATCH
from tests import cudnn
from tests.models import zoo
from tests.models.test_contract import assert_close


@pytest.mark.parametrize(("length", "causal"), [(130, True), (256, False)])
def test_the_tpus_kernel_gives_plain_attentions_output_and_gradients(monkeypatch, length, causal):
    made, make = [], splash_attention.make_splash_mha_single_device
    monkeypatch.setattr(platforms, "current", lambda: "tpu")
    monkeypatch.setattr(
        splash_attention,
        "make_splash_mha_single_device",
        lambda *given, **keys: made.append(1) or make(*given, **keys, interpret=True),
    )
    random = np.random.default_rng(0)
    x, memory = (random.normal(size=(2, size, 8)).astype(np.float32) for size in (130, length))
    own, other = (np.sort(random.integers(1, 4, (2, size))) for size in (130, length))
    own[1, 100:] = 0  # padding, which in cross-attention sees nothing
    visible = Segments(own, own if causal else other, causal)
    layer = nnx.eval_shape(
        lambda: MultiHeadAttention(
            8, 8, heads=4, key_value_heads=2, key_size=8, value_size=8, rngs=nnx.Rngs(0)
        )
    )
    layer = jax.tree.map(lambda leaf: random.normal(0, 0.3, leaf.shape).astype(np.float32), layer)

    def output_and_gradients(fused):
        def loss(x, memory):
            output = layer(x, layer.project(memory), visible)[0] * (own > 0)[..., None]
            return (output**2).sum(), output

        layer.fused = fused
        return jax.jit(jax.grad(loss, (0, 1), has_aux=True))(x, memory)

    assert_close(output_and_gradients(fused=True), output_and_gradients(fused=False))
    assert made == [1]


@pytest.mark.parametrize("causal", [False, True])
def test_cudnn_is_given_nothing_on_which_its_gradient_is_nan(monkeypatch, causal):
    masks = cudnn.stand_in(monkeypatch)
    random = np.random.default_rng(0)
    shapes = ((2, 4, 64, 8), (2, 2, 64, 8), (2, 2, 64, 8), (4, 64, 64))
    queries, keys, values, bias = (random.normal(size=shape).astype(np.float32) for shape in shapes)
    queries[0, ..., 0], keys[0, ..., 0] = 10, -12  # every score of this row is about -120
    own, other = np.sort(random.integers(1, 4, (2, 2, 64)))
    own[1, 50:] = 0  # padding, which in cross-attention sees nothing
    visible = Segments(own, own if causal else other, causal)

    def plain(queries, keys, values, bias):
        keys, values = (x.repeat(2, axis=1) for x in (keys, values))
        return jax.nn.softmax(jnp.where(visible.mask()[:, None], queries @ keys.mT + bias, -1e30)) @ values

    def fused(queries, keys, values, bias):
        return platforms._cudnn(queries, keys, values, visible.queries, visible.keys, bias, causal=causal)

    def output_and_gradients(attend):
        def loss(*arrays):
            output = attend(*arrays) * (own > 0)[:, None, :, None]
            return (output**2).sum(), output

        return jax.jit(jax.grad(loss, range(4), has_aux=True))(queries, keys, values, bias)

    for found, expected in zip(
        *(jax.tree.leaves(output_and_gradients(f)) for f in (fused, plain)), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=5e-3, equal_nan=False)
    assert masks == [(2, 1, 64, 128)]


@pytest.mark.parametrize(
    ("platform", "version", "capability", "used"),
    [
        ("gpu", "PJRT C API\ncuda 13000", "8.0", True),
        ("gpu", "PJRT C API\ncuda 12090", "10.0", True),
        ("gpu", "PJRT C API\ncuda 13000", "7.5", False),
        ("gpu", "PJRT C API\nrocm 70000", "gfx942", False),
        ("cpu", "cpu", None, False),
    ],
)
def test_cudnn_is_chosen_only_on_nvidias_ampere_and_later(monkeypatch, platform, version, capability, used):
    client = SimpleNamespace(platform_version=version)
    device = SimpleNamespace(platform=platform, client=client, compute_capability=capability)
    monkeypatch.setattr(jax, "local_devices", lambda: [device])
    assert platforms._has_cudnn() == used


def lowered_gradient(model, length, device, sizes, **keys):
    mesh = AbstractMesh(sizes, AXES, (jax.sharding.AxisType.Auto,) * 3, abstract_device=device)
    rows = functools.partial(jax.ShapeDtypeStruct, sharding=NamedSharding(mesh, BATCH))
    side = Tokens(rows((8, length), "int32"), rows((8, length), "int32"))
    gradient = jax.jit(jax.grad(Learner(model, {"precision": "bfloat16", **keys}, start=2).summed_loss))
    with jax.sharding.use_abstract_mesh(mesh), jax.default_matmul_precision(None):
        traced = gradient.trace(named_weights(model), Batch(side, side, rows((8,), "uint32")), 0)
        return traced.lower(lowering_platforms=(device.platform,)).as_text()


@pytest.mark.parametrize(
    ("length", "keys", "used"),
    [(1024, {"scan_layers": True}, True), (1016, {}, False), (1024, {"fused_attention": False}, False)],
)
def test_on_a_mesh_of_tpus_long_rows_go_to_the_kernel_unasked(length, keys, used):
    half, tpu = zoo.transformer(key_size=64), AbstractDevice("TPU v5 lite", 1, "tpu")
    text = lowered_gradient(zoo.randomised(zoo.model(half, half)), length, tpu, (2, 2, 2), **keys)
    calls = re.findall(r"tpu_custom_call.*", text)
    assert bool(calls) == used
    assert all("tensor<2x1x1024x64xbf16>" in call for call in calls)  # a chip's own rows and head


@pytest.mark.parametrize(("key_value_heads", "own"), [(4, (2, 2)), (2, (2, 1)), (1, (4, 1))])
def test_on_a_mesh_cudnn_gets_a_chips_own_rows_and_heads_of_every_array(monkeypatch, key_value_heads, own):
    seen = set()

    def attention(query, key, value, bias, mask, **_):
        seen.add((len(query), len(mask), query.shape[2], key.shape[2], bias is not None and bias.shape[1]))
        return cudnn.attention(query, key, value, bias, mask, scale=1.0)

    cudnn.stand_in(monkeypatch)
    monkeypatch.setattr(jax.nn, "dot_product_attention", attention)
    half = zoo.transformer(
        layers=1, key_size=8, heads=4, key_value_heads=key_value_heads, positions="relative"
    )
    chip = AbstractDevice("cpu", None, "cpu")
    lowered_gradient(zoo.randomised(zoo.model(half, half)), 16, chip, (2, 2, 2), fused_attention=True)
    assert seen == {(2, 2, *own, own[0]), (2, 2, *own, False)}


def test_an_aligned_vocabulary_changes_neither_the_loss_nor_a_gradient(monkeypatch):
    model = zoo.build("post-norm, learned positions")  # it has an output bias, and 12 words
    ids = np.random.default_rng(0).integers(3, zoo.VOCAB, (3, 5))
    batch = Batch(*[Tokens(ids, np.ones_like(ids))] * 2, np.arange(3, dtype=np.uint32))

    def traced():
        loss = Learner(model, start=2).summed_loss
        return jax.jit(jax.value_and_grad(loss)).trace(named_weights(model), batch, 0)

    plain = traced()
    monkeypatch.setattr(platforms, "current", lambda: "gpu")
    aligned = traced()
    assert ["f32[16,16]" in str(each.jaxpr) for each in (plain, aligned)] == [False, True]
    assert_close(*(each.lower().compile()(named_weights(model), batch, 0) for each in (plain, aligned)))
