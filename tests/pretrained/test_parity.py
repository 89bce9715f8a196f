import shutil

import jax
import numpy as np
import pytest
import torch
import transformers

import s2sjax
from s2sjax.data.encoded import padded
from s2sjax.export.folder import export_models
from s2sjax.inference.loading import open_models
from s2sjax.inference.results import Input
from s2sjax.pretrained.description import Description
from tests.jobs import records, train, write_pairs
from tests.pretrained.checkpoints import FAMILIES, PAIRS, SOURCES, languages, their_logits, their_outputs


def assert_within_rounding(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)
    assert np.abs(ours - theirs).mean() < 2e-5


def assert_same_logits(folder, model, tokenizer, source_language=None, target_language=None):
    pairs, ours = PAIRS[:5], open_models([str(folder)]).in_languages(source_language, target_language)
    logits, batch = their_logits(model, tokenizer, pairs)
    sources = [source.ids for source in ours.tokenizer.encode_sources([pair.source for pair in pairs])]
    targets = ours.tokenizer.encode_targets([pair.target for pair in pairs])
    pad, _, start, _ = ours.tokenizer.specials
    source, target = (
        padded(sources, 5, batch.input_ids.shape[1], pad),
        padded(targets, 5, logits.shape[1], pad),
    )
    np.testing.assert_array_equal(source.ids, batch.input_ids)
    np.testing.assert_array_equal(target.ids[target.mask], batch.labels[target.mask])
    predicted = jax.jit(lambda m: m.teacher_force(m.encode(source), target.shifted(start)))(ours.model)
    assert_within_rounding(predicted.logits[target.mask], logits[target.mask])


def assert_same_outputs(generator, theirs, tokenizer, **options):
    # `records` would give the tokens too, but compiles two more programs to score them.
    results = generator._generator.run(generator._task(options | {"raw": True}), list(map(Input, SOURCES)))
    found = [output for result in results for output in result.outputs]
    assert [list(output.ids) for output in found] == theirs
    texts = tokenizer.batch_decode(theirs, skip_special_tokens=True)
    assert [output.text for output in found] == [text.strip() for text in texts]


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_transformers(checkpoint, family):
    assert_same_logits(*checkpoint(family), **languages(family))


SETTINGS = {
    "t5": {},
    "t5-1.1": {"num_beams": 3, "repetition_penalty": 1.3, "early_stopping": "never", "length_penalty": 0.6},
    "mt5": {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "min_new_tokens": 3},
    "byt5": {},
    "bart": {"num_beams": 4, "early_stopping": True, "length_penalty": 2.0, "forced_bos_token_id": 0}
    | {"min_length": 5, "no_repeat_ngram_size": 3},
    "marian": {"num_beams": 4, "renormalize_logits": True, "bad_words_ids": [[7], [9], [11]]}
    | {"no_repeat_ngram_size": 1},
    "mbart": {"num_beams": 3, "suppress_tokens": [20, 30], "repetition_penalty": 2.0},
    "mbart-50": {"no_repeat_ngram_size": 1},
    "m2m100": {"num_beams": 4},
    "nllb": {"no_repeat_ngram_size": 1},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_checkpoints_own_settings_give_transformers_output(checkpoint, copy, family):
    _, model, tokenizer = checkpoint(family)
    settings = SETTINGS[family] | {"max_length": 17}
    if "bad_words_ids" in settings:  # and a phrase that it would write, and the end, which cannot be banned
        first = max(their_outputs(model, tokenizer, SOURCES, **settings), key=len)
        settings["bad_words_ids"] = [*settings["bad_words_ids"], first[:2], [tokenizer.eos_token_id]]
    theirs = their_outputs(model, tokenizer, SOURCES, **settings)
    assert len(set(map(tuple, theirs))) > 1
    generator = s2sjax.load(copy(family, generation_config=settings), **languages(family))
    assert_same_outputs(generator, theirs, tokenizer)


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
    generator = s2sjax.load(folder, prefix="La reine ", beam_size=3, max_length=12, batch_size=12)
    assert_same_outputs(generator, theirs, tokenizer)


def test_a_fine_tuned_run_exports_to_transformers(copy, tmp_path, monkeypatch, caplog):
    """The first mBART, whose start token depends on the language."""
    monkeypatch.setattr("s2sjax.training.job.validate", lambda *_, **__: {"bleu": 9.0, "chrf": 9.0})
    monkeypatch.setattr("s2sjax.training.job.evaluate", lambda *_, **__: {})
    source = copy("mbart")
    config = {
        "data": dict.fromkeys(("train", "valid"), write_pairs(tmp_path / "pairs.tsv", PAIRS[:5] * 8)),
        "model": {"pretrained": str(source), "dropout": 0.0},
        "train": {"steps": 20, "batch_tokens": 300, "learning_rate": 0.02, "warmup_steps": 0, "log_every": 5},
        "decode": languages("mbart"),
    }
    config["data"]["drop_overlap"] = False
    train(config, tmp_path / "run")
    shutil.rmtree(source)
    start, first, *_, last = records(tmp_path / "run")
    assert last["loss"] < first["loss"]
    assert (start["step"], start["valid_bleu"]) == (0, 9) and "than step 0 had" in caplog.text
    export_models([str(tmp_path / "run")], tmp_path / "out")
    assert_same_logits(tmp_path / "run", *in_transformers(tmp_path / "out"), **languages("mbart"))


def in_transformers(folder):
    return (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(folder),
        transformers.AutoTokenizer.from_pretrained(folder),
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_is_the_same_model_and_knows_its_languages(checkpoint, tmp_path, family):
    folder, model, tokenizer = checkpoint(family)
    export_models([str(folder)], tmp_path, banned_phrases=[[5, 6]], **languages(family))
    exported = in_transformers(tmp_path)
    np.testing.assert_array_equal(
        *(their_logits(*each, PAIRS[:3])[0] for each in (exported, (model, tokenizer)))
    )
    expected = their_outputs(model, tokenizer, SOURCES[:3], max_new_tokens=4, bad_words_ids=[[5, 6]])
    assert exported[0].generation_config.bad_words_ids == [[5, 6]]
    assert their_outputs(*exported, SOURCES[:3], max_new_tokens=4) == expected
    assert exported[0].generation_config.max_new_tokens >= 64
    assert "max_length" not in Description(tmp_path).decode_options
