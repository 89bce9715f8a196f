import json
import shutil

import jax
import numpy as np
import pytest
import torch
import transformers

import s2sjax
from s2sjax import UserError
from s2sjax.data.encoded import padded
from s2sjax.inference.export import export_run
from s2sjax.inference.loading import open_models
from s2sjax.pretrained.description import Description
from s2sjax.runs.folder import RunFolder
from tests.jobs import records, train, write_pairs
from tests.pretrained.checkpoints import FAMILIES, PAIRS, SOURCES, their_logits, their_outputs


def assert_same_logits(folder, model, tokenizer):
    pairs, ours = PAIRS[:5], open_models([str(folder)])
    logits, batch = their_logits(model, tokenizer, pairs)
    sources = [source.ids for source in ours.tokenizer.encode_sources([pair.source for pair in pairs])]
    targets = ours.tokenizer.encode_targets([pair.target for pair in pairs])
    pad, _, start, _ = ours.tokenizer.specials
    source, target = (
        padded(sources, 5, batch.input_ids.shape[1], pad),
        padded(targets, 5, logits.shape[1], pad),
    )
    np.testing.assert_array_equal(source.ids, batch.input_ids)
    np.testing.assert_array_equal(target.ids, batch.labels)
    predicted = jax.jit(lambda m: m.teacher_force(m.encode(source), target.shifted(start)))(ours.model)
    np.testing.assert_allclose(predicted.logits[target.mask], logits[target.mask], atol=1e-4, rtol=0)


def assert_same_outputs(generator, theirs, tokenizer, **options):
    found = [output for record in generator.records(SOURCES, **options) for output in record["hypotheses"]]
    tokens = [[token or "" for token in tokenizer.convert_ids_to_tokens(ids)] for ids in theirs]
    assert [output["tokens"] for output in found] == tokens
    texts = tokenizer.batch_decode(theirs, skip_special_tokens=True)
    assert [output["text"] for output in found] == [text.strip() for text in texts]


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_transformers(checkpoint, family):
    assert_same_logits(*checkpoint(family))


SETTINGS = [
    ("t5", {}),
    ("t5", {"num_beams": 4}),
    ("t5-1.1", {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "min_new_tokens": 3}),
    ("t5-1.1", {"num_beams": 3, "repetition_penalty": 1.3, "early_stopping": "never", "length_penalty": 0.6}),
    (
        "bart",
        {
            "num_beams": 4,
            "early_stopping": True,
            "length_penalty": 2.0,
            "forced_bos_token_id": 0,
            "min_length": 5,
            "no_repeat_ngram_size": 3,
        },
    ),
    ("bart", {"num_beams": 3, "suppress_tokens": [20, 30], "repetition_penalty": 2.0}),
    (
        "marian",
        {
            "num_beams": 4,
            "renormalize_logits": True,
            "bad_words_ids": [[7], [9], [11]],
            "no_repeat_ngram_size": 1,
        },
    ),
]


@pytest.mark.parametrize(("family", "settings"), SETTINGS, ids=str)
def test_a_checkpoints_own_settings_give_transformers_output(checkpoint, tmp_path, family, settings):
    folder, model, tokenizer = checkpoint(family)
    settings = settings | {"max_length": 18}
    path = shutil.copytree(folder, tmp_path / "model") / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    theirs = their_outputs(model, tokenizer, SOURCES, **settings)
    assert len(set(map(tuple, theirs))) > 1
    assert_same_outputs(s2sjax.load(path.parent), theirs, tokenizer)


def test_n_best_lists_after_a_forced_prefix_match_transformers(checkpoint):
    folder, model, tokenizer = checkpoint("t5-1.1")
    opening = torch.tensor([[0, *tokenizer("Le chat", add_special_tokens=False).input_ids]] * len(SOURCES))
    settings = {"num_beams": 3, "num_return_sequences": 3, "max_length": 17, "decoder_input_ids": opening}
    options = {"beam_size": 3, "n_best": 3, "max_length": 16, "target_prefix": "Le chat"}
    assert_same_outputs(
        s2sjax.load(folder), their_outputs(model, tokenizer, SOURCES, **settings), tokenizer, **options
    )


