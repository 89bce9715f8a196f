import numpy as np
import pytest

from s2sjax.models.config import ModelConfig
from s2sjax.models.ensemble import Ensemble
from s2sjax.models.weights import named_weights
from tests.models.papers import Plain, softmax
from tests.models.test_contract import SOURCE, SOURCES, TARGET, TARGETS, teacher_forced
from tests.models.zoo import CONFIGS, build


def plain(name, row):
    model = Plain(ModelConfig.parse(CONFIGS[name]), named_weights(build(name)))
    return model.predict(SOURCES[row], [2, *TARGETS[row][:-1]])


# T5's and Gemma's options are held to transformers, among the tests of pretrained models.
@pytest.mark.parametrize("name", [name for name in CONFIGS if name != "relative positions"])
def test_a_model_computes_its_papers_equations(name):
    ours = teacher_forced(build(name), SOURCE, TARGET.shifted(2))
    for row in range(3):
        probs, attention = plain(name, row)
        np.testing.assert_allclose(
            softmax(ours.logits[row])[: len(probs), : probs.shape[1]], probs, atol=2e-5
        )
        if attention is not None:
            np.testing.assert_allclose(
                ours.attention[row, : len(probs), : len(SOURCES[row])], attention, atol=2e-5
            )


def test_an_ensemble_takes_the_mean_of_probabilities():
    ours = teacher_forced(
        Ensemble([build("bahdanau"), build("transformer pointer")]), SOURCE, TARGET.shifted(2)
    )
    expected = (np.pad(plain("bahdanau", 0)[0], ((0, 0), (0, 7))) + plain("transformer pointer", 0)[0]) / 2
    np.testing.assert_allclose(np.exp(ours.logits[0, :, :-1]), expected, atol=2e-5)
