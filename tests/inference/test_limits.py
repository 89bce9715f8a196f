"""What a checkpoint's own settings and weights may not do to an output."""

import json

import numpy as np
import pytest
import safetensors.numpy

import s2sjax
from s2sjax import UserError
from tests.pretrained.checkpoints import make_checkpoint


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    make_checkpoint("marian", folder := tmp_path_factory.mktemp("marian"))
    return folder


def load(folder, **stated):
    path = folder / "generation_config.json"
    settings = json.loads(path.read_text()) | {"min_length": 0, "max_length": 20, "num_beams": 1}
    path.write_text(json.dumps(settings | stated))
    return s2sjax.load(folder)


def test_a_stated_minimum_yields_to_a_shorter_source_but_a_callers_does_not(folder):
    model = load(folder, min_length=13)
    for options, expected in ({}, [0, 12]), ({"min_length": 12}, [12, 12]), ({"raw": True}, [12, 12]):
        task = model._task(options)
        assert list(map(task.min_length, task.encode(["The cat", "The cat is singing . " * 4]))) == expected
    assert not model._task({}).translates and load(folder)._task({}).translates


def test_a_stated_maximum_sizes_no_batch_until_an_output_needs_it(folder):
    model = load(folder, max_length=60, forced_eos_token_id=None)
    options = {"banned_tokens": [model.specials.end, model.specials.unknown]}
    rooms = [model._task(each).room(4, at_first=True) for each in ({}, {"raw": True}, {"max_length": 60})]
    assert rooms == [48, 48, 64]
    [record] = model.records(["The cat"], **options)
    assert len(record["hypotheses"][0]["tokens"]) == 59 and "cut" in [each["kind"] for each in record["lost"]]


def test_weights_that_are_not_finite_are_named(folder, tmp_path):
    for path in folder.iterdir():
        (tmp_path / path.name).write_bytes(path.read_bytes())
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    weights["model.decoder.layers.0.fc1.weight"][1, 2] = np.nan
    safetensors.numpy.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match=r"weights are not finite: decoder\.layers\.0"):
        s2sjax.load(tmp_path).generate(["The cat"])
