"""What is made ahead for the workers, and what can be seen of their work from afar."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from s2sjax.cli.main import app
from s2sjax.data import tokenized
from s2sjax.data.locator import Locator
from s2sjax.data.prepared import Prepared
from s2sjax.data.splits import read_splits
from s2sjax.demo.grammar import make_pairs
from s2sjax.errors import TransientError, UserError
from s2sjax.runs.folder import RunFolder
from s2sjax.training import needs
from s2sjax.training.preparation import pair_batches
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import first_model
from s2sjax.training.vocabulary import new_tokenizer
from tests.jobs import records, saved, small_config, write_pairs
from tests.reproduce import tables


@pytest.fixture
def command(monkeypatch):
    monkeypatch.setattr("s2sjax.machine.prepare_process", lambda **_: None)
    return lambda *words: CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False).stdout


def tokens(config, ready=None):
    pairs = read_splits(config.data, Locator(prepared=Prepared(ready))).train
    return tokenized.tokenized(pairs, new_tokenizer(config, pairs), copying=False)


def test_a_worker_gets_the_same_tokens_and_makes_nothing(tmp_path, command, monkeypatch):
    config = RunConfig.parse(values := small_config(tmp_path))
    plain, ready = tokens(config), tmp_path / "ready"
    command("prepare", saved(values, tmp_path), "--out", ready)
    made = json.loads((ready / needs.run_need(config).receipt(tmp_path)).read_text())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a worker's"))
    monkeypatch.setattr("s2sjax.data.tokenizers.config.TokenizerConfig.train", None)
    monkeypatch.setattr(tokenized, "encode_pairs", pytest.fail)
    np.testing.assert_equal(tokens(config, ready), plain)
    shutil.rmtree(tmp_path / "a worker's")
    (ready / made[1]).write_bytes((ready / made[1]).read_bytes()[:-1])
    with pytest.raises(UserError, match="tokens is damaged"):
        tokens(config, ready)
    with (tmp_path / "pairs.tsv").open("a") as corpus:
        corpus.write("one\tmore\n")
    with pytest.raises(UserError, match="lacks the tokenizer of this corpus"):
        tokens(config, ready)
    assert not (ready / needs.run_need(config).receipt(tmp_path)).exists()


def test_a_run_is_continued_from_prepared_tokens_wherever_it_is_carried(
    trained, tmp_path, command, monkeypatch
):
    corpora = [
        write_pairs(tmp_path / f"{tag}.tsv", make_pairs(9)) | {"tag": f"<2{tag}>"} for tag in ("de", "fr")
    ]

    def config(run=trained, tokens=("Zyx",), **data):
        return {
            "data": {"train": corpora, **data},
            "model": {"pretrained": str(run), "add_tokens": [*tokens]},
        }

    def is_ready(values):
        return (ready / needs.run_need(RunConfig.parse(values)).receipt(tmp_path)).exists()

    command("prepare", saved(config(), tmp_path), "--out", ready := tmp_path / "ready")
    copy = shutil.copytree(trained, tmp_path / "carried")
    assert is_ready(config(copy, temperature=5))
    assert not is_ready(config(tokens=())) and not is_ready(config(drop_copies=True))
    monkeypatch.setattr(tokenized, "encode_pairs", pytest.fail)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a worker's"))
    there = RunConfig.parse(config(copy, temperature=5))
    pairs = read_splits(there.data, Locator(prepared=Prepared(ready))).train
    bundle, _ = first_model(there, pairs, RunFolder(tmp_path / "new"))
    assert pair_batches(there, pairs, bundle, 1).per_epoch == 1
    with (copy / "vocabulary.json").open("a") as changed:
        changed.write("\n")
    assert not is_ready(config(copy))


def test_the_rows_of_a_table_share_what_they_can(tmp_path, command):
    table = tables.tiny_table(tmp_path)
    table["rows"]["cut"] = {"title": "Cut", "recipe": {"prepare": {"source_words": 3}}}
    path, ready = tables.saved(table, tmp_path), tmp_path / "ready"
    command("prepare", path, "--out", ready)
    counts = {folder.name: len(list(folder.iterdir())) for folder in ready.iterdir()}
    assert counts == {"corpora": 1, "tokenizers": 2, "tokens": 2, "receipts": 3}
    with pytest.raises(UserError, match="--set applies to a config"):
        command("prepare", path, "--out", ready, "--set=train.steps=1")


def test_an_outage_is_tried_again_after_ever_longer_waits(tmp_path, monkeypatch):
    def fail(fault):
        raise fault

    monkeypatch.setattr("s2sjax.retries.sleep", (waits := []).append)
    for fault in (UserError("bad"), TransientError("down")):
        with pytest.raises(type(fault)):
            needs.prepare([needs.Need([], "", lambda _, f=fault: fail(f))], Path(), str(tmp_path))
    assert waits == [10, 20, 40, 80, 160, 300] and not any(tmp_path.iterdir())


def test_status_shows_a_finished_run_and_one_under_way(trained, tmp_path, command):
    bleu = json.loads((trained / "results.json").read_text())["test"]["bleu"]["score"]
    assert command("status", trained).startswith("Finished at step 150 of 150")
    assert f"{bleu:.2f}" in command("status", trained)

    run = tmp_path / "table/work/runs/base-0"
    (run / "checkpoints/50").mkdir(parents=True)
    shutil.copy(trained / "config.yaml", run)
    so_far = [record for record in records(trained) if record["step"] <= 80]
    (run / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in so_far) + '{"st')
    for path in run.iterdir():
        os.utime(path, (0, 86_400))
    found = json.loads(command("status", tmp_path / "table", "--json"))["runs"]["base-0"]
    assert [found[key] for key in ("finished", "step", "checkpoint")] == [False, 80, 50]
    assert found["validation"]["step"] == 75 and found["last_written"] == "1970-01-02T00:00:00+00:00"
    assert "base-0\nAt step 80 of 150" in command("status", tmp_path / "table")
    with pytest.raises(UserError, match="holds no run or table"):
        command("status", tmp_path)
