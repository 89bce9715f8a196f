"""Runs that begin with another run's model, with LoRA or new tokens."""

import json
import shutil

import jax
import numpy as np
import pytest

import s2sjax
from s2sjax import UserError
from s2sjax.data.batches import Batch
from s2sjax.data.corpus import Pair
from s2sjax.data.pairs import Pairs
from s2sjax.data.splits import read_splits
from s2sjax.demo.grammar import make_pairs
from s2sjax.inference.config import DecodeConfig
from s2sjax.interface import Tokens
from s2sjax.models.build import build_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.lora import merged, with_lora
from s2sjax.models.weights import named_weights, with_weights
from s2sjax.runs.checkpoints import read_weights
from s2sjax.runs.folder import RunFolder
from s2sjax.training.inferred import settled
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import first_model
from s2sjax.training.validation import HeldOut, validate
from tests.jobs import STACK, last_checkpoint, records, small_config, train, write_pairs

PAIRS = make_pairs(200, seed=9)
TOKENS = Tokens(np.array([[4, 5, 6, 3], [7, 8, 3, 0]]), np.array([[1, 1, 1, 1], [1, 1, 1, 0]]))


def adapting(folder, earlier, pairs=PAIRS, **keys):
    data = {"train": write_pairs(folder / "new.tsv", pairs), "hold_out": {"valid": 20}}
    schedule = {"steps": 30, "batch_tokens": 400, "learning_rate": 0.02, "schedule": "constant"}
    return {
        "data": data,
        "model": {"pretrained": str(earlier), **keys},
        "train": schedule | {"warmup_steps": 2},
    }


def begin(config, tmp_path, pairs=PAIRS):
    return first_model(
        settled(RunConfig.parse(config), Pairs.of(pairs)), pairs, RunFolder(tmp_path / "run")
    ).bundle


@pytest.fixture(scope="module")
def adapted(trained, tmp_path_factory):
    """With LoRA, and a new word that ends each target. The run that it began with is then removed."""
    folder = tmp_path_factory.mktemp("adapted")
    earlier = shutil.copytree(trained, folder / "earlier")
    config = earlier / "config.yaml"
    config.write_text(config.read_text().replace("decode:\n", "decode:\n  beam_size: 2\n"))
    pairs = [(source, f"{target} voilà") for source, target in PAIRS]
    config = adapting(folder, earlier, pairs, lora={"rank": 2}, add_tokens=["voilà"])
    train(config, folder / "run")
    shutil.rmtree(earlier)
    return config, folder / "run"


def test_a_run_begins_with_the_weights_and_the_tokenizer_of_the_run_that_it_names(trained, tmp_path):
    bundle, earlier = begin(adapting(tmp_path, trained, dropout=0.3), tmp_path), RunFolder(trained)
    jax.tree.map(np.testing.assert_array_equal, named_weights(bundle.model), read_weights(earlier))
    assert bundle.tokenizer.files == earlier.read_tokenizer().files
    assert bundle.model.encoder.dropout == 0.3


def test_an_adapted_run_writes_its_new_token_without_the_run_that_it_began_with(adapted):
    _, run = adapted
    outputs = s2sjax.load(run).generate([source for source, _ in PAIRS[:20]])
    assert sum(output.endswith("voilà") for output in outputs) >= 15
    first, *_, last = (record["valid_loss"] for record in records(run) if "valid_loss" in record)
    assert last < first / 2


def test_lora_leaves_the_layers_as_they_were_and_keeps_no_moments_for_them(adapted, trained):
    parts, before = last_checkpoint(adapted[1]).parts, read_weights(RunFolder(trained))
    for name in before.keys() - {"embedding.table"}:
        np.testing.assert_array_equal(parts["weights"][name], before[name])
        assert not any(moment.endswith(f".{name}") for moment in parts["optimizer"])
    layer = "decoder.layers.0.feedforward.up"
    change = read_weights(RunFolder(adapted[1]))[f"{layer}.weight"] - before[f"{layer}.weight"]
    assert np.linalg.matrix_rank(change, tol=1e-4) == 2


def test_an_adapted_run_resumes_to_the_same_bits(adapted, tmp_path, trained):
    config, run = adapted
    shutil.copytree(trained, config["model"]["pretrained"])
    train(config | {"train": config["train"] | {"steps": 10}}, tmp_path / "run")
    shutil.rmtree(config["model"]["pretrained"])
    train(config, tmp_path / "run")
    jax.tree.map(
        np.testing.assert_array_equal, *(last_checkpoint(each).parts for each in (run, tmp_path / "run"))
    )


def test_a_third_run_inherits_the_merged_weights_and_the_options_of_the_first(adapted, tmp_path):
    bundle = begin(adapting(tmp_path, adapted[1]), tmp_path)
    jax.tree.map(
        np.testing.assert_array_equal, named_weights(bundle.model), read_weights(RunFolder(adapted[1]))
    )
    assert DecodeConfig.layered(*bundle.defaults).beam_size == 2


