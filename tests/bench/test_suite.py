import json
import math
import time
import venv

import jax.numpy as jnp
import psutil
import pytest

from s2sjax import UserError, platforms
from s2sjax.bench import devices
from s2sjax.bench.process import OutOfTime, Process
from s2sjax.bench.suite import checks, plan, reference
from s2sjax.bench.suite.plan import Part
from s2sjax.bench.suite.run import run_suite
from s2sjax.bench.training.ours import Ours
from s2sjax.bench.training.workload import Workload
from s2sjax.models.config import ModelConfig
from tests import cudnn, warm
from tests.models import zoo


def test_the_suite_checks_and_times_what_it_can_and_a_crash_loses_nothing_else(tmp_path, monkeypatch):
    warm.everywhere(monkeypatch)
    monkeypatch.setitem(plan._PACKAGES, "absent", ("no_such_package",))
    size = plan.SMALL._replace(width=64, layers=1, vocab_size=128)
    parts = [Part("decoding", system, "float32", 8, plan.VARIED) for system in ("broken", "absent", "s2sjax")]
    record = run_suite(tmp_path, 60, size, parts)

    broken, absent, ours = record["parts"]
    assert [row["status"] for row in record["parts"]] == ["failed", "skipped", "done"]
    assert record["faults"] == [broken["reason"]]
    assert [check["passed"] for check in ours["checks"]] == [True] * 3 and 0.7 < ours["live_rows"] < 1
    assert len(set(" ".join(record["expected"]["decoding"]["outputs"]).split())) > 8  # not one for each
    assert json.loads((tmp_path / "suite.json").read_text())["parts"] == record["parts"]
    page = (tmp_path / "suite.md").read_text()
    assert all(text in page for text in (f"{ours['tokens_per_second']:,.0f}", absent["reason"], "8 of 8"))
    with pytest.raises(UserError, match="in use"):
        run_suite(tmp_path, 60)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"extra_tokens": [-1, 0]}, "tokens more or fewer than asked for"),
        ({"log_probs": [-99.99]}, "error in log-probability"),
        ({"outputs": ["a", "x", "x"]}, "outputs that differ"),
        ({"losses": [9, 8.01]}, "error in loss"),
        ({"losses": [9, math.nan]}, "error in loss"),
        ({"gradient_norms": [1, math.inf]}, "the number of gradients that are not finite"),
    ],
)
def test_a_wrong_result_fails_its_check(change, cause):
    right = {
        "extra_tokens": [0],
        "ids": [],
        "log_probs": [-100],
        "outputs": ["a", "b", "c"],
        "losses": [9, 8],
    }
    right["gradient_norms"] = [1, 1]
    part, found = Part("", "s2sjax", "float32", 8), right | change
    made = checks.check_decoding(part, found, right, lambda ids: [-100]) + checks.check_training(
        part, found, right
    )
    assert [check["name"] for check in made if not check["passed"]] == [cause]


@pytest.mark.parametrize("size", [plan.FULL, plan.SMALL])
def test_the_suites_rows_are_packed_and_some_padding_sees_no_key(size):
    rows = reference.packed_rows(size)
    for ids, segments in (rows[:2], rows[2:4]):
        assert ((ids > 0) == (segments > 0)).all() and (segments == 0).any() and (segments.max(1) > 1).all()
    sees_a_key = (rows.target_segments[:, :, None] == rows.source_segments[:, None]).any(-1)
    assert sees_a_key[rows.target_segments > 0].all() and not sees_a_key.all()
    assert size.row_length % 128 == 64 and not any(count % len(rows.seeds) for count in size.rows)


def test_the_suite_would_catch_cudnns_nan(monkeypatch):
    def unguarded(queries, keys, values, own, other, bias, *, causal):
        mask = own[:, None, :, None] == other[:, None, None]
        arrays = (x.swapaxes(1, 2) for x in (queries, keys, values))
        return cudnn.attention(*arrays, bias, jnp.tril(mask) if causal else mask, scale=1.0).swapaxes(1, 2)

    half = zoo.transformer(key_size=8, layers=1)
    model = ModelConfig.parse({"width": 16, "encoder": half, "decoder": half, "dropout": 0})
    train = {"precision": "bfloat16", "fused_attention": True}
    settings = {"model": model.model_dump(), "train": train, "parallel": {}, "vocab_size": 16}
    rows = reference.packed_rows(plan.SMALL._replace(vocab_size=16))
    cudnn.stand_in(monkeypatch)
    monkeypatch.setattr(platforms, "_cudnn", unguarded)
    trainer = Ours(Workload(settings | {"unknown": 2, "start": 0}, reference._random_weights(model, 16), []))
    trainer.arrange()
    found = {"losses": trainer.train([rows]), "gradient_norms": trainer.gradient_norms}
    made = checks.check_training(Part("training", "s2sjax", "bfloat16", 4), found, found)
    assert [check["passed"] for check in made] == [True, False]  # the loss alone shows nothing yet


def test_a_wave_keeps_within_the_cores_and_the_memory():
    parts = plan.parts_for("gpu", plan.FULL)
    waves = plan.in_waves(parts, 6, 30e9)
    assert sorted(part for wave in waves for part in wave) == sorted(set(parts))
    assert max(map(len, waves)) == 6
    assert all(sum(part.device_bytes for part in wave) <= 30e9 for wave in waves)
    assert plan.in_waves(parts, 1, 0) == [[part] for part in parts]


def test_a_process_that_is_late_is_ended():
    before = psutil.Process().children()
    with pytest.raises(OutOfTime):
        Process("sleeper", "signal:pause", deadline=time.monotonic() + 0.2)
    assert psutil.Process().children() == before


def test_systems_that_take_turns_get_one_device_and_never_share_a_tpu(monkeypatch):
    def peers_device(platform, has_gpu):
        monkeypatch.setattr(devices, "first_device", lambda: {"platform": platform})
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
        visible = devices.shared_device(["s2sjax", "torch"])["CUDA_VISIBLE_DEVICES"]
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return devices.peer_device(has_gpu=has_gpu), visible

    assert peers_device("gpu", has_gpu=True) == ("cuda", "2")
    assert peers_device("cpu", has_gpu=True) == ("cpu", "")
    for platform, cause in (("gpu", "this build of the peer cannot"), ("tpu", "one process at a time")):
        with pytest.raises(UserError, match=cause):
            peers_device(platform, has_gpu=False)
    assert devices.shared_device(["s2sjax"]) == {}


def test_another_python_needs_no_s2sjax_and_sees_none_of_our_packages(tmp_path):
    venv.create(tmp_path, symlinks=True)
    bare = {"python": str(tmp_path / "bin/python"), "environment": {"PYTHONPATH": None}}
    with Process("peer", "s2sjax.errors", **bare) as peer:
        assert peer.call("first_line", ValueError("é\nmore")) == "ValueError: é"
    with pytest.raises(UserError, match=r"peer stopped: .*No module named 'torch'; install .*--peer-python"):
        Process("peer", "s2sjax.bench.transformers_model:TransformersModel", "folder", **bare)
