import json
from pathlib import Path

import numpy as np
import pytest

from s2sjax import UserError
from s2sjax.parallel.config import ParallelConfig
from s2sjax.parallel.strategy import build_strategy
from tests.jobs import run

STRATEGIES = {
    "pmap": {},
    "data": {"strategy": "mesh"},
    "fsdp": {"strategy": "mesh", "fsdp": 8},
    "tensor": {"strategy": "mesh", "tensor": 8},
    "mixed": {"strategy": "mesh", "data": 2, "fsdp": 2, "tensor": 2},
}
STACK = {"layers": 1, "heads": 8, "feedforward": 64, "positions": "relative"}
RECURRENT = {"encoder": {"kind": "gru", "hidden": 32}, "decoder": {"kind": "gru", "hidden": 64}}
SHARES = {"pmap": 1, "data": 1, "fsdp": 1 / 8, "tensor": 1 / 8, "mixed": 1 / 4}
CASES = [
    (
        {"encoder": STACK, "decoder": STACK},
        {"optimizer": "muon", "scan_layers": True},
        ["fsdp", "mixed"],
    ),
    (RECURRENT, {"accumulate": 2}, ["pmap", "mixed"]),
    # Not pmap, under which each device draws its own masks for Flax's dropout.
    ("stock", {"optimizer": "muon"}, ["data", "fsdp", "tensor"]),
]


def test_every_strategy_follows_one_device_and_a_mesh_divides_the_state():
    cases = [(model, train, {name: STRATEGIES[name] for name in names}) for model, train, names in CASES]
    printed, _ = run(
        json.dumps(cases), module="tests.parallel.curves", devices=8, cwd=Path(__file__).parents[2]
    )
    for (model, _, names), results in zip(CASES, json.loads(printed), strict=True):
        for name in names:
            np.testing.assert_allclose(results[name]["losses"], results["one device"]["losses"], rtol=1e-4)
            shares = [results[name][part] for part in ("weights", "optimizer")]
            # The tables of relative positions stay whole.
            assert shares == pytest.approx([SHARES[name]] * 2, abs=0.015), (model, name)


@pytest.mark.parametrize(
    ("config", "message"),
    [({"strategy": "mesh", "fsdp": 3, "tensor": 5}, "needs 15 devices"), ({"fsdp": 2}, "add strategy: mesh")],
)
def test_a_mesh_that_cannot_be_made_is_refused_with_the_cause(config, message):
    with pytest.raises(UserError, match=message):
        build_strategy(ParallelConfig.parse(config))
