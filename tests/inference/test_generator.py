import itertools
import shutil

import numpy as np
import pytest

import s2sjax
from s2sjax import UserError
from s2sjax.demo.grammar import make_pairs
from s2sjax.inference.config import FAST_THRESHOLD, DecodeConfig

SOURCES, TARGETS = map(list, zip(*make_pairs(40, seed=1), strict=True))


@pytest.fixture(scope="module")
def model(trained):
    return s2sjax.load(trained)


def test_lines_stay_aligned_whatever_they_hold_and_however_they_are_batched(model):
    texts = [*SOURCES[:9], "", " \t", "שלום 你好 🙂", "a\u2028b", "the cat " * 30, *SOURCES[9:]]
    outputs = model.generate(texts)
    assert outputs == model.generate(texts, batch_size=1)
    assert [output == "" for output in outputs[8:12]] == [False, True, True, False]
    assert model.generate([]) == []


def test_input_streams(model):
    endless = itertools.cycle(SOURCES)
    assert [texts[0] for texts in itertools.islice(model.stream(endless), 40)] == model.generate(SOURCES)


def test_samples_follow_the_seed_and_not_the_batch_size(model):
    def samples(**options):
        return list(model.stream(SOURCES, temperature=1.3, top_p=0.95, n_best=3, **options))

    assert samples(seed=1) == samples(seed=1, batch_size=1) != samples(seed=2)
    assert any(len(set(texts)) == 3 for texts in samples(seed=1))


def test_records_agree_with_the_scoring_of_given_pairs(model):
    for record in model.records(SOURCES[:8], n_best=2, attention=True):
        first, second = record["hypotheses"]
        [scored] = model.score([record["source"]], [first["text"]])
        length = len(first["tokens"])
        assert first["score"] >= second["score"] and first["tokens"] == scored["tokens"]
        assert first["log_prob"] == pytest.approx(sum(first["token_log_probs"]), abs=1e-3)
        assert first["score"] == pytest.approx(scored["log_prob"] / length**0.75, abs=1e-3)
        assert scored["perplexity"] == pytest.approx(np.exp(-first["log_prob"] / length), rel=1e-3)
        assert np.shape(first["attention"]) == (length, len(record["source_tokens"]))


def test_an_output_cut_at_the_limit_is_reported(model, caplog):
    assert len(model.generate(SOURCES[:1], max_length=2, strategy="exhaustive", min_length=2)[0].split()) == 2
    assert "reached the length limit" in caplog.text


def test_a_line_that_no_output_can_satisfy_is_reported(model, caplog):
    assert model.generate(SOURCES[:1], no_repeat_ngram=1, min_length=500) == [""]
    assert "no output that meets the constraints: 1" in caplog.text


def test_a_target_prefix_and_banned_words_are_given_as_text(model):
    assert any(" pas " in output for output in model.generate(SOURCES))
    outputs = model.generate(SOURCES, target_prefix="La reine", banned_words=["pas"])
    assert all(output.startswith("La reine") and " pas " not in output for output in outputs)


def test_an_unknown_word_is_replaced_by_the_source_word_with_most_attention(model):
    options = {"forced_first_token": 1, "attention": True, "raw": True}
    [plain], [replaced] = (
        model.records(["Zork blorf quux"], replace_unknown=r, **options) for r in (False, True)
    )
    attended = plain["source_tokens"][np.argmax(plain["hypotheses"][0]["attention"][0][:3])]
    assert replaced["text"] == plain["text"].replace("<unk>", attended) != plain["text"]


