import json
import sys

import jax
import numpy as np
import pytest

from s2sjax import UserError
from s2sjax.bench.display import format_training
from s2sjax.bench.training.run import check_peer
from s2sjax.training.flops import matmul_flops
from s2sjax.training.run_config import RunConfig
from tests import warm
from tests.jobs import run, saved, small_config

GRU = {"encoder": {"kind": "gru", "hidden": 8}, "decoder": {"kind": "gru", "hidden": 16}}


@pytest.mark.parametrize("model", [{}, GRU], ids=["transformer", "gru"])
def test_pytorch_follows_our_loss_curve_and_the_figures_follow_from_the_batches(tmp_path, monkeypatch, model):
    pytest.importorskip("torch")
    monkeypatch.setenv("CXX", "none")  # PyTorch takes minutes to compile
    train = {"buckets": 1, "weight_decay": 0.1, "warmup_steps": 3}
    config = saved(small_config(tmp_path, model=model | {"dropout": 0}, train=train), tmp_path)
    options = ["--peer=torch", "--steps=4", "--repeats=2", "--json", f"--trace={tmp_path / 'trace'}"]
    options.append(f"--peer-python={sys.executable}")
    warm.everywhere(monkeypatch)
    report = json.loads(run("bench", "train", config, *options)[0])

    (ours, theirs), work = report["systems"].values(), report["work"]
    np.testing.assert_allclose(ours["losses"], theirs["losses"], rtol=1e-4)
    assert ours["losses"][1] < 0.9 * ours["losses"][0]
    assert work["tokens"] / (4 * 400) == pytest.approx(1 - work["padding"], abs=0.15)
    ratio = ours["tokens_per_second"] / theirs["tokens_per_second"]
    assert report["ratio"]["torch"] == pytest.approx(ratio, abs=1e-3)
    assert f"{report['ratio']['torch']:.2f}x torch" in format_training(report)
    assert any((tmp_path / "trace").rglob("*.xplane.pb"))


def test_flops_count_each_matmul_as_often_as_it_runs():
    def loop(x, w):
        return jax.lax.scan(jax.jit(lambda x, _: (x @ w @ w.T, None)), x, length=7)

    assert matmul_flops(jax.make_jaxpr(loop)(np.ones((2, 3)), np.ones((3, 5))).jaxpr) == 7 * 2 * (
        2 * 2 * 3 * 5
    )


@pytest.mark.parametrize(
    ("peer", "sections", "cause"),
    [
        ("fairseq", {}, "unknown peer 'fairseq'"),
        ("torch", {"model": {"pointer": True}}, r"model\.pointer to be False"),
        ("torch", {"model": {"preset": "lstm-attention"}}, r"model\.encoder\.kind to be gru"),
        ("torch", {"train": {"optimizer": "muon"}}, r"train\.optimizer to be adam"),
    ],
)
def test_a_config_under_which_the_peer_would_do_other_work_is_refused(peer, sections, cause):
    with pytest.raises(UserError, match=cause):
        check_peer(peer, RunConfig.parse({"data": {"train": {"path": "pairs.tsv"}}, **sections}))
