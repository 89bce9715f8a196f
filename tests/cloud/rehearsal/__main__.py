"""The example of docs/tpus.md from start to end, with no cloud: `make rehearsal`.

It installs with the network, and then goes on in a network namespace that holds only loopback.
"""

import json
import logging
import os
import re
import shlex
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
import time
import zipfile
from importlib import metadata
from pathlib import Path

import uv
import yaml

from tests.cloud import gcloud
from tests.cloud.rehearsal import publishers

ROOT = Path(__file__).parents[3]
TPU = ["--tpu=wmt", "--zone=us-central2-b"]
SECRET = "only-in-memory-0123"
OUTAGE_SECONDS = 75  # longer than gcsfs keeps trying
STACK = {"layers": 1, "heads": 2, "feedforward": 64}
WMT = {"tfds": "wmt14_translate/de-en", "columns": ["en", "de"]}
NEWS = {"tfds": "cnn_dailymail", "columns": ["article", "highlights"]}
SPLITS = ("train", "test")
TABLE = {
    "title": "A rehearsal",
    "paper": "None",
    "recipe": {
        "model": {"width": 32, "encoder": STACK, "decoder": STACK},
        "train": {"steps": 200, "batch_tokens": 400, "learning_rate": 0.02, "warmup_steps": 10}
        | {"checkpoint_every": 50},
        "parallel": {"strategy": "mesh"},
        "decode": {"beam_size": 2, "max_length": 20},
    },
    "columns": {"bleu": {"title": "BLEU"}, "perplexity": {"title": "Perplexity", "metric": "perplexity"}},
    "rows": {
        "wmt": {
            "title": "WMT14",
            "recipe": {"data": {s: WMT | {"split": s} for s in SPLITS}, "tokenizer": {"vocab_size": 200}},
        },
        "news": {
            "title": "CNN/Daily Mail",
            "recipe": {
                "data": {s: NEWS | {"split": s} for s in SPLITS},
                "tokenizer": {"kind": "word"},
                "prepare": {"lowercase": True},
            },
        },
    },
}


def install(work):
    """The user's environment, and a cache from which each worker can install its own with no network."""
    python, tool = f"--python={sys.executable}", uv.find_uv_bin()
    source = work / "source"
    shutil.rmtree(source, ignore_errors=True)
    shutil.copytree(ROOT / "s2sjax", source / "s2sjax")
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([tool, "venv", "-q", "--clear", python, work / "user"], check=True)
    subprocess.run([tool, "pip", "install", "-q", f"--python={work / 'user'}", f"{source}[tfds]"], check=True)

    # An empty libtpu, since the real one would look for a metadata server.
    (jax,) = metadata.distributions(name="jax", path=[str(next(work.glob("user/lib/*/site-packages")))])
    version = re.search(r"libtpu==([\d.]*\d)", " ".join(jax.requires))[1]
    (work / "wheels").mkdir(exist_ok=True)
    with zipfile.ZipFile(work / f"wheels/libtpu-{version}-py3-none-any.whl", "w") as wheel:
        about = f"libtpu-{version}.dist-info"
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: libtpu\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")
    subprocess.run([tool, "venv", "-q", "--clear", python, work / "warm"], check=True)
    (work / "overrides.txt").write_text(f"libtpu @ {next(work.glob('wheels/*.whl')).as_uri()}\n")
    wanted = [f"--override={work / 'overrides.txt'}", f"{source}[tpu]"]
    subprocess.run([tool, "pip", "install", "-q", f"--python={work / 'warm'}", *wanted], check=True)


def stand_ins(cloud, image):
    scripts = {
        "bin/gcloud": f'exec {shlex.join([sys.executable, "-IS", gcloud.__file__])} "$@"',
        "bin/ssh-add": "echo 256 SHA256:ours",
        "bin/ssh-keygen": "echo 256 SHA256:ours",
    }
    for name, text in scripts.items():
        (cloud / name).parent.mkdir(parents=True, exist_ok=True)
        (cloud / name).write_text(f"#!/bin/sh\n{text}\n")
        (cloud / name).chmod(0o755)
    (cloud / "image").mkdir()
    (cloud / "image/python3").symlink_to(Path(sys.executable).resolve())
    (cloud / "image/uv").symlink_to(uv.find_uv_bin())
    (cloud / "image/environment").write_text(json.dumps(image))


def emulator(away):
    """While `away` is set, it answers as Cloud Storage does in an outage."""
    from gcp_storage_emulator import server

    from tests.runs.bucket import send_generations

    def unless_away(answer):
        def handle(self):
            if not away.is_set():
                return answer(self)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(503)

        return handle

    for verb in [name for name in vars(server.RequestHandler) if name.startswith("do_")]:
        setattr(server.RequestHandler, verb, unless_away(getattr(server.RequestHandler, verb)))
    logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)  # it tells of each 404
    send_generations()
    socketserver.TCPServer.request_queue_size = 1024
    return server.create_server("127.0.0.1", 9023, in_memory=True, default_bucket="bucket")


