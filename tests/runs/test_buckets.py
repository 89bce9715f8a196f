import subprocess
import sys
from pathlib import Path

import pytest

from s2sjax import UserError
from s2sjax.runs.folder import RunFolder


def offline(*command):
    """Runs it in a network namespace, from which no client's look-up can leave."""
    return subprocess.run(
        ["sh", "-c", """exec unshare -rn sh -c 'ip link set lo up && exec "$@"' - "$@" """, "-", *command],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=300,  # TensorStore would retry for much longer at an emulator that has gone
    )


def test_a_run_on_a_bucket_trains_falls_back_resumes_and_decodes(tmp_path):
    pytest.importorskip("gcp_storage_emulator")
    if offline("true").returncode:
        pytest.skip("this system gives us no network namespace")
    finished = offline(sys.executable, "-m", "tests.runs.bucket", tmp_path)
    assert finished.returncode == 0, finished.stderr[-4000:]


@pytest.mark.parametrize("address", ["s3://bucket/run", "https://example.org/run", "gs://"])
def test_any_other_address_is_refused(address):
    with pytest.raises(UserError, match="neither on a mounted file system nor at gs://BUCKET"):
        RunFolder(address)
