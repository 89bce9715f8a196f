"""Training as a process of its own: killed, interrupted, short of disk, or on several devices."""

import resource
import signal
import time

import numpy as np

from tests.jobs import STACK, last_checkpoint, records, run, saved, small_config, start
from tests.test_docs import ROOT


def without_times(logged):
    return [
        {key: value for key, value in record.items() if key not in ("tokens_per_second", "input_stall")}
        for record in logged
    ]


def signal_when(process, number, condition):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)
    process.send_signal(number)
    return process.communicate()[1]


def test_a_run_that_is_killed_again_and_again_ends_with_the_same_bits(tmp_path):
    keys = {
        "steps": 90,
        "batch_tokens": 200,
        "checkpoint_every": 13,
        "validate_every": 45,
        "optimizer": "muon",
        "average_decay": 0.9,
    }
    config = saved(small_config(tmp_path, data={"hold_out": {"valid": 20}}, train=keys), tmp_path)
    calm, troubled = tmp_path / "calm", tmp_path / "troubled"
    run("train", config, "--out", calm, devices=2, fresh=True)  # so with other hashes than the rest

    def attempt():
        return start("train", config, "--out", troubled, devices=2)

    def has(pattern):
        return lambda: any((troubled / "checkpoints").glob(pattern))

    signal_when(attempt(), signal.SIGKILL, has("26*"))  # most likely while that checkpoint is being written
    signal_when(attempt(), signal.SIGKILL, lambda: '"step": 40' in (troubled / "metrics.jsonl").read_text())
    interrupted = attempt()
    assert "The same command resumes" in signal_when(interrupted, signal.SIGINT, has("52"))
    assert interrupted.returncode == 130 and not (troubled / "results.json").exists()
    assert "Resuming" in run("train", config, "--out", troubled, devices=2)[1]

    np.testing.assert_equal(last_checkpoint(troubled).parts, last_checkpoint(calm).parts)
    assert without_times(records(troubled)) == without_times(records(calm))
    assert (troubled / "valid/output.txt").read_text() == (calm / "valid/output.txt").read_text()


def test_pmap_on_four_devices_matches_one_device(tmp_path):
    # Not ReLU: rounding can put a unit on either side of its kink, and then the gradients truly differ.
    model = {"encoder": {"kind": "gru", "hidden": 8}, "decoder": STACK | {"activation": "gelu"}}
    keys = {"steps": 8, "log_every": 1, "optimizer": "sgd", "learning_rate": 0.5, "buckets": 1}
    config = saved(small_config(tmp_path, data={"hold_out": {}}, model=model, train=keys), tmp_path)
    for devices in (1, 4):
        assert (
            f"on {devices} x cpu"
            in run("train", config, "--out", tmp_path / str(devices), devices=devices)[1]
        )
    one, four = ([record["loss"] for record in records(tmp_path / name)] for name in "14")
    np.testing.assert_allclose(one, four, rtol=1e-5)
    one, four = (last_checkpoint(tmp_path / name).parts["weights"] for name in "14")
    for name in one:
        np.testing.assert_allclose(one[name], four[name], atol=1e-6)


def test_a_checkpoint_that_cannot_be_written_gives_one_message_and_loses_nothing(tmp_path, monkeypatch):
    config = saved(small_config(tmp_path, data={"hold_out": {}}, train={"schedule": "constant"}), tmp_path)
    run("train", config, "--out", tmp_path / "run")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "1000")
    process = start("train", config, "--out", tmp_path / "run", "--set", "train.steps=30", fresh=True)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
    error = process.communicate()[1]
    assert process.returncode == 2 and "Traceback" not in error and "step 30 cannot be saved" in error
    assert last_checkpoint(tmp_path / "run").progress["step"] == 20


def test_the_other_arrays_of_a_failed_checkpoint_add_nothing_to_its_message(tmp_path):
    """Whether they report too is a race, so it is run often."""
    process = start(tmp_path, module="tests.training.failing_saves", fresh=True, cwd=ROOT)
    error = process.communicate()[1]
    assert (process.returncode, error) == (0, "")