def test_an_ensemble_needs_one_vocabulary(model, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("s2sjax.runs.folder.RunFolder.check_fingerprint", lambda *_: None)
    assert s2sjax.load(trained, trained).generate(SOURCES) == model.generate(SOURCES)
    other = shutil.copytree(trained, tmp_path / "other")
    (other / "vocabulary.json").write_text(
        (other / "vocabulary.json").read_text().replace('"chat"', '"minet"')
    )
    with pytest.raises(UserError, match="different vocabularies"):
        s2sjax.load(trained, other)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("one string", {}, "list of texts"),
        (["a", "cat " * 2048], {}, "line 2 has 2,049 tokens, and this model reads at most 2,048"),
        (["x" * 100_001], {}, "the limit is 100,000"),
        (["a"] * 5000 + ["cat " * 2048], {}, "line 5001 has 2,049 tokens"),
        (["a"], {"strategy": "greedy", "beam_size": 8}, "beam_size applies to beam search"),
        (["a"], {"top_p": 0.9, "beam_size": 8}, "beam_size applies to beam search"),
        (["a"], {"beam_size": 1025}, "less than or equal to 1024"),
        (["a"], {"max_length": 5000}, "less than or equal to 4096"),
        (["a"], {"beams": 2}, "did you mean 'beam_size'"),
        (["a"], {"strategy": "exhaustive"}, "needs a small max_length"),
        (["a"], {"strategy": "greedy", "mbr": True}, "greedy search finds one"),
        (["a"], {"beam_size": 1, "mbr": True}, "beam_size must be 2 or more"),
        (["a"], {"strategy": "beam", "budget": 5}, "budget applies to exact search"),
        (["a"], {"beam_groups": 3}, "4 cannot be divided into 3"),
        (["a"], {"strategy": "exact", "early_stop": False}, "early_stop applies to beam search"),
        (["a"], {"strategy": "exact", "beam_rule": "textbook"}, "beam_rule applies to beam search"),
        (["a"], {"strategy": "stochastic-beam", "beam_size": 8, "samples": 2}, "give one of them"),
        (["a"], {"mbr": False, "utility": "bleu"}, "but mbr is off"),
        (["a"], {"diversity_penalty": 1}, "needs beam_groups"),
        (["a"], {"process": lambda log_probs: log_probs}, "process should be a function of"),
        (["a"], {"allowed": ["Le chat", "", "Le Zork"]}, "allowed output 3, 'Le Zork', cannot be spelt"),
        (["a"], {"allowed": ["Le chat"], "max_length": 2}, "'Le chat' has 3 tokens"),
        (["a"], {"allowed": [" "]}, "allowed outputs is empty"),
        (["a"], {"allowed": [3]}, "outputs are text"),
        (["a"], {"allowed": "missing.txt"}, "missing.txt"),
        (["a"], {"min_length": 9, "max_length": 3}, "above max_length"),
        (["a"], {"target_prefix": "Zork"}, "cannot be spelt"),
        (["a"], {"banned_words": ["le Zork"]}, "'le Zork' cannot be spelt"),
        (["a"], {"banned_phrases": [[5, 9999]]}, "no token 9999"),
        (["a"], {"glossary": {"cat": " "}}, "a blank term"),
        (["a"], {"glossary": {"cat": None}}, "terms are text"),
        (["a"], {"glossary": ["cat"]}, "give a file, or a mapping"),
        (["a"], {"glossary": "missing.tsv"}, "missing.tsv"),
        (["a"], {"glossary": {"cat": "chat"}, "top_p": 0.9}, "glossary applies to beam search"),
        (
            ["a", "cat"],
            {"glossary": {"cat": "le chat"}, "banned_words": ["chat"]},
            "line 2: .* 'le chat' holds",
        ),
        (["cat cat"], {"glossary": {"cat": "le chat"}, "max_length": 3}, "line 1: .* take 4 tokens"),
        (["a", "b"], {"target_prefixes": ["Le", "Zork"]}, "line 2: the target prefix 'Zork' cannot be spelt"),
        (["a", "b"], {"target_prefixes": ["Le"]}, "target prefixes end after 1"),
        (["a"], {"target_prefixes": "Le"}, "a list of target_prefixes"),
        ([""], {"target_prefixes": ["Le"]}, "line 1 is blank"),
        (["a"], {"forced_first_token": 9999}, "no token 9999"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_search(model, monkeypatch, texts, options, message):
    monkeypatch.delattr("s2sjax.inference.scheduler.Scheduler.submit")
    with pytest.raises(UserError, match=message):
        model.generate(texts, **options)


def test_later_options_set_aside_earlier_ones_that_no_longer_apply():
    assert DecodeConfig.layered({"top_p": 0.5}, {"beam_size": 2}).strategy == "beam"
    assert DecodeConfig.layered({"coverage_penalty": 0.2}, {"top_k": 2}).strategy == "sample"
    assert DecodeConfig.layered({"top_p": 0.5}, {"seed": 2}).top_p == 0.5
    assert DecodeConfig.layered({"strategy": "greedy"}, {"beam_rule": "textbook"}).strategy == "beam"
    assert DecodeConfig.layered({"min_length": 55}, {"max_length": 20}).min_length == 0
    assert DecodeConfig.layered({"min_length": 5, "max_length": 20}, {"min_length": 30}).max_length is None
    assert DecodeConfig.layered({"alpha": 1}, {"strategy": "exact"}).length_penalty == "none"
    assert DecodeConfig.layered({"strategy": "exact"}, {"alpha": 1}).length_penalty == "power"
    assert DecodeConfig.layered({"strategy": "stochastic-beam", "beam_size": 5}, {"top_k": 3}).beams == 5
    assert DecodeConfig.layered({"beam_size": 8}, {"mbr": True}).samples == 16
    assert not DecodeConfig.layered({"mbr": True}, {"beam_size": 8}).mbr
    assert DecodeConfig.layered({"mbr": True, "beam_size": 8}, {"beam_size": 6}, {"mbr": "bleu"}).beams == 6


def test_fast_chooses_a_precision_and_a_threshold_unless_a_later_option_does():
    def chosen(*layers):
        config = DecodeConfig.layered(*layers)
        return config.precision, config.beam_threshold

    assert chosen({}) == chosen({"fast": True}, {"fast": False}) == ("float32", None)
    assert chosen({"precision": "bfloat16"}, {"fast": True}) == ("auto", FAST_THRESHOLD)
    assert chosen({"fast": True}, {"precision": "float32", "beam_threshold": 3}) == ("float32", 3)
    assert (
        chosen({"fast": True, "strategy": "greedy"}) == chosen({"fast": True, "n_best": 2}) == ("auto", None)
    )


def test_a_records_log_probability_counts_the_forced_tokens(model):
    [record] = model.records(SOURCES[:1], target_prefix="La reine", beam_rule="transformers")
    [scored] = model.score(SOURCES[:1], [record["text"]])
    assert record["hypotheses"][0]["log_prob"] == pytest.approx(scored["log_prob"], abs=1e-3)
