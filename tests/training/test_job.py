import json
import shutil

import numpy as np
import optax
import pytest

import s2sjax
from s2sjax import UserError
from s2sjax.runs.checkpoints import Checkpoints
from s2sjax.runs.folder import RunFolder
from s2sjax.training import job
from tests.jobs import contents, last_checkpoint, records, small_config, train, write_pairs


def test_a_run_learns_and_leaves_its_record(trained):
    results, logged = json.loads((trained / "results.json").read_text()), records(trained)
    assert results["test"]["bleu"]["score"] > 20 and "tok:13a" in results["test"]["bleu"]["signature"]
    assert (
        set(results["data"]) == {"train", "valid", "test"} and "jax" in results["machine"] and results["raw"]
    )
    assert [record["step"] for record in logged] == list(range(5, 151, 5))
    assert logged[-1]["loss"] < logged[0]["loss"] / 2
    assert [record["step"] for record in logged if "valid_bleu" in record] == [75, 150]
    assert all(0 < record["input_stall"] < 1 for record in logged) and 0 <= results["input_stall"] < 1
    assert any(path.stat().st_size > 1000 for path in (trained / "tensorboard").iterdir())


def test_a_moved_run_generates_without_its_data(trained, tmp_path):
    moved = shutil.copytree(trained, tmp_path / "elsewhere")
    config = (moved / "config.yaml").read_text()
    (moved / "config.yaml").write_text(config.replace("pairs.tsv", "gone.tsv"))
    sources, outputs = (
        (moved / "test" / name).read_text().splitlines() for name in ("source.txt", "output.txt")
    )
    assert s2sjax.load(moved).generate(sources, raw=True) == outputs


def test_training_stops_when_patience_runs_out_and_the_best_checkpoint_stays(tmp_path, monkeypatch):
    scores = iter([1.0, 5.0, 4.0, 3.0, 2.0])
    monkeypatch.setattr(job, "validate", lambda *_, **__: {"loss": 1.0, "bleu": next(scores)})
    monkeypatch.setattr(job, "evaluate", lambda *_: {})
    config = small_config(tmp_path, train={"validate_every": 2, "patience": 3, "keep_checkpoints": 2})
    results, checkpoints = train(config, tmp_path / "run"), Checkpoints(tmp_path / "run")
    assert (results["steps"], results["best_step"], checkpoints.steps()) == (10, 4, [4, 8, 10])
    table = {
        choice: checkpoints.weights(choice, 2)["embedding.table"]
        for choice in ("best", "4", "8", "last", "last:2")
    }
    np.testing.assert_array_equal(table["best"], table["4"])
    np.testing.assert_allclose(table["last:2"], (table["8"] + table["last"]) / 2, atol=1e-7)
    assert not np.array_equal(table["8"], table["last"])
    with pytest.raises(UserError, match="up to last:2"):
        s2sjax.load(tmp_path / "run", checkpoint="last:3")


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(trained, tmp_path, caplog, damage):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "results.json").unlink()
    largest = max(
        (p for p in (run / "checkpoints/150/weights").rglob("*") if p.is_file()),
        key=lambda p: p.stat().st_size,
    )
    whole = largest.read_bytes()
    middle = len(whole) // 2
    largest.write_bytes(whole[:middle] + (bytes(8) + whole[middle + 8 :] if damage == "flip" else b""))
    if damage == "remove":
        largest.unlink()
    assert last_checkpoint(run).progress["step"] == 100
    assert "checkpoint 150" in caplog.text and "going back to checkpoint 100" in caplog.text
    if damage == "flip":  # from here on, the kind of damage makes no difference
        train(RunFolder(run).read_config(), run)
        assert (run / "checkpoints/unreadable-150/optimizer").is_dir()
        np.testing.assert_equal(last_checkpoint(run).parts, last_checkpoint(trained).parts)


def test_a_run_with_an_open_ended_schedule_can_be_extended(tmp_path):
    def config(steps):
        return small_config(
            tmp_path, data={"hold_out": {}}, train={"steps": steps, "schedule": "inverse-sqrt"}
        )

    for steps, name in ((5, "extended"), (10, "extended"), (10, "direct")):
        train(config(steps), tmp_path / name)
    np.testing.assert_equal(*(last_checkpoint(tmp_path / name).parts for name in ("extended", "direct")))


def test_a_loss_that_is_no_longer_finite_ends_the_run_and_is_not_saved(tmp_path):
    keys = {"optimizer": "sgd", "learning_rate": 1e30, "clip_norm": None, "checkpoint_every": 1}
    with pytest.raises(UserError, match=r"diverged at step 2.*checkpoint 1 is intact"):
        train(small_config(tmp_path, train=keys), tmp_path / "run")
    assert Checkpoints(tmp_path / "run").steps() == [1]


def test_weights_that_the_last_step_ruins_are_not_saved(tmp_path):
    config = small_config(tmp_path, train={"steps": 1})
    with pytest.raises(UserError, match="diverged at step 1: the weights are not finite"):
        s2sjax.train(config, tmp_path / "run", optimizer=optax.sgd(float("nan")))
    assert Checkpoints(tmp_path / "run").steps() == []


def test_another_config_changed_data_or_a_second_trainer_is_refused_with_nothing_overwritten(
    trained, tmp_path
):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "results.json").unlink()
    before, config = contents(run), RunFolder(run).read_config()
    with pytest.raises(UserError, match=r"another config: model.dropout is 0.1 there and 0.3 here"):
        train(config | {"model": config["model"] | {"dropout": 0.3}}, run)
    other = write_pairs(tmp_path / "other.tsv", [(f"a {n}", "b") for n in range(50)])
    with pytest.raises(UserError, match=r"data.train have changed"):
        train(config | {"data": config["data"] | {"train": other}}, run)
    with RunFolder(run).locked(), pytest.raises(UserError, match="another process is training"):
        train(config, run)
    with pytest.raises(UserError, match="holds other files"):
        train(config, tmp_path)
    assert contents(run) == before


def test_a_folder_that_another_process_has_trained_in_meanwhile_is_left_alone(trained, tmp_path, monkeypatch):
    batches, run = job.training_batches, tmp_path / "run"
    monkeypatch.setattr(
        job, "training_batches", lambda *given: shutil.copytree(trained, run) and batches(*given)
    )
    with pytest.raises(UserError, match="another process has trained"):
        train(small_config(tmp_path), run)
    assert sorted(contents(run).values()) == sorted(contents(trained).values())


def test_bad_data_is_refused_before_the_run_folder_is_made(tmp_path):
    (tmp_path / "a").write_text("one\ntwo\n")
    (tmp_path / "b").write_text("un\n")
    long = write_pairs(tmp_path / "long.tsv", [("word " * 3000, "mot")])
    for data, message in [
        ({"train": {"path": str(tmp_path / "nowhere.tsv")}}, r"nowhere\.tsv: no such file"),
        ({"train": {"source": tmp_path / "a", "target": tmp_path / "b"}}, "has 2 lines but .* has 1"),
        ({"test": long, "hold_out": {}}, r"data\.test: line 1 has 3,001 tokens"),
        ({"max_length": 2}, "every training pair is over"),
    ]:
        with pytest.raises(UserError, match=message):
            train(small_config(tmp_path, data=data), tmp_path / "run")
    assert not (tmp_path / "run").exists()
