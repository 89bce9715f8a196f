"""Runs on raw text, alone and among pairs."""

import json
import logging
import shutil
import signal
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

import s2sjax
from s2sjax import UserError
from s2sjax.data.locator import Locator
from s2sjax.data.prepared import Prepared
from s2sjax.data.splits import read_splits
from s2sjax.demo.grammar import make_pairs
from s2sjax.inference.generator import Generator
from s2sjax.inference.loading import open_models
from s2sjax.runs.folder import RunFolder
from s2sjax.training.needs import prepare, run_need
from s2sjax.training.preparation import training_batches
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import first_model
from s2sjax.training.text_validation import HeldOutText
from s2sjax.training.vocabulary import new_tokenizer
from tests.data.shards import write_shard
from tests.jobs import last_checkpoint, records, saved, small_config, start, train, write_pairs
from tests.test_docs import ROOT
from tests.training.test_processes import signal_when, without_times

PAIRS = make_pairs(3000, seed=5)


def text_config(folder, data=(), **sections):
    (folder / "text").mkdir(exist_ok=True)
    for side, name in enumerate(["a.txt", "b.json.gz"]):
        write_shard(folder / "text" / name, [pair[side] for pair in PAIRS])
    data = {"train": {"text": str(folder / "text"), "length": 32}, "hold_out": {"valid": 40}, **dict(data)}
    keys = {"steps": 60, "batch_tokens": 256, "validate_every": 30, "checkpoint_every": 7}
    return small_config(folder, **sections | {"data": data, "train": keys | sections.get("train", {})})


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    train(text_config(folder), folder / "run")
    return folder


def test_a_run_on_text_learns_and_is_judged_by_its_loss(pretrained):
    results = json.loads((pretrained / "run/results.json").read_text())
    first, last = (record["valid_loss"] for record in records(pretrained / "run") if "valid_loss" in record)
    assert last < first < records(pretrained / "run")[0]["loss"]
    assert results["best_step"] == 60 and results["valid"]["loss"]["score"] == pytest.approx(last, rel=1e-4)
    assert s2sjax.load(pretrained / "run").generate(["the <extra_id_0> sees"])[0].startswith("<extra_id_0>")


def test_a_killed_run_ends_with_the_same_bits_after_its_text_has_moved(pretrained, tmp_path):
    config, out = saved(text_config(tmp_path), tmp_path), tmp_path / "run"
    signal_when(start("train", config, "--out", out), signal.SIGKILL, (out / "checkpoints/21").exists)
    shutil.rmtree(tmp_path / "text")
    (tmp_path / "moved").mkdir()
    assert not (out / "results.json").exists()
    train(text_config(tmp_path / "moved"), out)
    np.testing.assert_equal(last_checkpoint(out).parts, last_checkpoint(pretrained / "run").parts)
    assert without_times(records(out)) == without_times(records(pretrained / "run"))


def test_a_run_refuses_to_resume_with_other_text_or_other_noise(pretrained, tmp_path):
    config = text_config(tmp_path)
    other = config | {"data": config["data"] | {"train": config["data"]["train"] | {"mean_span": 2}}}
    with pytest.raises(UserError, match=r"data\.train\.0\.mean_span is 3\.0 there"):
        train(other, pretrained / "run")
    write_shard(tmp_path / "text/c.txt", ["more text"])
    with pytest.raises(UserError, match=r"the text files of data\.\w+ have changed"):
        train(config, pretrained / "run")


def test_a_pretrained_run_goes_on_with_tasks_that_have_prefixes_and_metrics(pretrained, tmp_path):
    def tasks(name, pairs):
        corpus = write_pairs(tmp_path / name, pairs)
        return [
            corpus | {"prefix": "the: "},
            corpus | {"prefix": "a: ", "direction": "reverse", "metrics": ["ter"]},
        ]

    text = {"text": str(pretrained / "text"), "length": 32, "objective": "ul2"}
    valid = [
        *tasks("valid.tsv", PAIRS[:4]),
        text | {"text": str(write_shard(tmp_path / "v.txt", PAIRS[400]))},
    ]
    config = {
        "data": {"train": [*tasks("train.tsv", PAIRS[4:200]), text], "valid": valid, "temperature": 9},
        "model": {"pretrained": str(pretrained / "run")},
        "train": {"steps": 4, "batch_tokens": 128},
        "decode": {"strategy": "greedy", "max_length": 4},
    }
    results = train(config, tmp_path / "run")
    assert {name: [*scores] for name, scores in results["valid_sets"].items()} == {
        "the: valid.tsv": [*results["valid"]],
        "a: valid.tsv reversed": ["ter"],
        "v.txt": ["loss"],
    }
    assert records(tmp_path / "run")[-1].keys() > {
        "valid_loss",
        "valid_loss v.txt",
        "valid_ter a: valid.tsv reversed",
    }
    sources = (tmp_path / "run/valid/source.txt").read_text().splitlines()
    assert sources[::4] == [f"the: {PAIRS[0][0]}", f"a: {PAIRS[0][1]}"]
    old, new = (RunFolder(folder / "run").read_tokenizer() for folder in (pretrained, tmp_path))
    assert new.sentinels == old.sentinels and len(new.encode_phrase("[NLU]")) == 1


