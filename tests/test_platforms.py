"""What only an accelerator does, as far as a CPU can run it or lower it."""

import functools
import re

import jax
import numpy as np
import pytest
from flax import nnx
from jax.experimental.pallas.ops.tpu import splash_attention
from jax.sharding import AbstractDevice, AbstractMesh, NamedSharding

from s2sjax import Batch, Learner, Tokens, platforms
from s2sjax.layers.multihead import MultiHeadAttention, Segments
from s2sjax.models.weights import named_weights
from s2sjax.parallel.axes import AXES, BATCH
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