def rehearse(work):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    from tests.runs.bucket import ADDRESS, CLIENTS

    shutil.rmtree(home := work / "home", ignore_errors=True)
    cloud, away = home / "cloud", threading.Event()
    installer = {"UV_OFFLINE": "1", "UV_OVERRIDE": str(work / "overrides.txt")}
    installer["UV_CACHE_DIR"] = subprocess.check_output([uv.find_uv_bin(), "cache", "dir"], text=True).strip()
    anywhere = CLIENTS | installer | {"JAX_PLATFORMS": "cpu", "LANG": "C.UTF-8"}
    stand_ins(cloud, anywhere | {"XDG_CACHE_HOME": str(home / "workers"), "JAX_NUM_CPU_DEVICES": "1"})
    user = anywhere | {"HOME": str(home), "CLOUD": str(cloud), "CLOUD_BUCKET": ADDRESS, "OURS": SECRET}
    user |= {"PATH": f"{cloud / 'bin'}:{work / 'user/bin'}:/usr/bin:/bin", "JAX_NUM_CPU_DEVICES": "2"}
    (home / "table.yaml").write_text(yaml.safe_dump(TABLE, sort_keys=False))

    def start(*words, **more):
        print(f"\n$ s2sjax {shlex.join(words)}", flush=True)
        return subprocess.Popen(
            ["s2sjax", *words], cwd=home, env=user | more, stdout=subprocess.PIPE, text=True
        )

    def finish(process):
        print(printed := process.communicate()[0], flush=True)
        assert process.returncode == 0, process.returncode
        return printed

    published = {"wmt14_translate": publishers.wmt(), "cnn_dailymail": publishers.cnn_dailymail()}
    (checksums,) = work.glob("user/lib/*/*/tensorflow_datasets/url_checksums")
    for record in checksums.glob("*.txt"):  # removed, not rewritten: each may be a link into uv's cache
        record.unlink()
    for name, files in published.items():
        publishers.register(files, checksums / f"{name}.txt")
    web = publishers.server(published["wmt14_translate"] | published["cnn_dailymail"])
    threading.Thread(target=web.serve_forever, daemon=True).start()
    (home / "site").mkdir()
    redirection = publishers.REDIRECTION.format(address=f"http://127.0.0.1:{web.server_port}/")
    (home / "site/sitecustomize.py").write_text(redirection)

    with emulator(away):
        bucket = gcloud.EmulatedBucket(ADDRESS)
        finish(start("prepare", "table.yaml", "--out=gs://bucket/data", PYTHONPATH=str(home / "site")))
        web.shutdown()

        def await_checkpoint(row):
            while not any(
                re.search(rf"runs/{row}-.*/checkpoints/\d+/commit_success", name) for name in bucket.names()
            ):
                assert launcher.poll() is None, "the launch ended early"
                time.sleep(0.3)

        job = ["table.yaml", "--prepared=gs://bucket/data", "--out=gs://bucket/wmt", "--env=OURS"]
        launcher = start("launch", *job, *TPU, "--hardware=v4-16", "--spot", "--queued")
        try:
            await_checkpoint("wmt")
            print("*** A pre-emption", flush=True)
            (cloud / "pre-emption").touch()
            subprocess.run(["gcloud", "compute", "tpus", "tpu-vm", "list", TPU[1], "--format=json"], env=user)
            assert not any(name.endswith("results.json") for name in bucket.names())
            await_checkpoint("news")
            print("*** An outage of the bucket", flush=True)
            away.set()
            time.sleep(OUTAGE_SECONDS)
            away.clear()
            printed = finish(launcher)
            assert not list(cloud.glob("disks/*/*/env/lib/*/site-packages/tensorflow"))
            assert "Finished at step 200" in finish(start("status", "gs://bucket/wmt"))

            (run,) = {name.split("/")[3] for name in bucket.names() if name.startswith("wmt/work/runs/wmt-")}
            beam = min(home.glob("wmt-results/work/outputs/wmt-*"), key=lambda at: b"forced" in recorded(at))
            model = [f"gs://bucket/wmt/work/runs/{run}", "--beam-size=2", "--max-length=20"]
            source, reference = beam / "source.txt", beam / "reference.txt"
            commands = {
                "scores": ["evaluate", *model, f"--source={source}", f"--reference={reference}"],
                "outputs": ["generate", *model, f"--input={source}"],
            }
            for name, command in commands.items():
                finish(start("launch", *TPU, f"--out=gs://bucket/{name}", "--", *command))
                assert (home / f"{name}-results/output.txt").read_text() == (beam / "output.txt").read_text()
            suite = ["bench", "suite"]
            finish(start("launch", *TPU, "--out=gs://bucket/suite", "--delete", "--", *suite))
            assert json.loads((home / "suite-results/suite.json").read_text())["finished"]
        finally:
            launcher.terminate()
            gcloud.switch_off(cloud)
        assert not any(SECRET.encode() in bucket.read(name) for name in bucket.names() if name[-1] != "/")

    state, calls = json.loads((cloud / "state").read_text()), (cloud / "calls").read_text()
    assert not state["nodes"] and not state["queues"] and calls.count('"create"') == 2 and SECRET not in calls
    # On CPU workers, gloo prints a line of its own first.
    assert printed.endswith(finish(start("reproduce", "table.yaml", "--out=local")))
    assert (home / "local/table.csv").read_text() == (home / "wmt-results/table.csv").read_text()
    print("The launched table equals the local one.")


def recorded(trial):
    return (trial / "record.json").read_bytes()


if __name__ == "__main__":
    folder = Path(sys.argv[1]).absolute()
    if sys.argv[2:] == ["installed"]:
        rehearse(folder)
    else:
        folder.mkdir(parents=True, exist_ok=True)
        install(folder)
        inside = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-", sys.executable]
        os.execvp("unshare", [*inside, "-m", "tests.cloud.rehearsal", str(folder), "installed"])