def test_text_and_pairs_share_the_steps_by_weight_and_no_pair_is_skipped(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    values = text_config(tmp_path, {"hold_out": {}})
    pairs = write_pairs(tmp_path / "few.tsv", PAIRS[:100]) | {"prefix": "say "}
    values["data"]["train"] = [values["data"]["train"] | {"weight": 3}, pairs]
    config = RunConfig.parse(values)
    splits = read_splits(config.data)
    bundle, _ = first_model(config, splits.train, RunFolder(tmp_path / "run"), texts=splits.texts.train)
    with training_batches(config, splits.train, bundle, 1, splits.texts.train).reading([0], 1, {}) as read:
        steps = [read(step) for step in range(40)]
    assert Counter(bool(positions) for _, positions in steps) == {True: 30, False: 10}
    assert "75.0% of the steps" in caplog.text and "25.0% of those drawn" in caplog.text
    alone, drawn = training_batches(config, splits.train, bundle, 1), [batch for batch, at in steps if not at]
    np.testing.assert_equal(drawn, [alone[turn] for turn in range(10)])
    assert bundle.tokenizer.decode(drawn[0].source.ids[0, :1]) == "say"


def test_prepare_makes_the_tokenizer_of_a_text_and_copies_none_of_it(pretrained, tmp_path):
    config = RunConfig.parse(text_config(tmp_path))
    prepare([run_need(config)], tmp_path, out := str(tmp_path / "prepared"))
    assert {path.name for path in (tmp_path / "prepared").iterdir()} == {"tokenizers", "receipts"}
    splits = read_splits(config.data, Locator(prepared=Prepared(out)))
    tokenizer = new_tokenizer(config, splits.train, splits.texts.train)
    assert (
        splits.train.prepared.used and tokenizer.files == RunFolder(pretrained / "run").read_tokenizer().files
    )


def test_only_pairs_can_choose_a_checkpoint_by_bleu(tmp_path):
    with pytest.raises(UserError, match="select_by: bleu needs pairs"):
        RunConfig.parse(text_config(tmp_path, train={"select_by": "bleu"}))


def test_t5_small_has_transformers_loss_on_our_rows_and_needs_their_sentinels_in_order(t5_small):
    text = {"text": str(ROOT / "LICENSE"), "length": 64}
    data = {"train": text, "valid": text | {"rows": 2}, "drop_overlap": False}
    config = RunConfig.parse(
        {"data": data, "model": {"pretrained": t5_small}, "train": {"batch_tokens": 256}}
    )
    texts, bundle = read_splits(config.data).texts, open_models([t5_small])
    with training_batches(config, [], bundle, 1, texts.train).reading([0], 1, {}) as read:
        (source, target, _), _ = read(0)
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(t5_small)

    def their_loss(sources, targets):
        sources, targets = (torch.tensor(np.array(side)).long() for side in (sources, targets))
        with torch.no_grad():
            return float(theirs(sources, sources > 0, labels=targets.where(targets > 0, -100)).loss)

    valid = HeldOutText("valid", texts.held_out["valid"], bundle)
    padded = [
        [ids + [0] * (64 - len(ids)) for ids in side] for side in zip(*valid.rows["LICENSE"], strict=True)
    ]
    assert valid.figures(Generator(bundle), alone=True)["loss"] == pytest.approx(
        their_loss(*padded), rel=1e-4
    )
    shuffled = source.ids.copy()
    for row in shuffled:
        row[row >= 32_000] = np.roll(row[row >= 32_000], 1)
    assert their_loss(source.ids, target.ids) < 0.7 * their_loss(shuffled, target.ids)
