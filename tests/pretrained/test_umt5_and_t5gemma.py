"""The families whose layers differ from T5's and BART's, against transformers on every path."""

import json

import jax
import numpy as np
import pytest
import torch

import s2sjax
from s2sjax.data.encoded import padded
from s2sjax.errors import UserError
from s2sjax.export.folder import export_models
from s2sjax.inference.loading import open_models
from s2sjax.inference.precision import at_precision, with_kernels
from s2sjax.kernels import library
from s2sjax.models.modes import for_training
from s2sjax.models.weights import named_weights
from s2sjax.noise import NO_NOISE
from s2sjax.pretrained.description import Description
from tests.jobs import records, train, write_pairs
from tests.pretrained.checkpoints import PAIRS, SOURCES, their_outputs
from tests.pretrained.test_parity import assert_same_outputs, assert_within_rounding, in_transformers

both = pytest.mark.parametrize("family", ["umt5", "t5gemma"])


def logits_of(folder, model, tokenizer, form=lambda model: model):
    """Our logits and theirs, for sources and targets several times as long as the windows."""
    ours, (sources, targets) = open_models([str(folder)]), zip(*PAIRS[:5], strict=True)
    pad, _, start, _ = ours.tokenizer.specials
    batch = tokenizer(list(sources), padding="max_length", max_length=40, return_tensors="pt")
    source = padded([source.ids for source in ours.tokenizer.encode_sources(sources)], 5, 40, pad)
    target = padded(ours.tokenizer.encode_targets(targets), 5, 40, pad)
    np.testing.assert_array_equal(source.ids, batch.input_ids)
    assert min(source.mask.sum(1).max(), target.mask.sum(1).max()) > 12
    with torch.no_grad():
        theirs = model(**batch, labels=torch.tensor(target.ids).long()).logits.numpy()
    predict = jax.jit(lambda model: model.teacher_force(model.encode(source), target.shifted(start)).logits)
    return np.asarray(predict(form(ours.model)))[target.mask], theirs[target.mask]


def looped(model):
    modes = {"remat": True, "scan": True, "fused_attention": True}
    return for_training(model, named_weights(model), NO_NOISE, dtype=np.float32, **modes)


def in_kernels(model, precision="float32"):
    if not library.load():
        pytest.skip("the kernels cannot be built here")
    return with_kernels(model, precision)


@both
@pytest.mark.parametrize("form", [looped, in_kernels])
def test_logits_match_transformers(checkpoint, family, form):
    assert_within_rounding(*logits_of(*checkpoint(family), form))


@pytest.mark.parametrize("narrowed", [at_precision, in_kernels])
def test_capped_logits_in_int8_are_near_transformers(checkpoint, narrowed):
    ours, theirs = logits_of(*checkpoint("t5gemma"), lambda model: narrowed(model, "int8"))
    assert np.abs(ours - theirs).mean() < 0.05 * theirs.std()


@both
@pytest.mark.parametrize(
    ("settings", "kernels"),
    [({"min_new_tokens": 2}, False), ({"num_beams": 3, "no_repeat_ngram_size": 1}, True)],
)
def test_outputs_match_transformers_in_rows_that_are_refilled(
    checkpoint, copy, family, settings, kernels, monkeypatch
):
    _, model, tokenizer = checkpoint(family)
    settings = settings | {"max_length": 17}
    theirs = their_outputs(model, tokenizer, SOURCES, **settings)
    assert len(set(map(len, theirs))) > 1 and max(map(len, theirs)) > 12
    if family == "t5gemma":
        assert {ids[-1] for ids in theirs} >= {*model.config.eos_token_id}
    if not kernels:
        monkeypatch.setattr("s2sjax.kernels.library.load", lambda: None)
    generator = s2sjax.load(copy(family, generation_config=settings), batch_size=4)
    assert_same_outputs(generator, theirs, tokenizer)


