"""Uses a bucket of a local emulator. It needs a process of its own, in a network that holds only loopback."""

import os
import socket
import socketserver
import sys
from pathlib import Path

ADDRESS = "http://127.0.0.1:9023"
CLIENTS = {
    "STORAGE_EMULATOR_HOST": ADDRESS,
    "TENSORSTORE_GCS_HTTP_URL": ADDRESS,
    "CLOUD_STORAGE_EMULATOR_ENDPOINT": ADDRESS,  # ArrayRecord's
    # These keep the clients from looking for credentials, or asking Google what kind of bucket it is.
    "FSSPEC_GCS_TOKEN": "anon",
    "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
    "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
    "TENSORSTORE_GCS_BACKEND": "gcs",
}
os.environ.update(CLIENTS)


def main(scratch):
    import numpy as np
    from etils import epath

    import s2sjax
    from tests.jobs import last_checkpoint, records, small_config, train

    corpus = {"path": "gs://bucket/pairs.tsv", "header": False}
    keys = {"steps": 15, "schedule": "constant", "checkpoint_every": 5}
    config = small_config(scratch, data={"train": corpus, "hold_out": {}}, train=keys)
    run = epath.Path("gs://bucket/run")
    epath.Path("gs://bucket/pairs.tsv").write_bytes((scratch / "pairs.tsv").read_bytes())
    train(config, run)
    whole = last_checkpoint(run)

    (run / "results.json").unlink()
    (run / "checkpoints/15/weights/manifest.ocdbt").write_bytes(b"damaged")
    (run / "checkpoints/20/record/metadata").write_text("never committed")
    train(config, run)
    assert {entry.name for entry in (run / "checkpoints").iterdir()} == {"10", "15", "unreadable-15"}
    np.testing.assert_equal(last_checkpoint(run).parts, whole.parts)
    assert [record["step"] for record in records(run)] == [5, 10, 15]
    assert any((run / "tensorboard").iterdir())
    assert len(s2sjax.load(str(run)).generate(["a b"], strategy="greedy", max_length=4)) == 1


def stream_text(scratch):
    """Reads raw text of each format from the bucket, in ranges."""
    from etils import epath

    from tests.data.shards import SUFFIXES, write_shard
    from tests.data.test_streaming import DOCUMENTS, corpus

    for suffix in SUFFIXES:
        content = write_shard(scratch / f"a{suffix}", DOCUMENTS).read_bytes()
        epath.Path(f"gs://bucket/text/a{suffix}").write_bytes(content)
        own = corpus(f"gs://bucket/text/*{suffix}", length=128)
        found = [text for block in range(len(own)) for stripe in own.read(own[block]) for text in stripe]
        assert sorted(found) == sorted(DOCUMENTS), suffix
    assert len(corpus("gs://bucket/text").shards) == len(SUFFIXES)


def send_generations():
    """As Cloud Storage does with a download. TensorStore needs it to write a manifest a second time."""
    from gcp_storage_emulator.handlers import objects

    download = objects.download

    def with_generation(request, response, storage):
        download(request, response, storage)
        if response.status < 300:
            stored = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            response["x-goog-generation"] = stored["generation"]

    objects.download = with_generation


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    from gcp_storage_emulator.server import create_server

    send_generations()
    socketserver.TCPServer.request_queue_size = 1024  # it serves one at a time, and TensorStore opens many
    with create_server("127.0.0.1", 9023, in_memory=True, default_bucket="bucket"):
        main(Path(sys.argv[1]))
        stream_text(Path(sys.argv[1]))
