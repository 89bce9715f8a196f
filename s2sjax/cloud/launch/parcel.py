"""The folder that is copied to every worker: the code, the config and the files that it names."""

import hashlib
import json
from pathlib import Path

import platformdirs

from s2sjax.cloud.launch.job import Job
from s2sjax.cloud.launch.wheel import PYTHON, Code
from s2sjax.data.output import explain_write_faults, write_whole


def pack(job: Job, code: Code) -> Path:
    """Its name is a hash of its contents, by which a later launch knows its own job on a TPU.

    Corpora are only linked into it, since scp follows links.
    """
    orders = {"python": PYTHON, "wheel": code.wheel_name, "arguments": job.arguments}
    written = code.files | {"config.yaml": job.config, "orders.json": json.dumps(orders).encode()}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in written.items()}
    for name, path in job.files.items():
        with path.open("rb") as file:
            hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256(json.dumps(hashes).encode()).hexdigest()
    folder = platformdirs.user_cache_path("s2sjax").absolute() / "launch" / f"s2sjax-{digest[:12]}"
    with explain_write_faults(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in written.items():
            write_whole(folder / name, content)
        for name, path in job.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to(path)
    return folder
