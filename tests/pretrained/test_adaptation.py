"""What a fine-tune changes in the model that it starts from, and what its export then says."""

import logging
import shutil

import numpy as np
import pytest
import torch
import transformers

import s2sjax
from s2sjax.data.pairs import Pairs
from s2sjax.export.folder import export_models
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.loading import open_models
from s2sjax.interface import Tokens
from s2sjax.models.weights import named_weights, with_weights
from s2sjax.runs.checkpoints import Checkpoint, Checkpoints
from s2sjax.runs.folder import RunFolder
from s2sjax.runs.saver import Saver
from s2sjax.training.inferred import settled
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import first_model, to_train
from tests.pretrained.checkpoints import PAIRS


def begin(model, pairs, decode=None, name="run", corpus=None, **keys):
    """A run beside the model. Its checkpoint has the first weights, with LoRA's drawn at random."""
    sections = {"model": {"pretrained": str(model), **keys}, "decode": decode or {}}
    config = RunConfig.parse({"data": {"train": {"path": "pairs.tsv", **(corpus or {})}}, **sections})
    folder = RunFolder(model.parent / name)
    if not folder.holds_run():
        config = settled(config, Pairs.of(pairs))
    bundle, files = first_model(config, pairs, folder)
    if not folder.holds_run():
        folder.write_config(config.stored())
        for file in files.items():
            folder.write(*file)
        saver = Saver(Checkpoints(folder.path), keep=1)
        model, random = to_train(config, bundle.model), np.random.default_rng(0)
        weights = {
            key: random.normal(0, 0.2, weight.shape).astype("f") if "lora" in key else np.asarray(weight)
            for key, weight in named_weights(model).items()
        }
        bundle = bundle._replace(model=with_weights(model, weights))
        saver.start(1, Checkpoint({"weights": weights}, {"step": 1, "best_step": None}))
        saver.wait()
    return bundle, files


def exported(tmp_path):
    export_models([str(tmp_path / "run")], tmp_path / "out")
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "out")


@pytest.mark.parametrize("family", ["t5-1.1", "marian"])
def test_added_characters_are_written_by_the_run_and_known_to_its_export(checkpoint, copy, tmp_path, family):
    text = "Le chat ő{<>}[]~ űø Le"
    bundle, _ = begin(copy(family), [*PAIRS[:9], ("cat", text)])
    [ids] = bundle.tokenizer.encode_targets([text])
    assert bundle.tokenizer.decode(ids) == text
    theirs, old = exported(tmp_path).lm_head.weight.detach(), checkpoint(family)[1].lm_head.weight.detach()
    known = len(checkpoint(family)[2])
    assert torch.equal(theirs[:known], old[:known]) and len(theirs.unique(dim=0)) == len(theirs) > max(ids)
    tokenizer = type(checkpoint(family)[2]).from_pretrained(tmp_path / "out")
    assert tokenizer(text_target=text).input_ids == ids


def test_a_fine_tune_of_a_greedy_model_gets_the_beam_that_its_options_need(copy, tmp_path):
    model = copy("t5", generation_config={"num_beams": 1})
    assert open_models([str(model)]).decoding.strategy == "greedy"
    begin(model, PAIRS[:9], name="plain")
    for earlier, name in ((model, "run"), (tmp_path / "plain", "continued")):
        begin(earlier, PAIRS[:9], decode={"alpha": 2}, name=name)
        options = open_models([str(tmp_path / name)]).decoding
        assert (options.strategy, options.alpha) == ("beam", 2) and options.beam_size > 1
    with pytest.raises(s2sjax.UserError, match="decode: alpha applies to beam search"):
        begin(model, PAIRS[:9], decode={"alpha": 2, "strategy": "greedy"}, name="refused")