def test_t5gemma_fine_tunes_with_lora_and_a_new_token_and_exports(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("s2sjax.training.job.validate", lambda *_, **__: {"bleu": 9.0, "chrf": 9.0})
    monkeypatch.setattr("s2sjax.training.job.evaluate", lambda *_, **__: {})
    pairs = write_pairs(tmp_path / "pairs.tsv", PAIRS[:5] * 8)
    config = {
        "data": {"train": pairs, "valid": pairs, "drop_overlap": False},
        "model": {"pretrained": str(checkpoint("t5gemma")[0]), "lora": {"rank": 2}, "add_tokens": ["Zork"]},
        "train": {"steps": 20, "batch_tokens": 300, "learning_rate": 0.02, "warmup_steps": 0, "log_every": 5},
    }
    config["train"]["scan_layers"] = True
    train(config, run := tmp_path / "run")
    _, first, *_, last = records(run)
    assert last["loss"] < 0.8 * first["loss"]
    export_models([str(run)], tmp_path / "out")
    model, tokenizer = in_transformers(tmp_path / "out")
    assert tokenizer.encode("Zork")[1:] == [model.config.decoder.vocab_size - 1]
    tokenizer.padding_side = "right"
    np.testing.assert_allclose(*logits_of(run, model, tokenizer), atol=1e-4, rtol=0)


def test_a_umt5_exports_as_it_came_even_if_its_config_names_only_its_class(checkpoint, copy, tmp_path):
    export_models([str(copy("umt5", config={"model_type": None}))], tmp_path / "out")
    exported, original = in_transformers(tmp_path / "out")[0], checkpoint("umt5")[1]
    assert type(exported) is type(original) and not exported.config.scale_decoder_outputs
    torch.testing.assert_close(exported.state_dict(), original.state_dict(), atol=0, rtol=0)


def test_gemmas_sources_have_no_end_token_and_its_targets_no_start(checkpoint):
    folder, _, theirs = checkpoint("t5gemma")
    ours, text = Description(folder).tokenizer, "<start_of_turn>The  猫\nő<end_of_turn>"
    [source], [target] = ours.encode_sources([text]), ours.encode_targets([text])
    assert source.ids == theirs.encode(text) and source.ids[0] == theirs.bos_token_id == ours.specials.start
    assert target == [*source.ids[1:], theirs.eos_token_id]
    assert ours.decode(target) == theirs.decode(target, skip_special_tokens=True) == "The  猫\nő"
    long = " ".join(SOURCES)
    [cut] = s2sjax.load(folder).tokenize([long], truncate=True).ids.tolist()
    assert cut == theirs.encode(long, truncation=True, max_length=64)


def test_a_config_of_transformers_4_gives_the_same_shape(checkpoint, copy):
    folder = checkpoint("t5gemma")[0]
    config = json.loads((folder / "config.json").read_text())
    for half in ("encoder", "decoder"):
        config[half] |= {
            "rope_theta": config[half].pop("rope_parameters")["rope_theta"],
            "rope_scaling": None,
        }
    del config["encoder"]["layer_types"]
    older, newer = map(Description, (copy("t5gemma", config=config), folder))
    assert older.model_config(own_output=False) == newer.model_config(own_output=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rope_parameters": {"rope_type": "yarn"}}, "the encoder's rope_type 'yarn' is not supported"),
        ({"attention_bias": True}, "the encoder's attention_bias is not supported"),
        ({"vocab_size": 5}, "separate source and target vocabularies"),
    ],
)
def test_a_t5gemma_that_our_layers_would_get_wrong_is_refused(checkpoint, copy, change, message):
    encoder = checkpoint("t5gemma")[1].config.encoder.to_dict() | change
    with pytest.raises(UserError, match=message):
        Description(copy("t5gemma", config={"encoder": encoder}))


def test_ctranslate2_refuses_t5gemma_by_what_it_lacks(checkpoint, tmp_path):
    with pytest.raises(UserError, match=r"model\.logit_cap is 6\.0, and CTranslate2 needs null"):
        export_models([str(checkpoint("t5gemma")[0])], tmp_path, "ctranslate2")
