"""A run removes and replaces only what a run wrote."""

import json
import shutil

import numpy as np
import pytest

from s2sjax import UserError
from s2sjax.bench.suite.run import run_suite
from s2sjax.cli import launched
from s2sjax.cli.report import report
from s2sjax.pretrained.hub import DESCRIPTION_FILES
from s2sjax.runs.checkpoints import Checkpoint, Checkpoints
from s2sjax.runs.folder import RunFolder
from s2sjax.runs.saver import Saver
from s2sjax.tables.store import Store
from tests.jobs import contents, small_config, train

USERS = [
    "pretrained/my-t5/model.safetensors",
    "pretrained/model.safetensors",
    "tensorboard/old/events",
    "tensorboard/events.out.tfevents.1700000000.laptop",
    "valid/mine.txt",
]
LIKE_A_RUNS = [
    "tokenizer.model",
    "metrics.jsonl",
    "test/source.txt",
    "data.json",
    "results.json",
    "checkpoints/9/x",
]
LEFT = [
    "vocabulary.json",
    "metrics.jsonl",
    "valid/reference-2.txt",
    "tensorboard/events.out.tfevents.1700000000.000001",
    *(f"pretrained/{name}" for name in DESCRIPTION_FILES),
]


def put(folder, *names, content="mine"):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)


def begin(folder):
    RunFolder(folder).claim()
    RunFolder(folder).write_json("data.json", {"train": "0" * 64})


def names(folder):
    return {path.relative_to(folder).as_posix() for path in contents(folder)} - {".s2sjax-run"}


@pytest.mark.parametrize("name", [*USERS, *LIKE_A_RUNS, "config.yaml"])
def test_a_folder_with_a_copied_config_is_refused_and_left_alone(trained, tmp_path, name):
    put(project := tmp_path / "project", name)
    (project / "config.yaml").write_bytes((trained / "config.yaml").read_bytes())
    before = contents(project)
    with pytest.raises(UserError, match="holds other files"):
        train(small_config(tmp_path), project)
    assert contents(project) == before


def test_an_attempts_files_go_and_a_users_notes_beside_them_stay(tmp_path):
    begin(tmp_path)
    put(tmp_path, "config.yaml", "notes.txt", "corpus/train.tsv", *LEFT)
    RunFolder(tmp_path).claim()
    assert names(tmp_path) == {"config.yaml", "data.json", "notes.txt", "corpus/train.tsv"}


@pytest.mark.parametrize("name", USERS)
def test_a_users_file_among_an_attempts_stops_any_from_being_removed(tmp_path, name):
    begin(tmp_path)
    put(tmp_path, name, *LEFT)
    with pytest.raises(UserError, match="holds other files"):
        RunFolder(tmp_path).claim()
    assert names(tmp_path) == {name, "data.json", *LEFT}


def test_an_attempt_with_no_mark_is_known_by_its_hashes_and_by_holding_nothing_else(tmp_path):
    put(tmp_path, "config.yaml", "corpus.tsv", *LEFT)
    put(tmp_path, "data.json", content=json.dumps({"train": "0" * 64}))
    with pytest.raises(UserError, match=r"such as corpus\.tsv"):
        RunFolder(tmp_path).claim()
    (tmp_path / "corpus.tsv").unlink()
    RunFolder(tmp_path).claim()
    assert names(tmp_path) == {"config.yaml", "data.json"}


def test_a_mark_that_outlived_its_run_proves_nothing(tmp_path):
    RunFolder(tmp_path).claim()
    put(tmp_path, "config.yaml")
    with pytest.raises(UserError, match="holds other files"):
        RunFolder(tmp_path).claim()


def test_copied_translations_do_not_make_a_folder_a_students(tmp_path):
    put(tmp_path, "distilled/teacher.json", "distilled/0-000000000.jsonl", "tokenizer.model")
    with pytest.raises(UserError, match=r"such as tokenizer\.model"):
        RunFolder(tmp_path).claim()


def test_a_users_copies_of_checkpoints_and_those_set_aside_are_never_pruned(tmp_path):
    kept = ["1-keep", "1.bak", "001", "2", "unreadable-3"]
    put(tmp_path / "checkpoints", *(f"{name}/x" for name in [*kept, "1", "3", "4.orbax-checkpoint-tmp"]))
    (checkpoints := Checkpoints(tmp_path)).roll_back_to(2)
    saver = Saver(checkpoints, keep=1)
    saver.start(5, Checkpoint({"weights": {"table": np.ones(2)}}, {"best_step": 2}))
    saver.wait()
    shutil.rmtree(checkpoints.path(5))
    assert names(tmp_path / "checkpoints") == {f"{name}/x" for name in [*kept, "unreadable-3-2"]}


def test_other_commands_leave_a_users_files_of_their_own_names_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("s2sjax.machine.prepare_process", lambda: None)
    monkeypatch.setattr("s2sjax.report.page.build_page", lambda *_: b"<title>s2sjax report</title>")
    mine = ["work/.gitignore", "output.txt", "suite.md", "report.html"]
    put(tmp_path, *mine)
    Store(tmp_path).create()
    for command in (
        lambda: launched._check_writable(str(tmp_path)),
        lambda: run_suite(tmp_path, 1),
        lambda: report([str(tmp_path)]),
    ):
        with pytest.raises(UserError, match=r"would be|in use"):
            command()
    assert [(tmp_path / name).read_text() for name in mine] == ["mine"] * 4