def test_a_fine_tune_keeps_the_line_breaks_and_signs_that_its_tokenizer_would_rewrite(copy, tmp_path):
    texts = ["Le chat {\n    10⁶ ½\n\tLe\n}", "Le chat… ２"]
    for model, name, text in ((copy("t5"), "first", texts[0]), (tmp_path / "first", "run", texts[1])):
        ours = begin(model, [*PAIRS[:9], ("cat", text)], name=name)[0].tokenizer
    encoded = ours.encode_targets(texts)
    assert list(map(ours.decode, encoded)) == texts
    export_models([str(tmp_path / "run")], tmp_path / "out")
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert theirs.batch_decode(encoded, skip_special_tokens=True) == texts


def test_an_export_has_lora_merged_and_the_new_tokens_even_through_a_second_run(checkpoint, copy, tmp_path):
    text = "Le chat Zyxwv Le"
    bundle, _ = begin(
        copy("t5"), PAIRS[:9], {"prefix": "La "}, "first", lora={"rank": 2}, add_tokens=["Zyxwv"]
    )
    begin(tmp_path / "first", PAIRS[:9])
    theirs, tokenizer = exported(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    [ids] = bundle.tokenizer.encode_targets([text])
    assert ids == tokenizer(text).input_ids and ids.count(len(checkpoint("t5")[2])) == 1
    assert (bundle.tokenizer.decode(ids), theirs.config.prefix) == (text, "La ")

    source, fed = np.array([ids]), np.array([[bundle.tokenizer.specials.start, *ids[:-1]]])
    memory = bundle.model.encode(Tokens(source, np.ones_like(source)))
    ours = bundle.model.teacher_force(memory, Tokens(fed, np.ones_like(fed))).logits
    expected = theirs(torch.tensor(source), decoder_input_ids=torch.tensor(fed)).logits
    np.testing.assert_allclose(ours, expected.detach(), atol=1e-4)
    old = checkpoint("t5")[1].decoder.block[0].layer[0].SelfAttention.v.weight
    assert not torch.allclose(theirs.decoder.block[0].layer[0].SelfAttention.v.weight, old, atol=0.01)


def test_a_fine_tune_remembers_a_tag_that_is_no_language(copy, tmp_path):
    begin(copy("t5"), PAIRS[:9], corpus={"tag": "[formal]"}, name="first")
    begin(tmp_path / "first", PAIRS[:9], corpus={"tag": "<2fr>"})
    assert open_models([str(tmp_path / "run")]).tokenizer.tags == ("<2fr>", "[formal]")


def test_the_target_language_is_not_put_before_sources_that_hold_a_tag(copy):
    model, decode = copy("marian"), {"target_language": "fr"}
    for name, own, added in (("plain", "", ">>fr<< "), ("tagged", ">>fr<< ", "")):
        bundle, _ = begin(model, [(own + source, target) for source, target in PAIRS[:9]], decode, name)
        assert DecodeConfig.layered(*bundle.defaults).prefix == added


def test_a_model_with_language_codes_is_fine_tuned_on_one_pair_of_them(copy):
    model, decode = copy("mbart-50"), {"source_language": "en", "target_language": "fr"}
    for corpus, fault in (({"tag": "<2fr>"}, "the tag <2fr>"), ({"direction": "both"}, "direction: both")):
        with pytest.raises(s2sjax.UserError, match=f"one pair of languages.*remove {fault}"):
            begin(model, PAIRS[:9], decode, corpus=corpus)


def test_an_ignored_setting_or_language_is_named_once(copy, tmp_path, caplog):
    begin(model := copy("t5", generation_config={"typical_p": 0.5}), PAIRS[:9], add_tokens=["Zyxwv"])
    assert caplog.text.count("are ignored: typical_p") == 1
    caplog.clear()
    export_models([str(model)], tmp_path / "out", target_language="de")
    assert caplog.text.count("are ignored: typical_p") == caplog.text.count("no tag for 'de'") == 1


def test_special_tokens_that_the_targets_use_stay_in_outputs(checkpoint, copy):
    folder, tokenizer = copy("t5"), transformers.AutoTokenizer.from_pretrained(checkpoint("t5")[0])
    tokenizer.add_tokens(
        [transformers.AddedToken(f"<x{i}>", lstrip=True) for i in range(3)], special_tokens=True
    )
    tokenizer.save_pretrained(folder)
    ours = begin(folder, [("a <x2>", "<x0> chat <x1>")])[0].tokenizer
    assert ours.decode(ours.encode_targets(["<x0> chat <x1> Le <x2>"])[0]) == "<x0> chat <x1> Le"


def test_inherited_limits_that_rule_out_the_targets_give_way(copy, tmp_path, caplog):
    limits = {"min_length": 56, "max_length": 6, "no_repeat_ngram_size": 1, "repetition_penalty": 1.2}
    bundle, _ = begin(copy("bart", generation_config=limits), PAIRS[:20], {"no_repeat_ngram": 2})
    options = DecodeConfig.layered(*bundle.defaults)
    longest = max(map(len, bundle.tokenizer.encode_targets([pair.target for pair in PAIRS[:20]])))
    assert (options.min_length, options.no_repeat_ngram, options.repetition_penalty) == (0, 2, 1.2)
    assert options.max_length >= min(longest, 64) and "min_length rules out 20 of 20" in caplog.text
    theirs = exported(tmp_path).generation_config
    assert (theirs.min_length, theirs.max_new_tokens, theirs.no_repeat_ngram_size) == (
        None,
        options.max_length,
        2,
    )


def test_a_run_keeps_the_model_that_it_began_with(copy):
    first, _ = begin(model := copy("t5"), PAIRS[:9])
    shutil.rmtree(model)
    again, files = begin(model, PAIRS[:9])
    assert again.tokenizer.files == first.tokenizer.files and not files


def test_an_export_names_its_type_and_keeps_its_prefix(copy, tmp_path, caplog):
    caplog.set_level(logging.INFO, "s2sjax")
    tasks = {"summarization": {"prefix": "summarize: "}}
    model = copy("t5", config={"dtype": "bfloat16", "task_specific_params": tasks})
    begin(model, PAIRS[:9], {"prefix": "La reine ", "beam_size": 3, "coverage_penalty": 0.1})
    theirs = exported(tmp_path)
    assert (theirs.dtype, theirs.config.prefix, theirs.generation_config.num_beams) == (
        torch.float32,
        "La reine ",
        3,
    )
    assert (
        "model.config.prefix + text" in caplog.text and "not in the export: coverage_penalty" in caplog.text
    )
    assert (
        DecodeConfig.layered(*s2sjax.load(tmp_path / "out")._generator.bundle.defaults).prefix == "La reine "
    )
    assert "names the task" not in caplog.text
    shutil.rmtree(tmp_path / "run")
    begin(model, PAIRS[:9])
    assert "names the task ('summarize: ')" in caplog.text


def test_what_decoding_drops_is_reported_once_and_can_be_kept(copy, caplog):
    model = s2sjax.load(
        copy("bart", generation_config={"min_length": 56}), max_length=3, forced_first_token=3
    )
    [record, _] = model.records(["cat {x}", "cat\t{"])
    [output] = record["hypotheses"]
    assert (
        output["tokens"][::2] == ["<unk>", "</s>"]
        and "<unk>" not in output["text"]
        and not output["complete"]
    )
    for note in (
        "min_length of 55 is dropped, since max_length is 3",
        "Sources with something that the vocabulary lacks: 2, such as 'cat {x}'",
        "most often '{'",
        "Sources whose tabs",
        "Outputs whose special tokens were left out: 2",
        "reached the length limit before their end: 2, from line 1",
    ):
        assert caplog.text.count(note) == 1, note
    caplog.clear()
    assert model.generate(["cat", "cat"], keep_special_tokens=True)[0].startswith("<unk>")
    assert "special tokens" not in caplog.text and "min_length" not in caplog.text
