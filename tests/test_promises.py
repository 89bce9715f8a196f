"""A run folder that a release stored keeps opening, and keeps training."""

import json
import shutil
from pathlib import Path

import pytest

import s2sjax
from s2sjax.runs.folder import RunFolder
from s2sjax.training.resumption import as_stored, check_resumable, stored_config
from s2sjax.training.run_config import RunConfig
from tests.jobs import records, run

FIXTURES = Path(__file__).parent / "fixtures"


def test_a_run_folder_of_format_1_decodes_as_it_did():
    expected = json.loads((FIXTURES / "format-1/expected.json").read_text("utf-8"))
    found = s2sjax.load(FIXTURES / "format-1/run").records(list(expected))
    for record, (text, score) in zip(found, expected.values(), strict=True):
        assert (record["text"], record["hypotheses"][0]["score"]) == (text, pytest.approx(score, abs=1e-3))


def test_a_run_folder_of_format_1_trains_on_with_the_compiler_set_as_for_a_user(tmp_path, monkeypatch):
    for setting in ("JAX_DEFAULT_MATMUL_PRECISION", "JAX_DISABLE_MOST_OPTIMIZATIONS", "XLA_FLAGS"):
        monkeypatch.delenv(setting)
    folder = shutil.copytree(FIXTURES / "format-1", tmp_path / "copy")
    _, err = run("train", "run/config.yaml", "--out", "run", "--set=train.steps=205", cwd=folder)
    assert "Resuming run after step 200" in err
    *_, before, after = records(folder / "run")
    assert 0.8 * before["loss"] < after["loss"] < before["loss"]


def test_a_stored_run_keeps_one_tokenizer_for_all_its_references():
    folder = RunFolder(FIXTURES / "format-1/run")
    given = RunConfig.parse({key: value for key, value in folder.read_config().items() if key != "score"})
    check_resumable(folder, stored := stored_config(folder), begun := as_stored(given, stored))
    assert given.score.by_script and not begun.score.by_script
