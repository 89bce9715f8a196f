"""A T5 preset from its first weights to transformers."""

import jax
import pytest
import transformers

import s2sjax
from s2sjax.export.folder import export_models
from s2sjax.models.build import abstract_model, build_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.weights import named_weights
from tests.export.models import PAIRS
from tests.jobs import records, small_config, train
from tests.pretrained.checkpoints import their_outputs
from tests.pretrained.test_parity import assert_same_logits, in_transformers


@pytest.mark.parametrize(("size", "count"), [("small", 76_961_152), ("xxl", 11_135_332_352)])
def test_a_preset_has_as_many_weights_as_the_published_model(size, count):
    config = {"preset": f"t5-{size}"}
    # One layer stands for all, which would take seconds to trace.
    layers, shallow = ModelConfig.parse(config).encoder.layers, {"layers": 1}
    model = abstract_model(ModelConfig.parse(config | {"encoder": shallow, "decoder": shallow}), 32128, 2)
    weights = named_weights(model).items()
    assert sum(weight.size * (layers if ".layers." in name else 1) for name, weight in weights) == count


@pytest.mark.parametrize("scaled", [True, False])
def test_the_first_weights_are_spread_as_t5s_are_once_the_scales_are_folded_in(scaled):
    half = {"layers": 1, "heads": 4, "key_size": 16, "feedforward": 64, "scale_attention": scaled}
    config = ModelConfig.parse({"preset": "t5-small", "width": 32, "encoder": half, "decoder": half})
    ours = jax.device_get(named_weights(build_model(config, 64, 2)))
    shape = {"d_model": 32, "num_layers": 1, "num_heads": 4, "d_kv": 16, "d_ff": 64, "vocab_size": 64}
    model = transformers.T5Model(transformers.T5Config(**shape, feed_forward_proj="gated-gelu"))
    _, cross, feedforward = model.decoder.block[0].layer
    attention, dense = cross.EncDecAttention, feedforward.DenseReluDense
    for name, theirs, folded in [
        ("embedding.table", model.shared, 32**0.5),
        ("decoder.layers.0.cross_attention.query.weight", attention.q, 16**-0.5 if scaled else 1),
        ("decoder.layers.0.cross_attention.key.weight", attention.k, 1),
        ("decoder.layers.0.cross_attention.output.weight", attention.o, 1),
        ("decoder.layers.0.feedforward.gate.weight", dense.wi_1, 1),
        ("decoder.layers.0.feedforward.down.weight", dense.wo, 1),
        ("output.weight", dense.wi_0, 1),  # in T5X, a dense layer like any other
    ]:
        assert ours[name].std() * folded == pytest.approx(theirs.weight.std().item(), rel=0.1), name


def test_a_run_trains_and_is_a_t5_with_the_same_logits_and_outputs_in_transformers(tmp_path, monkeypatch):
    monkeypatch.setattr("s2sjax.training.job.validate", lambda *_, **__: {"bleu": 9.0, "chrf": 9.0})
    monkeypatch.setattr("s2sjax.training.job.evaluate", lambda *_, **__: {})
    half = {"layers": 1, "heads": 2, "key_size": 8, "feedforward": 64}
    config = small_config(
        tmp_path,
        tokenizer={"kind": "unigram", "vocab_size": 120},
        model={"preset": "t5-small", "encoder": half, "decoder": half, "dropout": 0.0},
        train={
            "steps": 100,
            "log_every": 20,
            "optimizer": "adafactor",
            "z_loss": 1e-4,
            "learning_rate": 0.05,
        },
        decode={"strategy": "greedy", "max_length": 16},
    )
    train(config, run := tmp_path / "run")
    first, *_, last = (record["loss"] for record in records(run) if "loss" in record)
    assert last < 0.6 * first

    export_models([str(run)], tmp_path / "out")
    model, tokenizer = in_transformers(tmp_path / "out")
    assert type(model) is transformers.T5ForConditionalGeneration
    assert_same_logits(run, model, tokenizer)
    assert_same_logits(tmp_path / "out", model, tokenizer)
    sources = [pair.source for pair in PAIRS[:8]]
    theirs = tokenizer.batch_decode(their_outputs(model, tokenizer, sources), skip_special_tokens=True)
    assert s2sjax.load(run, raw=True).generate(sources) == theirs and len(set(theirs)) > 4