def test_a_prefix_goes_before_every_source_and_the_plain_path_matches_too(checkpoint, monkeypatch):
    folder, model, tokenizer = checkpoint("t5")
    theirs = their_outputs(model, tokenizer, ["La reine " + s for s in SOURCES], num_beams=3, max_length=13)
    monkeypatch.setattr("s2sjax.inference.shapes._LARGE_MODEL", 0)
    monkeypatch.setattr("s2sjax.kernels.library.load", lambda: None)
    generator = s2sjax.load(folder, prefix="La reine ", beam_size=3, max_length=12, batch_size=4)
    assert_same_outputs(generator, theirs, tokenizer)


def test_a_dropout_that_is_given_replaces_all_of_a_models_rates(checkpoint):
    config = Description(checkpoint("t5")[0]).model_config(own_output=False, dropout=0.0)
    assert config.dropout == config.encoder.attention_dropout == config.decoder.activation_dropout == 0


def test_marians_language_code_is_one_token(checkpoint):
    folder, _, tokenizer = checkpoint("marian")
    text = ">>fr<< The cat is 猫 ."
    assert open_models([str(folder)]).tokenizer.encode_sources([text])[0].ids == tokenizer(text).input_ids


def test_shards_of_bfloat16_weights_load(checkpoint, tmp_path):
    folder, _, tokenizer = checkpoint("bart")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path, max_shard_size="8KB")
    tokenizer.save_pretrained(tmp_path)
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_same_logits(tmp_path, model.float(), tokenizer)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_fine_tuned_run_exports_to_transformers(checkpoint, tmp_path, family, monkeypatch, caplog):
    monkeypatch.setattr("s2sjax.training.job.validate", lambda *_: {"bleu": 9.0, "chrf": 9.0})
    monkeypatch.setattr("s2sjax.training.job.evaluate", lambda *_: {})
    folder, _, tokenizer = checkpoint(family)
    source = shutil.copytree(folder, tmp_path / "source")
    config = {
        "data": dict.fromkeys(("train", "valid"), write_pairs(tmp_path / "pairs.tsv", PAIRS)),
        "model": {"pretrained": str(source), "dropout": 0.0},
        "train": {"steps": 20, "batch_tokens": 300, "learning_rate": 0.02, "warmup_steps": 0, "log_every": 5},
    }
    train(config, tmp_path / "run")
    shutil.rmtree(source)
    start, first, *_, last = records(tmp_path / "run")
    assert last["loss"] < first["loss"]
    assert (start["step"], start["valid_bleu"]) == (0, 9) and "than step 0 had" in caplog.text
    export_run(RunFolder(tmp_path / "run"), tmp_path / "out")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "out")
    assert_same_logits(tmp_path / "run", model, type(tokenizer).from_pretrained(tmp_path / "out"))


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])


def changed(**keys):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        (
            "config.json",
            changed(model_type="gpt2"),
            "architecture 'gpt2'; the supported ones are t5, mt5, bart",
        ),
        ("config.json", changed(encoder_layers=3), "lack model.encoder.layers.2"),
        ("config.json", changed(encoder_ffn_dim=25), "has a shape that config.json does not describe"),
        ("config.json", cut, "not valid JSON"),
        ("model.safetensors", cut, "model.safetensors is cut off"),
        (
            "model.safetensors",
            lambda path: path.rename(path.with_name("pytorch_model.bin")),
            "is damaged or holds more than weights",
        ),
        ("tokenizer.json", cut, "tokenizer .* is damaged"),
    ],
)
def test_a_checkpoint_that_cannot_be_used_is_refused_with_the_cause(
    checkpoint, tmp_path, name, damage, message
):
    damage(shutil.copytree(checkpoint("bart")[0], tmp_path / "model") / name)
    with pytest.raises(UserError, match=message):
        s2sjax.load(tmp_path / "model")


@pytest.mark.parametrize("family", ["bart", "marian"])
def test_a_source_past_the_models_positions_is_cut_only_on_request(checkpoint, caplog, family):
    model = s2sjax.load(checkpoint(family)[0], max_length=4)
    with pytest.raises(UserError, match="reads at most 64"):
        model.generate(["cat " * 70])
    [record] = model.records(["cat " * 70], truncate=True, attention=True)
    assert len(record["source_tokens"]) == 64 and record["source_tokens"][-1] == "</s>"
    assert "Lines cut to 64 tokens: 1" in caplog.text


def test_a_mistyped_folder_is_not_looked_for_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.delattr("s2sjax.pretrained.hub._download")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    for name in ("rnu", "runs/typo", "./a/b", "a/b/c"):
        with pytest.raises(UserError, match="no such folder"):
            s2sjax.load(name)