def test_new_tokens_leave_the_old_ones_alone(trained, tmp_path):
    old, config = RunFolder(trained), adapting(tmp_path, trained, add_tokens=["ACME", "chat"])
    config["data"]["train"] |= {"tag": "<law>"}
    bundle, known = begin(config, tmp_path), old.read_tokenizer()
    assert bundle.tokenizer.pieces(range(known.vocab_size, bundle.tokenizer.vocab_size)) == ["ACME", "<law>"]
    assert bundle.tokenizer.tags == ("<law>",)
    assert bundle.tokenizer.encode_targets(["le chat"]) == known.encode_targets(["le chat"])
    table = named_weights(bundle.model)["embedding.table"]
    np.testing.assert_array_equal(table[:-2], read_weights(old)["embedding.table"])


def test_added_characters_serve_a_vocabulary_of_words_and_are_not_those_of_a_tag(trained, tmp_path):
    pairs = [*PAIRS, ("¡cat!", "«chat» ! (!)")]
    config = adapting(tmp_path, trained, pairs, add_characters=True)
    config["data"] = {"train": config["data"]["train"] | {"tag": "<2fr>"}}
    tokenizer = begin(config, tmp_path, read_splits(RunConfig.parse(config).data).train).tokenizer
    for text in pairs[-1]:
        assert tokenizer.decode(tokenizer.encode_targets([text])[0]) == text
    assert tokenizer.lacking("2fr <", target=True) == ["2fr", "<"]


def test_a_continued_run_can_spell_new_characters_and_line_breaks_unless_told_not_to(trained, tmp_path):
    pairs = [*PAIRS, ("cat", "erdő {\n\tchat  <\n  }")]
    for keys, spells in (({}, True), ({"add_characters": False}, False)):
        tokenizer = begin(adapting(tmp_path, trained, **keys), tmp_path, pairs).tokenizer
        assert (tokenizer.decode(tokenizer.encode_targets([pairs[-1][1]])[0]) == pairs[-1][1]) == spells
    assert (
        settled(RunConfig.parse(adapting(tmp_path, trained)), Pairs(PAIRS[:5])).model.add_characters is False
    )


def test_inherited_limits_give_way_to_the_new_pairs_and_the_runs_own_stay(trained, tmp_path):
    earlier = RunFolder(shutil.copytree(trained, tmp_path / "earlier"))
    [token] = earlier.read_tokenizer().encode_phrase("chat")
    limits = {
        "max_length": 4,
        "min_length": 3,
        "no_repeat_ngram": 1,
        "target_prefix": "Le",
        "banned_words": ["le chat", "vache"],
        "banned_tokens": [token, token + 1000],
        "glossary": {"cat": "Katze", "dog": "chien", "cow": "Kuh"},
        "split_sentences": True,
    }
    earlier.write_config(earlier.read_config() | {"decode": limits})
    pairs = [("cat", "chat"), ("The cat and the dog", "le chat et le chien " * 4)] * 10
    config = adapting(tmp_path, earlier.path) | {"decode": {"translation": False}}
    bundle, files = first_model(RunConfig.parse(config), pairs, RunFolder(tmp_path / "run"))
    fitted = json.loads(files["pretrained/origin.json"])["decode"][-1]
    assert (
        fitted
        == bundle.defaults[-3]
        == {
            "max_length": 26,
            "min_length": 0,
            "no_repeat_ngram": 0,
            "target_prefix": "",
            "banned_words": ["vache"],
            "banned_tokens": [token + 1000],
            "glossary": {"dog": "chien", "cow": "Kuh"},
            "split_sentences": None,
        }
    )
    own = begin(config | {"decode": {"max_length": 6}}, tmp_path, pairs)
    assert DecodeConfig.layered(*own.defaults).max_length == 6


def test_a_run_that_continues_a_translator_on_another_task_says_that_it_does_not_translate(trained, tmp_path):
    def translation(pairs):
        return settled(RunConfig.parse(adapting(tmp_path, trained)), Pairs(pairs)).decode["translation"]

    assert translation([(f"{a}. {a}.", f"{b}. {b}.") for a, b in PAIRS]) is True
    assert translation([(a, " ".join(a.split()[:3])) for a, _ in PAIRS]) is False


def test_tags_that_training_and_decoding_would_use_differently_are_named(trained, tmp_path, caplog):
    def start(*tags, valid=None, **decode):
        config = adapting(tmp_path, trained) | {"decode": decode}
        corpus = config["data"]["train"]
        config["data"] = {"train": [corpus | {"tag": tag} for tag in tags], "valid": corpus | {"tag": valid}}
        config["data"]["drop_overlap"] = False
        begin(config, tmp_path, read_splits(RunConfig.parse(config).data).train)

    with pytest.raises(UserError, match=r"data\.valid: .* the tag <2fra>, which .* lack"):
        start("<2fr>", valid="<2fra>")
    with pytest.raises(UserError, match=r"has no tag, but decode\.target_language would put <2fr> before"):
        start("<2fr>", None, target_language="fr")
    start("<2fr>", None, target_language="de")
    start("<2fr>", "<2de>", target_language="fr")
    assert "has no tag" not in caplog.text
    start("<2fr>", "<2de>", None)
    assert "has no tag, so it trains none of this model's languages (de, fr)" in caplog.text


