import csv
import json

import pytest

from s2sjax import UserError
from s2sjax.data.locator import Locator
from s2sjax.data.splits import read_splits
from s2sjax.demo.grammar import make_pairs
from s2sjax.training.run_config import RunConfig
from s2sjax.training.sizing import sized_config
from tests.jobs import contents, run, write_pairs


def sized(folder, pairs, **given):
    given = {"data": {"train": write_pairs(folder / "pairs.tsv", pairs)}, **given}
    return RunConfig.parse(sized_config(given))


def test_a_larger_corpus_gets_more_of_everything(tmp_path):
    small, large = (
        sized(tmp_path, [(f"source {i}", f"target {i}") for i in range(n)]) for n in (200, 120_000)
    )
    assert (small.data.hold_out.valid, large.data.hold_out.valid) == (10, 1000)
    assert small.tokenizer.vocab_size < large.tokenizer.vocab_size
    assert small.model.width < large.model.width and small.train.steps < large.train.steps


def test_the_vocabulary_has_room_for_every_character(tmp_path):
    pairs = [("".join(chr(0x4E00 + 20 * i + j) for j in range(20)), "x") for i in range(100)]
    tokenizer = sized(tmp_path, pairs).tokenizer.train(text for pair in pairs for text in pair)
    assert tokenizer.specials.unknown not in tokenizer.encode_targets([pairs[-1][0]])[0]


def test_what_the_user_chooses_stays(tmp_path):
    config = sized(tmp_path, make_pairs(300), model={"preset": "gru-attention"}, train={"steps": 7})
    assert (config.model.decoder.kind, config.train.steps, config.train.select_by) == ("gru", 7, "chrf")
    config = sized(tmp_path, make_pairs(300), model={"encoder": {"layers": 6}}, train={"steps": 70})
    assert (config.model.encoder.layers, config.model.decoder.layers, config.train.warmup_steps) == (6, 2, 7)
    assert sized(tmp_path, make_pairs(300), model={"pretrained": "a/b"}).train.learning_rate < 0.001
    given = {"data": {"train": write_pairs(tmp_path / "p.tsv", make_pairs(300))}}
    lora = sized_config(given | {"model": {"pretrained": "a/b", "lora": {}}})
    assert lora["train"]["learning_rate"] == 0.003


def test_a_fine_tune_is_short(tmp_path):
    pairs, model = make_pairs(3000), {"pretrained": "a/b"}
    config = sized(tmp_path, pairs, model=model)
    tokens = sum(max(len(text.split()) for text in pair) for pair in pairs)
    assert 2 < config.train.steps * config.train.batch_tokens / tokens < 6


def test_sizing_and_training_announce_a_header_once(tmp_path, caplog):
    corpus = write_pairs(tmp_path / "pairs.tsv", [("en", "fr"), *make_pairs(100)]) | {"header": None}
    locator = Locator()
    read_splits(RunConfig.parse(sized_config({"data": {"train": corpus}}, locator)).data, locator)
    assert caplog.text.count("as the header") == 1


def test_a_corpus_too_small_to_split_is_refused(tmp_path):
    with pytest.raises(UserError, match="the corpus has 1"):
        sized(tmp_path, [("Hello.", "Salut."), ("hello", "Bonjour.")] * 100)


def test_a_spreadsheet_alone_is_enough_to_train_on(tmp_path):
    with (tmp_path / "pairs.csv").open("w", encoding="cp1252", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [("French", "English"), *(p[::-1] for p in make_pairs(600))]
        )
    command = ["train", "--data", "pairs.csv", "--columns", "english,french", "--encoding", "cp1252"]
    small = ["model.width=32", "train.steps=60", "train.optimizer=adam", "train.learning_rate=0.02"]
    command += ["--out", "run", *(f"--set={change}" for change in small)]
    _, err = run(*command, cwd=tmp_path)
    assert "pairs are too few" in err
    assert err.splitlines()[-1] == "Next: s2sjax generate run --input FILE"
    assert json.loads((tmp_path / "run/results.json").read_text())["valid"]["chrf"]["score"] > 10

    before = contents(tmp_path / "run")
    assert "already finished" in run(*command, cwd=tmp_path)[1]
    assert "another config" in run(*command, "--set=model.preset=gru-attention", cwd=tmp_path, status=2)[1]
    with (tmp_path / "pairs.csv").open("a") as file:
        file.write("Oui;Yes\n")
    assert "have changed" in run(*command, cwd=tmp_path, status=2)[1]
    assert contents(tmp_path / "run") == before
