import threading

import numpy as np
import orbax.checkpoint as ocp
import pytest

from s2sjax.runs.checkpoints import Checkpoint, Checkpoints, DamagedCheckpoint
from s2sjax.runs.checksums import weighted_sum
from s2sjax.runs.saver import Saver

TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)


def checkpoint(table):
    return Checkpoint({"weights": {"table": table}}, {"best_step": None})


def test_the_checksum_sees_every_bit_and_every_place():
    bits = TABLE.view(np.uint32)
    flipped = [
        bits ^ (np.eye(12, dtype=np.uint32)[at] << bit).reshape(3, 4) for at in range(12) for bit in range(32)
    ]
    tables = [bits, bits[::-1], bits[:, ::-1], *flipped]
    assert len({weighted_sum({"table": table}) for table in tables}) == len(tables)
    assert weighted_sum({"a": TABLE, "b": -TABLE}) != weighted_sum({"a": -TABLE, "b": TABLE})


def test_values_that_orbax_reads_without_complaint_are_still_checked(tmp_path):
    checkpoints = Checkpoints(tmp_path)
    saver = Saver(checkpoints, keep=2)
    for step in (1, 2):
        saver.start(step, checkpoint(TABLE * step))
    saver.wait()
    first, second = (checkpoints.path(step) / "record/metadata" for step in (1, 2))
    second.write_text(first.read_text())
    np.testing.assert_array_equal(checkpoints.read(1, for_training=True).parts["weights"]["table"], TABLE)
    with pytest.raises(DamagedCheckpoint):
        checkpoints.read(2, for_training=True)


def test_the_mean_of_adapted_checkpoints_is_the_mean_of_their_merged_weights(tmp_path):
    checkpoints, a, b = Checkpoints(tmp_path), TABLE[:1], TABLE[:, 1:2].copy()
    saver = Saver(checkpoints, keep=2)
    for step in (1, 3):
        weights = {"up.weight": TABLE, "up.lora_a.weight": step * a, "up.lora_b.weight": step * b}
        saver.start(step, Checkpoint({"weights": weights}, {"best_step": None}))
    saver.wait()
    np.testing.assert_allclose(checkpoints.weights("last:2", 2)["up.weight"], TABLE + (1 + 9) / 2 * b @ a)


def test_a_save_goes_on_in_the_background_and_the_old_checkpoint_stays_until_it_is_whole(
    tmp_path, monkeypatch
):
    checkpoints, table = Checkpoints(tmp_path), TABLE.copy()
    saver = Saver(checkpoints, keep=1)
    saver.start(1, checkpoint(table))
    saver.wait()
    release, finalize = threading.Event(), ocp.CompositeCheckpointHandler.finalize
    monkeypatch.setattr(
        ocp.CompositeCheckpointHandler, "finalize", lambda *given: release.wait(60) and finalize(*given)
    )
    saver.start(2, checkpoint(table))
    table += 1
    during = checkpoints.steps()
    release.set()
    saver.wait()
    assert (during, checkpoints.steps()) == ([1], [2])
    np.testing.assert_array_equal(checkpoints.latest(for_training=True).parts["weights"]["table"], TABLE)
