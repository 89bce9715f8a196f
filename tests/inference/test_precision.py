import jax
import numpy as np
import pytest

import s2sjax
from s2sjax.demo.grammar import make_pairs
from s2sjax.inference.precision import abstract_for_accelerator, at_precision, for_platform, with_kernels
from s2sjax.kernels import library
from s2sjax.layers.narrow import Int8Linear
from s2sjax.models.build import abstract_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.weights import named_weights
from tests.models.test_contract import SOURCE, TARGET, teacher_forced
from tests.models.zoo import build
from tests.toys import log_softmax


def relative_error(layer, x, weight, bias):
    exact = x.astype(float) @ weight.T.astype(float) + bias
    return np.linalg.norm(jax.jit(lambda layer: layer(x))(layer) - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("inputs", [40, 192, 1024])
@pytest.mark.parametrize("centre", [False, True])
def test_an_int8_layer_is_as_near_to_the_product_as_its_type_allows(inputs, centre):
    random = np.random.default_rng(inputs)
    x, weight, bias = (random.normal(size=s).astype(np.float32) for s in ((5, 1, inputs), (30, inputs), 30))
    assert 1e-3 < relative_error(Int8Linear(weight, bias, centre=centre), x, weight, bias) < 1.5e-2


def test_an_outlier_among_the_inputs_does_not_coarsen_the_others():
    random = np.random.default_rng(0)
    x, weight = (random.normal(size=s).astype(np.float32) for s in ((5, 512), (64, 512)))
    x[:, 7] = 40  # rounding x as it is would lose 4.5%
    assert relative_error(Int8Linear(weight, None, centre=False), x, weight, 0) < 1.7e-2


def test_int8_is_not_misled_by_uneven_columns_or_by_zeros():
    random = np.random.default_rng(0)
    sizes = 10 ** random.uniform(-2, 2, 40)
    x, weight = random.normal(size=(6, 40)) / sizes, random.normal(size=(30, 40)) * sizes
    x[0] = weight[0] = weight[:, 0] = 0
    layer = Int8Linear(weight.astype(np.float32), None, centre=False)
    assert relative_error(layer, x.astype(np.float32), weight, 0) < 2e-2


@pytest.mark.parametrize("name", ["post-norm, learned positions", "bahdanau"])
def test_every_precision_keeps_a_models_distribution_and_leaves_the_original_alone(name):
    def probabilities(model):
        return np.exp(log_softmax(teacher_forced(model, SOURCE, TARGET.shifted(2)).logits))

    model = build(name)
    exact, names = probabilities(model), list(named_weights(model))
    library.load()
    for precision, tolerance in (("bfloat16", 0.06), ("int8", 0.05)):
        for narrowed in (at_precision(model, precision), with_kernels(model, precision)):
            found = probabilities(narrowed)[TARGET.mask]
            assert 1e-5 < abs(found - exact[TARGET.mask]).max() < tolerance
    assert list(named_weights(model)) == names


def test_auto_is_bfloat16_on_an_accelerator_and_int8_where_the_kernels_have_it(monkeypatch):
    def types(platform):
        return {
            leaf.dtype.name for leaf in jax.tree.leaves(for_platform(build("transformer"), "auto", platform))
        }

    assert types("gpu") == types("tpu") == {"bfloat16"}
    assert ("uint8" in types("cpu")) == (library.load().s2sjax_lanes() > 4)
    monkeypatch.setattr(library, "load", lambda: None)
    assert types("cpu") == {"float32"}


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_narrow_model_translates_alike_and_whatever_the_batch(trained, precision):
    model, sources = s2sjax.load(trained), [pair.source for pair in make_pairs(40, seed=1)]
    outputs = model.generate(sources, precision=precision)
    assert np.mean(np.array(outputs) == model.generate(sources)) >= 0.9
    assert outputs[:8] == model.generate(sources[:8], precision=precision, batch_size=2)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8", "auto"])
def test_a_plan_has_the_real_shapes_and_makes_no_weight(precision):
    def shapes(model):
        return [(leaf.shape, leaf.dtype) for leaf in jax.tree.leaves(model)]

    small = build("post-norm, learned positions")
    planned = abstract_for_accelerator(jax.eval_shape(lambda: small), precision)
    assert shapes(planned) == shapes(for_platform(small, precision, "gpu"))
    # No address space holds a table of this size.
    stack = {"layers": 1, "heads": 1}
    config = ModelConfig.parse({"width": 2**14, "encoder": stack, "decoder": stack})
    huge = abstract_for_accelerator(abstract_model(config, 2**40, 0), precision)
    assert (2**40, 2**14) in dict(shapes(huge))
