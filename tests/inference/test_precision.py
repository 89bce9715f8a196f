import jax
import numpy as np
import pytest

import s2sjax
from s2sjax.demo.grammar import make_pairs
from s2sjax.inference.precision import at_precision
from s2sjax.layers.narrow import FloatLinear, Int8Linear
from s2sjax.models.weights import named_weights
from tests.models.test_contract import SOURCE, TARGET, teacher_forced
from tests.models.zoo import build
from tests.toys import log_softmax


def relative_error(layer, x, weight, bias):
    exact = x.astype(float) @ weight.T.astype(float) + bias
    return np.linalg.norm(jax.jit(lambda layer: layer(x))(layer) - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("rows", [1, 5, 70])
def test_a_narrow_layer_is_as_near_to_the_product_as_its_type_allows(rows):
    random = np.random.default_rng(rows)
    x, weight, bias = (random.normal(size=s).astype(np.float32) for s in ((rows, 1, 40), (30, 40), 30))
    for layer, least, most in (
        (FloatLinear(weight, bias, np.float32), 0, 1e-6),
        (FloatLinear(weight, bias, jax.numpy.bfloat16), 1e-4, 5e-3),
        (Int8Linear(weight, bias, centre=False), 1e-3, 2e-2),
        (Int8Linear(weight, bias, centre=True), 1e-3, 2e-2),
    ):
        assert least <= relative_error(layer, x, weight, bias) < most


def test_int8_is_not_misled_by_uneven_columns_or_by_zeros():
    random = np.random.default_rng(0)
    sizes = 10 ** random.uniform(-2, 2, 40)
    x, weight = random.normal(size=(6, 40)) / sizes, random.normal(size=(30, 40)) * sizes
    x[0] = weight[0] = weight[:, 0] = 0
    layer = Int8Linear(weight.astype(np.float32), None, centre=False)
    assert relative_error(layer, x.astype(np.float32), weight, 0) < 2e-2


@pytest.mark.parametrize("name", ["transformer", "post-norm, learned positions", "bahdanau", "ensemble"])
def test_every_precision_keeps_a_models_distribution_and_leaves_the_original_alone(name):
    def probabilities(model):
        return np.exp(log_softmax(teacher_forced(model, SOURCE, TARGET.shifted(2)).logits))

    model = build(name)
    exact, names = probabilities(model), list(named_weights(model))
    for precision, tolerance in (("float32", 1e-5), ("bfloat16", 0.02), ("int8", 0.05), ("auto", 0.05)):
        np.testing.assert_allclose(probabilities(at_precision(model, precision)), exact, atol=tolerance)
    assert list(named_weights(model)) == names


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_narrow_model_translates_alike_and_whatever_the_batch(trained, precision):
    model, sources = s2sjax.load(trained), [pair.source for pair in make_pairs(40, seed=1)]
    outputs = model.generate(sources, precision=precision)
    assert np.mean(np.array(outputs) == model.generate(sources)) >= 0.9
    assert outputs[:8] == model.generate(sources[:8], precision=precision, batch_size=2)
