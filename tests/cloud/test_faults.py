"""Faults that pass are told from bad input, whichever client meets them."""

import contextlib
import http.server
import os
import socket
import threading
from pathlib import Path
from unittest import mock

import filelock
import pytest
import requests

from s2sjax import machine
from s2sjax.data.catalog import Download, _fetch
from s2sjax.errors import UserError, exit_status
from s2sjax.files import explain_write_faults
from s2sjax.parallel import cluster
from s2sjax.runs.folder import RunFolder
from s2sjax.runs.metrics_writer import MetricsWriter


class Answering(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(int(self.path[1:]))

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def status_of(work):
    with pytest.raises(UserError) as raised:
        work()
    return exit_status(raised.value)


def test_a_publisher_that_is_down_or_busy_has_another_status_than_a_missing_file(tmp_path):
    def download(url):
        return status_of(lambda: _fetch(Download(url, "0" * 64), tmp_path / "file"))

    with serving(Answering) as address, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert download(f"http://127.0.0.1:{deaf.getsockname()[1]}/") == 75
        assert [download(f"{address}/{code}") for code in (503, 429, 404, 403)] == [75, 75, 2, 2]


def test_so_has_a_bucket():
    from aiohttp import ServerDisconnectedError
    from gcsfs.retry import HttpError

    def write(fault):
        with explain_write_faults("gs://bucket/run"):
            raise fault

    passing = [HttpError({"code": 503}), ServerDisconnectedError(), requests.ReadTimeout()]
    lasting = [HttpError({"code": 401}), OSError("Forbidden"), BrokenPipeError(), FileNotFoundError()]
    assert [status_of(lambda f=fault: write(f)) for fault in passing + lasting] == [75] * 3 + [2] * 4
    assert exit_status(filelock.Timeout("another trainer's")) == 2


def test_and_so_has_a_download_of_tfds_which_gives_its_status_in_words():
    faults = [
        Exception(f"Failed to get url https://a.invalid/b.tgz. HTTP code: {code}.") for code in (503, 404)
    ]
    assert [exit_status(fault) for fault in faults] == [75, 2]


@pytest.mark.parametrize(
    ("backend", "count", "cached"), [("gpu", 2, False), ("gpu", 1, True), ("tpu", 2, True)]
)
def test_gpu_hosts_never_wait_for_one_that_found_its_program_in_a_cache(monkeypatch, backend, count, cached):
    """Only the first host writes JAX's cache, and by default XLA's autotuning waits for every host."""
    monkeypatch.setattr(os, "environ", {"JAX_COMPILATION_CACHE_DIR": ""})
    monkeypatch.setattr(machine, "_tune_allocator", mock.Mock())
    machine.prepare_process(distributed=True)
    monkeypatch.setattr(cluster, "hosts", mock.Mock(count=lambda: count))
    monkeypatch.setattr(cluster, "jax", fake := mock.Mock(default_backend=lambda: backend))
    for name in ("signal", "_watch"):
        monkeypatch.setattr(cluster, name, mock.Mock())
    with cluster.joined("127.0.0.1:1", count, 0):
        assert os.environ["XLA_FLAGS"] == "--xla_gpu_shard_autotuning=false"
    assert (mock.call("jax_enable_compilation_cache", False) not in fake.config.update.mock_calls) == cached


def test_a_failed_upload_of_metrics_is_made_up_for_by_the_next(tmp_path, monkeypatch):
    folder = RunFolder(run := tmp_path / "bucket")
    with monkeypatch.context() as patch:
        patch.setattr("s2sjax.files.is_remote", lambda _: True)
        curves = MetricsWriter(folder, 0)
    curves.write(1, {"loss": 2.0})
    curves.flush()  # there is no such folder yet
    Path(run, "tensorboard").mkdir(parents=True)
    curves.write(2, {"loss": 1.0})
    curves.flush()
    assert len((run / "metrics.jsonl").read_text().splitlines()) == 2
