import contextlib
import gc
import ipaddress
import os
import socket
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import filelock
import pytest

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
# Whatever asks for a bucket or for credentials, in any process, finds a closed port on this machine.
os.environ |= dict.fromkeys(("STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"), "http://127.0.0.1:9")
os.environ["CLOUD_STORAGE_EMULATOR_ENDPOINT"] = "http://127.0.0.1:9"
os.environ |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"), "127.0.0.1:9")
os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
# Tiny models spend their time in the compiler.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
os.environ["XLA_FLAGS"] = "--xla_cpu_parallel_codegen_split_count=1"
if metadata.version("jaxlib").startswith("0.10."):  # it has an older code generator too, which starts sooner
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
# Each worker has one core, and a library's idle threads would spin on the other's.
os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# Importing and tracing make many objects and little garbage.
gc.set_threshold(100_000)
# One cache for all the processes of this test run. It is new, unless S2SJAX_TEST_CACHE names one to keep.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory()
    os.environ["XDG_CACHE_HOME"] = os.environ.get("S2SJAX_TEST_CACHE", _cache.name)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.path.join(os.environ["XDG_CACHE_HOME"], "xla")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
# Where `make test` puts XLA's GPU compiler.
sys.path.append(os.path.join(sys.prefix, "gpu-compiler"))


def pytest_configure(config):
    config.option.loadscopereorder = False  # or the files with few tests, which are the slow ones, come last


def pytest_collection_modifyitems(items):
    """Quick files go last, so that the workers end together."""
    items.sort(key=lambda item: item.path.parent.name in ("data", "metrics"))
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    """A test that looks up or calls another machine fails, before anything is sent."""
    look_up, connect = socket.getaddrinfo, socket.socket.connect

    def check(host):
        if host not in (None, "", "localhost", "0.0.0.0", "::", socket.gethostname()):
            with contextlib.suppress(ValueError):
                if ipaddress.ip_address(host).is_loopback:
                    return
            pytest.fail(f"a test reached for {host}")

    def checked_connect(self, address):
        if self.family != socket.AF_UNIX:
            check(address[0])
        return connect(self, address)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", lambda host, *a, **k: check(host) or look_up(host, *a, **k))
        patch.setattr(socket.socket, "connect", checked_connect)
        yield


@pytest.fixture(scope="module", autouse=True)
def _few_memory_maps():
    """Each compiled program holds some, and Linux allows a process 65,530."""
    if sys.platform == "linux" and len(Path("/proc/self/maps").read_bytes().splitlines()) > 40_000:
        from s2sjax.inference import programs

        programs.forget()
        gc.collect()


@pytest.fixture(scope="session")
def h100s():
    """Eight GPUs that can be compiled for, and run nothing."""
    pytest.importorskip("jax_plugins.xla_cuda13", reason="needs the gpu-compiler extra")
    from s2sjax.cloud.hardware import find_hardware
    from s2sjax.cloud.plan.devices import compile_devices

    return compile_devices(find_hardware("h100-8"))


@pytest.fixture(scope="session")
def t5_small():
    """The folder of the published t5-small. This download is the only request that leaves the machine."""
    fetch = "from s2sjax.pretrained.hub import find_folder; print(find_folder('google-t5/t5-small'))"
    done = subprocess.run([sys.executable, "-c", fetch], capture_output=True, text=True)
    if done.returncode:
        pytest.skip(f"t5-small cannot be downloaded: {done.stderr.splitlines()[-1]}")
    return done.stdout.splitlines()[-1]


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A finished run on the synthetic corpus, which tests may read but not change."""
    from tests.jobs import small_config, train

    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "shared-run"
    keys = {"steps": 150, "batch_tokens": 1500, "validate_every": 75, "checkpoint_every": 50}
    with filelock.FileLock(f"{folder}.lock"):  # the first worker to ask trains it for all
        if not (folder / "run/results.json").exists():
            folder.mkdir(exist_ok=True)
            train(small_config(folder, train=keys), folder / "run")
    return folder / "run"
