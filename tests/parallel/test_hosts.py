"""Two real processes on loopback, against one process with as many devices."""

import shutil
import signal
import socket
import time

import numpy as np
import pytest

import s2sjax
from s2sjax.runs.checkpoints import Checkpoints
from s2sjax.runs.folder import RunFolder
from s2sjax.training import job
from tests.jobs import last_checkpoint, records, run, saved, small_config, start, train

KEYS = {
    "steps": 60,
    "batch_tokens": 200,
    "schedule": "constant",
    "learning_rate": 0.003,
    "log_every": 2,
    "checkpoint_every": 10,
    "keep_checkpoints": 6,
    "validate_every": 60,
    "average_decay": 0.9,
}


@pytest.fixture(scope="module")
def pair():
    """Starts both hosts. `second` are further arguments for one of them."""
    started = []

    def start_pair(*arguments, second=()):
        with socket.create_server(("127.0.0.1", 0)) as free:
            cluster = ["--distributed", f"--coordinator=127.0.0.1:{free.getsockname()[1]}", "--processes=2"]
        for own in (["--process-id=0"], ["--process-id=1", *second]):
            started.append(start(*arguments, *cluster, *own))
        return started[-2:]

    yield start_pair
    for process in started:
        process.kill()


def ended(hosts, status=0):
    """What each printed."""
    printed = ["".join(host.communicate(timeout=600)) for host in hosts]
    assert [host.returncode for host in hosts] == [status] * len(hosts), "\n".join(printed)
    assert "Involuntary" not in "".join(printed)
    return printed


def wait_until(path, hosts):
    deadline = time.monotonic() + 600  # so that hosts that hang do not hang the suite
    while not path.exists():
        assert time.monotonic() < deadline
        assert all(host.poll() is None for host in hosts), [host.communicate() for host in hosts]
        time.sleep(0.01)


def column(folder, name):
    return [record[name] for record in records(folder) if name in record]


def rewound(folder, into):
    """A copy, as it was after step 10."""
    return shutil.copytree(folder, into / "moved", ignore=shutil.ignore_patterns("[2-9]0", "results.json"))


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """Seven pairs to validate on make uneven shares, and one to test on leaves a host with none."""
    folder = tmp_path_factory.mktemp("hosts")
    sections = {
        "data": {"hold_out": {"valid": 7, "test": 1}},
        "parallel": {"strategy": "mesh", "fsdp": 2},
        "decode": {"strategy": "sample", "max_length": 12},
    }
    return saved(small_config(folder, train=KEYS, **sections), folder)


@pytest.fixture(scope="module")
def calm(config, pair):
    first, second = ended(pair("train", config, "--out", config.parent / "calm"))
    assert "on 2 x cpu of 2 hosts" in first and "test bleu" in first.lower()
    assert "Step" not in second and "bleu" not in second.lower()
    return config.parent / "calm"


def test_two_hosts_train_evaluate_and_checkpoint_as_one_process_does(config, calm, tmp_path):
    run("train", config, "--out", tmp_path, devices=2)
    for name in ("step", "loss", "gradient_norm", "valid_loss", "valid_bleu"):
        np.testing.assert_allclose(column(calm, name), column(tmp_path, name), rtol=1e-4)
    for name in ("valid/output.txt", "test/output.txt"):
        assert (calm / name).read_text() == (tmp_path / name).read_text()
    ours, theirs = (last_checkpoint(folder).parts["average"] for folder in (calm, tmp_path))
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)
    writers = [path.name for path in (calm / "checkpoints/60/weights").glob("ocdbt.process_*")]
    assert sorted(writers) == ["ocdbt.process_0", "ocdbt.process_1"]


def test_after_one_host_is_killed_the_run_goes_on_with_the_same_bits(config, calm, pair, tmp_path):
    hosts = pair("train", config, "--out", tmp_path)
    wait_until(tmp_path / "checkpoints/10", hosts)
    hosts[1].kill()
    assert "was lost" in ended(hosts[:1], status=1)[0]

    hosts, step = pair("train", config, "--out", tmp_path), Checkpoints(tmp_path).steps()[-1] + 10
    wait_until(tmp_path / f"checkpoints/{step}", hosts)
    hosts[0].terminate()
    assert "Resuming" in ended(hosts, status=128 + signal.SIGTERM)[0]
    np.testing.assert_equal(
        *(Checkpoints(run).read(step, for_training=True).parts for run in (tmp_path, calm))
    )
    assert column(tmp_path, "loss")[: step // 2] == column(calm, "loss")[: step // 2]


def test_the_run_goes_on_under_pmap_until_one_host_is_told_to_stop(config, calm, pair, tmp_path):
    moved = rewound(calm, tmp_path)
    hosts = pair("train", config, "--out", moved, "--set=parallel={strategy: pmap}")
    wait_until(moved / "checkpoints/20", hosts)
    hosts[1].send_signal(signal.SIGINT)
    first, _ = ended(hosts, status=128 + signal.SIGINT)
    assert f"Stopped, with step {last_checkpoint(moved).progress['step']} saved" in first
    losses = column(moved, "loss")
    np.testing.assert_allclose(losses, column(calm, "loss")[: len(losses)], rtol=1e-4)


def test_a_copy_that_spans_two_hosts_gives_the_outputs_of_one_device(config, calm, pair, tmp_path):
    moved, keys = rewound(calm, tmp_path), ["parallel={strategy: mesh, tensor: 2}", "decode.shards=2"]
    ended(pair("train", config, "--out", moved, *(f"--set={key}" for key in keys)))
    for name in ("loss", "valid_loss", "valid_bleu"):
        np.testing.assert_allclose(column(moved, name), column(calm, name), rtol=1e-4)
    sources, outputs = ((calm / "valid" / name).read_text() for name in ("source.txt", "output.txt"))
    assert (moved / "valid/output.txt").read_text() == outputs

    alone = s2sjax.load(moved, raw=True)  # on fewer devices than its config names
    assert alone.generate(sources.splitlines()) == outputs.splitlines()
    options = ["--raw", "--strategy=beam", "--batch-size=4"]  # so that rows are refilled
    hosts = pair("generate", moved, "--input", calm / "valid/source.txt", *options)
    first, second = (host.communicate(timeout=600)[0] for host in hosts)
    assert (first.splitlines(), second) == (alone.generate(sources.splitlines(), strategy="beam"), "")


def test_what_two_hosts_saved_trains_on_one_device(calm, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "validate", lambda *_, **__: {"loss": 1.0, "bleu": 1.0})
    monkeypatch.setattr(job, "evaluate", lambda *_: {})
    moved = rewound(calm, tmp_path)
    train(RunFolder(moved).read_config() | {"parallel": {}}, moved)
    np.testing.assert_allclose(column(moved, "loss"), column(calm, "loss"), rtol=1e-4)


def test_a_fault_on_one_host_ends_both_with_its_cause(config, pair, tmp_path):
    hosts = pair("train", config, "--out", tmp_path / "run", second=["--set=train.seed=1"])
    for printed in ended(hosts, status=2):
        assert "s2sjax: host 1: train.seed is 1 here and 0 on the first host" in printed
    assert not (tmp_path / "run").exists()
