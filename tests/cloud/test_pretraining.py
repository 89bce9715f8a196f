"""A table that pre-trains and fine-tunes, on its way through `prepare` and `launch`."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

from s2sjax.cloud.launch import job as jobs
from s2sjax.data import tokenized
from s2sjax.data.catalog import locate_all
from s2sjax.data.locator import Locator
from s2sjax.data.prepared import Prepared
from s2sjax.demo.grammar import make_pairs
from s2sjax.errors import UserError
from s2sjax.tables.needs import needs_of
from s2sjax.tables.plan import plan
from s2sjax.tables.runner import TrainedRuns
from s2sjax.tables.store import Store
from s2sjax.tables.table_file import read_table
from s2sjax.training import needs
from tests.cloud.test_carrying import carried, on_a_worker
from tests.jobs import STACK, write_pairs
from tests.reproduce.tables import saved

RAFFEL = Path(__file__).parents[2] / "experiments/raffel2020/table1.yaml"
TEST = make_pairs(5, seed=1)


def pretraining_table(folder):
    (folder / "text").mkdir(parents=True)
    for side in (0, 1):
        lines = (pair[side] + "\n" for pair in [*make_pairs(200), *TEST])
        (folder / f"text/side {side}.txt").write_text("".join(lines), "utf-8")

    def column(name, pairs):
        data = {"train": write_pairs(folder / f"{name}.tsv", pairs) | {"path": f"{name}.tsv"}}
        return {"title": "BLEU", "recipe": {"data": data, "decode": {"prefix": f"{name}: "}}}

    recipe = {
        "data": {"test": write_pairs(folder / "test.tsv", TEST) | {"path": "test.tsv"}},
        "tokenizer": {"vocab_size": 150, "sentinels": 4},
        "model": {"width": 8, "encoder": STACK, "decoder": STACK, "dropout": 0},
        "train": {"steps": 1, "batch_tokens": 16, "optimizer": "sgd"},
    }
    table = {"title": "A", "paper": "B", "recipe": recipe}
    table["stages"] = {"text": {"data": {"train": {"text": "text/*.txt", "length": 16}}}}
    table["columns"] = {"fr": column("fr", make_pairs(9)), "new": column("new", [("Ωμέγα", "Ж")])}
    return saved(table | {"rows": {"tuned": {"title": "C", "recipe": {"continues": "text"}}}}, folder)


def test_a_worker_pretrains_once_without_the_test_set_and_finds_each_fine_tunes_tokens_ready(
    cloud, tmp_path, monkeypatch
):
    path, ready = pretraining_table(tmp_path / "ours"), str(tmp_path / "ready")
    needs.prepare(needs_of(plan(read_table(path, "full"))), path, ready)
    job = carried([str(path)], prepared=ready)
    on_a_worker(job, monkeypatch, tmp_path)
    shutil.rmtree(tmp_path / "ours")
    monkeypatch.setattr("s2sjax.data.tokenizers.config.TokenizerConfig.train", None)
    monkeypatch.setattr(tokenized, "encode_pairs", pytest.fail)

    there = Path(job.arguments[3])
    locator, cells = Locator(there, Prepared(ready)), plan(read_table(there, "full"))
    [stage] = {cell.trial(0).trainings[0].earlier.key: cell.trial(0).stages[0] for cell in cells}.values()
    assert cells[0].trial(1).stages[0].key != stage.key
    runs = TrainedRuns(Store(tmp_path / "out"), locator)
    runs.finish(stage)
    [text] = runs.splits(stage).texts.train
    lines = {line.strip() for block in range(len(text)) for each in text.read(text[block]) for line in each}
    assert len(lines) > 100 and lines.isdisjoint(side for pair in TEST for side in pair)
    for cell in cells:
        run = cell.trial(0).trainings[0].run.changed("model", pretrained=str(runs.folder(stage)))
        needs.tokenize_corpus(run, locator)  # which would fail if it had anything to make


def test_carried_text_keeps_its_order_and_a_file_that_two_names_match_stays_one(cloud, tmp_path, monkeypatch):
    Path("text").mkdir()
    for name in ("[1] é.txt", "a.txt.gz", "c.jsonl", "../spiece.model"):
        Path("text", name).write_text(name)
    data = {"train": {"text": ["text", "gs://bucket/more"]}, "valid": {"text": "text/*.jsonl"}}
    changes = [f"data={json.dumps(data)}", "tokenizer.file=spiece.model"]
    with monkeypatch.context() as patch, pytest.raises(UserError, match="put it in a bucket"):
        patch.setattr(jobs, "_MOST_TEXT_BYTES", 20)
        carried(["config.yaml"], changes=changes)
    job = carried(["config.yaml"], changes=changes)
    on_a_worker(job, monkeypatch, tmp_path)
    there = yaml.safe_load(job.written["config.yaml"])
    (train, remote), [valid] = (there["data"][split]["text"] for split in data)
    assert [Path(path).read_text() for path in locate_all(train)] == ["[1] é.txt", "a.txt.gz", "c.jsonl"]
    assert [*locate_all(valid)] == [*locate_all(train)][2:] and remote == "gs://bucket/more"
    assert Path(there["tokenizer"]["file"]).read_text() == "../spiece.model"


def test_raffels_table_is_launched_whole_once_c4_is_in_a_bucket(cloud):
    words = [RAFFEL, "--out=gs://bucket/t5", "--prepared=gs://bucket/data", "--tpu=t5", "--zone=here"]
    with pytest.raises(UserError, match=r"stream c4/en:3\.0\.1 from a bucket"):
        cloud.launch(*words)
    assert "create" in cloud.launch(*words, "--env=TFDS_DATA_DIR=gs://bucket/tfds", "--dry-run")
    trials = [cell.trial(0) for cell in plan(read_table(RAFFEL, "full")) if cell.row == "pretrained"]
    assert len(trials) == 4 and len({trial.stages[0].key for trial in trials}) == 1
