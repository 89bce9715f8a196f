"""What a run folder takes on trust, and what it does not."""

import errno
import json
import logging
import os
import shutil
import signal

import numpy as np
import pytest

import s2sjax
from s2sjax import UserError
from s2sjax.models.build import abstract_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.weights import named_weights
from s2sjax.runs import checkpoints
from s2sjax.runs.folder import RunFolder
from s2sjax.training import capacity, job
from s2sjax.training.resumption import check_resumable, stored_config
from s2sjax.training.run_config import RunConfig
from tests.drafts import abandoned_draft
from tests.jobs import STACK, contents, last_checkpoint, records, small_config, train


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


def test_another_tokenizer_of_the_same_size_is_refused(run):
    words = json.loads((run / "vocabulary.json").read_text("utf-8"))
    (run / "vocabulary.json").write_text(json.dumps([*words[:4], *reversed(words[4:])]))
    with pytest.raises(UserError, match=r"vocabulary\.json is not the file that the checkpoint was trained"):
        s2sjax.load(run)


def test_an_edit_that_changes_the_model_is_refused_and_a_harmless_one_is_not(run):
    edit(run / "config.yaml", "dropout: 0.1", "dropout: 0.2")
    edit(run / "vocabulary.json", "\n", "\r\n")
    s2sjax.load(run)
    edit(run / "config.yaml", "heads: 2", "heads: 4")
    with pytest.raises(UserError, match=r"model\.encoder\.heads 4, but the checkpoint was trained with 2"):
        s2sjax.load(run)


def test_a_config_that_is_cut_short_is_named(run):
    whole = (run / "config.yaml").read_bytes()
    for length in range(0, whole.index(b"score:") + 7, 97):
        (run / "config.yaml").write_bytes(whole[:length])
        with pytest.raises(UserError, match=r"config\.yaml is (cut off|not the config)"):
            s2sjax.load(run)


@pytest.mark.parametrize(
    "fault",
    [OSError(errno.EIO, "Input/output error"), MemoryError(), ValueError("UNAVAILABLE: Error reading")],
    ids=repr,
)
def test_a_fault_that_proves_no_damage_sets_nothing_aside(run, monkeypatch, fault):
    def restore(*_):
        raise fault

    monkeypatch.setattr(checkpoints, "_restore", restore)
    with pytest.raises(UserError, match=r"checkpoint 150 .* cannot be read"):
        checkpoints.Checkpoints(run).latest(for_training=True)


def test_a_file_that_is_missing_only_once_is_no_damage(run, monkeypatch):
    restore = checkpoints._restore

    def missing_once(*_):
        monkeypatch.setattr(checkpoints, "_restore", restore)
        raise FileNotFoundError

    monkeypatch.setattr(checkpoints, "_restore", missing_once)
    assert checkpoints.Checkpoints(run).latest(for_training=False).progress["step"] == 150


def test_the_cures_for_a_lack_of_memory_may_be_applied_on_resuming(trained):
    folder = RunFolder(trained)
    config, stored = folder.read_config(), stored_config(folder)
    config |= {"train": config["train"] | {"accumulate": 4}, "decode": config["decode"] | {"batch_size": 2}}
    check_resumable(folder, stored, RunConfig.parse(config))
    with pytest.raises(UserError, match=r"train\.batch_tokens"):
        check_resumable(
            folder, stored, RunConfig.parse(config | {"train": config["train"] | {"batch_tokens": 9}})
        )


@pytest.mark.parametrize(
    "model", [{"width": 2**20}, {"width": 2**70}, {"decoder": STACK | {"layers": 10**10}}], ids=str
)
def test_a_model_too_large_for_memory_is_refused_before_anything_is_written(tmp_path, model):
    with pytest.raises(UserError, match=r"lower model\.width"):
        train(small_config(tmp_path, model=model), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_deep_model_is_counted_from_its_first_layers(monkeypatch):
    monkeypatch.setattr(capacity, "_MOST_TRACED_LAYERS", 2)
    config = ModelConfig.parse({"encoder": {"kind": "gru", "layers": 4}, "decoder": STACK | {"layers": 3}})
    weights = named_weights(abstract_model(config, 50, 0))
    assert capacity._count_weights(config, 50) == sum(weight.size for weight in weights.values())


def test_a_false_start_binds_nothing_and_a_signal_cuts_a_validation_short_at_no_cost(
    run, tmp_path, monkeypatch, caplog
):
    shutil.rmtree(run / "checkpoints")
    (run / "results.json").unlink()
    draft = abandoned_draft(run, "results.json")
    (run / "tokenizer.model").write_bytes(b"of another attempt")
    config, seen = small_config(tmp_path, data={"hold_out": {"valid": 5}}, train={"validate_every": 10}), []

    def validate(*_, **__):
        if (step := len(seen)) in (0, 2):  # the first try at each step
            seen.append("cut")
            os.kill(os.getpid(), signal.SIGTERM)
            pytest.fail("the validation went on")
        seen.append("whole")
        return {"loss": 1.0, "bleu": 10.0 - step}

    monkeypatch.setattr(job, "validate", validate)
    monkeypatch.setattr(job, "evaluate", lambda *_: {})
    caplog.set_level(logging.INFO, "s2sjax")
    for step in (10, 20):
        with pytest.raises(SystemExit, match="143"):
            train(config, run)
        assert last_checkpoint(run).progress["step"] == step
    weights = last_checkpoint(run).parts
    assert train(config, run)["best_step"] == last_checkpoint(run).progress["best_step"] == 10
    np.testing.assert_equal(last_checkpoint(run).parts, weights)
    assert [(r["step"], r.get("valid_bleu")) for r in records(run)] == [
        (5, None),
        (10, 9),
        (15, None),
        (20, 7),
    ]
    assert not draft.exists() and "tokenizer.model" not in {path.name for path in contents(run)}
    assert "Step 2/20" in caplog.text