def test_validation_scores_the_models_own_output_for_a_whole_line(trained, tmp_path):
    config = RunConfig.parse(adapting(tmp_path, trained) | {"decode": {"translation": True}})
    bundle, sources = begin(config, tmp_path), ["The cat is big. The cow is small.", "I sleep. They run."]
    outputs = s2sjax.load(trained).generate(sources, strategy="greedy", raw=True)
    valid = HeldOut("valid", [list(map(Pair, sources, outputs))], config)
    scores = validate(config.train.updated(select_by="chrf"), bundle, valid, named_weights(bundle.model))
    assert scores["chrf"] == pytest.approx(100)


def test_a_run_that_has_not_finished_is_continued_with_a_warning(trained, tmp_path, caplog):
    config = adapting(tmp_path, earlier := shutil.copytree(trained, tmp_path / "earlier"))
    begin(config, tmp_path)
    (earlier / "results.json").unlink()
    begin(config, tmp_path)
    assert caplog.text.count("has not finished training") == 1


@pytest.fixture(scope="module")
def model():
    stack = STACK | {"layers": 2, "gated": True}
    return build_model(ModelConfig.parse({"width": 8, "encoder": stack, "decoder": stack}), 12, 1)


@jax.jit
def logits(model):
    return model.teacher_force(model.encode(TOKENS), TOKENS).logits


def test_merged_weights_compute_what_the_factors_do(model):
    low_rank, random = with_lora(model, 3, 0, train_vocabulary=False), np.random.default_rng(0)
    np.testing.assert_allclose(logits(low_rank), logits(model), atol=1e-6)
    weights = named_weights(low_rank)
    factors = weights.keys() - named_weights(model).keys()
    assert len(factors) == 2 * 2 * (7 + 11)
    weights |= {name: random.normal(0, 0.3, weights[name].shape).astype("float32") for name in factors}
    expected = logits(with_weights(low_rank, weights))
    assert np.abs(expected - logits(model)).max() > 0.1
    np.testing.assert_allclose(logits(with_weights(model, merged(weights))), expected, atol=1e-4)


def test_only_the_factors_change_under_any_way_of_running_the_step(model):
    options = {"scan_layers": True, "remat": True, "accumulate": 2, "average_decay": 0.9, "weight_decay": 0.1}
    learner = s2sjax.Learner(with_lora(model, 2, 0, train_vocabulary=False), options, start=2)
    state, _ = jax.jit(learner.step)(first := learner.init(), Batch(TOKENS, TOKENS, jax.random.key(0)))
    for after in (state.weights, state.average):
        changed = {name for name in after if not np.array_equal(after[name], first.weights[name])}
        assert changed == after.keys() - named_weights(model).keys()


def test_lora_recomputes_its_layers_unless_told_not_to(tmp_path):
    config = adapting(tmp_path, "run", lora={})
    assert RunConfig.parse(config).train.remat and RunConfig.parse({**config, "train": {}}).train.remat
    assert RunConfig.parse({key: config[key] for key in ("data", "model")}).stored()["train"]["remat"]
    assert not RunConfig.parse({**config, "train": {"remat": False}}).train.remat
    assert not RunConfig.parse(adapting(tmp_path, "run")).train.remat


def test_texts_that_look_like_numbers_come_back_from_a_run_as_texts(tmp_path):
    texts = ["1e-3", "09", "0o17", "+1e3", ".5e3", "1_0e2", "no", "1.5", "0x1F", "_", "-.inf"]
    config = adapting(tmp_path, "run", add_tokens=texts) | {"decode": {"glossary": {t: t for t in texts}}}
    (folder := RunFolder(tmp_path)).write_config((config := RunConfig.parse(config)).stored())
    assert RunConfig.parse(folder.read_config()) == config


def test_what_cannot_be_adapted_is_named(model, tmp_path):
    with pytest.raises(UserError, match="rank is 9, and this model has matrices of rank 8"):
        with_lora(model, 9, 0, train_vocabulary=False)
    recurrent = jax.eval_shape(lambda: build_model(ModelConfig.parse({"preset": "gru-attention"}), 12, 1))
    with pytest.raises(UserError, match="adapts a Transformer's layers, and this model has none"):
        with_lora(recurrent, 2, 0, train_vocabulary=False)
    with pytest.raises(UserError, match=r"model\.add_tokens: .* 'New York' is not"):
        RunConfig.parse(adapting(tmp_path, "run", add_tokens=["New York"]))
    with pytest.raises(UserError, match=r"^model\.pretrained: "):  # and is not taken for the current folder
        RunConfig.parse(adapting(tmp_path, ""))
    with pytest.raises(UserError, match=r"lora.*pretrained"):
        RunConfig.parse(small_config(tmp_path, model={"lora": {"rank": 2}}))
