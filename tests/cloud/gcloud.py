"""A stand-in for `gcloud compute tpus` and `gcloud storage`. Workers are local processes, each with a home.

Its flags are among those of gcloud 588.0.0, and it refuses any other. The folder `CLOUD` holds its state,
and files there bring trouble about: see `main`.
"""

import contextlib
import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

EVERYWHERE = {"--zone=", "--project=", "--quiet", "--format="}
CREATING = {"--accelerator-type=", "--spot", "--service-account=", "--scopes=", "--internal-ips"}
FLAGS = {
    "tpu-vm list": set(),
    "tpu-vm create": CREATING | {"--version="},
    "tpu-vm delete": set(),
    "tpu-vm ssh": {"--worker=", "--command=", "--ssh-flag="},
    "tpu-vm scp": {"--worker=", "--recurse", "--scp-flag="},
    "queued-resources list": set(),
    "queued-resources create": CREATING | {"--runtime-version=", "--node-id="},
    "queued-resources delete": {"--force"},
}
TYPES = {
    "v4-8": ("tpu-ubuntu2204-base", 1),
    "v4-16": ("tpu-ubuntu2204-base", 2),
    "v5litepod-8": ("v2-alpha-tpuv5-lite", 1),
    "v5litepod-16": ("v2-alpha-tpuv5-lite", 4),
}
NO_CAPACITY = "There is no more capacity in the zone"
DEFAULT_ACCOUNT = "1-compute@developer.gserviceaccount.com"


def fail(reason):
    sys.exit(f"ERROR: (gcloud.compute.tpus) {reason}")


def happens(cloud, trouble):
    """Once for each time that the file is made, or as often as the number in it says."""
    with contextlib.suppress(FileNotFoundError):
        if (times := int((cloud / trouble).read_text() or 1)) > 1:
            (cloud / trouble).write_text(str(times - 1))
        else:
            (cloud / trouble).unlink()
        return True
    return False


def switch_off(cloud):
    """With no warning, and the disks go too."""
    for started in cloud.glob("disks/*/s2sjax-state/current"):
        record = json.loads(started.read_text())
        if not (started.parent / f"{record['attempt']}.end").exists():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(record["group"], signal.SIGKILL)
    shutil.rmtree(cloud / "disks", ignore_errors=True)


def boot(cloud, node):
    workers = TYPES[node["acceleratorType"]][1]
    for worker in range(workers):
        (cloud / f"disks/{worker}").mkdir(parents=True)
    # A worker has an endpoint on each of two networks.
    networks = {"networkEndpoints": [{"ipAddress": "127.0.0.1"}] * 2 * workers, "networkConfigs": [{}, {}]}
    return node | {"state": "READY"} | networks


def create(cloud, state, name, flags, queued):
    if state["nodes"] or state["queues"]:
        fail("ALREADY_EXISTS")
    kind, runtime = flags["--accelerator-type"], flags["--runtime-version" if queued else "--version"]
    if TYPES[kind][0] != runtime:
        fail(f"{runtime} does not run on a {kind}")
    if kind == "v5litepod-8" and happens(cloud, "training-quota"):
        fail("Quota limit 'TPUV5sLitepodServingPerProjectPerZoneForTPUAPI' has been exceeded")
    state["private"] = ["yes"] * ("--internal-ips" in flags)
    place, node_id = f"projects/p/locations/{flags['--zone']}", flags["--node-id"] if queued else name
    node = {"name": f"{place}/nodes/{node_id}", "acceleratorType": kind, "runtimeVersion": runtime}
    node["serviceAccount"] = {"email": flags.get("--service-account", DEFAULT_ACCOUNT)}
    if queued:
        queue = {"name": f"{place}/queuedResources/{name}", "state": {"state": "ACCEPTED"}}
        queue["tpu"] = {"nodeSpec": [{"nodeId": node_id, "node": node}]}
        state["queues"] = [queue | ({"spot": {}} if "--spot" in flags else {})]
    elif happens(cloud, "shortage"):
        fail(NO_CAPACITY)
    else:
        state["nodes"] = [boot(cloud, node | {"schedulingConfig": {"spot": "--spot" in flags}})]
    if happens(cloud, "lost-answer"):
        fail("DEADLINE_EXCEEDED")


def advance(cloud, state):
    for queue in state["queues"]:
        if queue["state"]["state"] == "ACCEPTED":
            queue["state"] = {"state": "WAITING_FOR_RESOURCES"}
        elif queue["state"]["state"] == "WAITING_FOR_RESOURCES" and happens(cloud, "refusal"):
            queue["state"] = {"state": "FAILED", "failedData": {"error": {"message": "over quota"}}}
        elif queue["state"]["state"] == "WAITING_FOR_RESOURCES":
            queue["state"] = {"state": "PROVISIONING"}
        elif queue["state"]["state"] == "PROVISIONING" and not happens(cloud, "slowness"):
            queue["state"] = {"state": "ACTIVE"}
            state["nodes"] = [boot(cloud, queue["tpu"]["nodeSpec"][0]["node"])]


def homes(cloud, state, name, flags):
    if [(node["name"].split("/")[-1], node["state"]) for node in state["nodes"]] != [(name, "READY")]:
        fail(f"{name} is missing, or in a state in which it cannot be used")
    every = sorted(cloud.glob("disks/*"))
    if len(every) > 1 and (cloud / "other-key").exists():
        fail("SSH Key is not present in the SSH agent")
    if (state.get("private") and "--tunnel-through-iap" not in flags) or happens(cloud, "firewall"):
        fail("[/usr/bin/ssh] exited with return code [255].")
    return every if flags.get("--worker") == "all" else every[:1]


def ssh(cloud, workers, command):
    """The cluster is always named, as loopback, so that JAX looks for none."""
    cluster = {
        "S2SJAX_COORDINATOR": f"127.0.0.1:{os.environ.get('CLOUD_PORT', 8482)}",
        "S2SJAX_PROCESSES": str(len(workers)),
        "PATH": f"{cloud / 'image'}:/usr/bin:/bin",
        "TPU_SKIP_MDS_QUERY": "1",
    }
    # SSH passes on nothing of the launcher's environment. The image has its own.
    image = {"CLOUD": str(cloud)} | json.loads((cloud / "image/environment").read_text())
    sessions = []
    for home in workers:
        own = {"HOME": str(home), "HOSTNAME": f"t1v-n-0-w-{home.name}", "S2SJAX_PROCESS_ID": home.name}
        keys = {"cwd": home, "env": image | cluster | own, "stdout": subprocess.PIPE, "text": True}
        sessions.append(subprocess.Popen(["/bin/sh", "-c", command], **keys))
    print(*(session.communicate()[0] for session in sessions), sep="", end="")
    return max(session.returncode for session in sessions)


def main(cloud, arguments):
    with (cloud / "calls").open("a") as calls:
        print(json.dumps(["gcloud", *arguments]), file=calls)
    if arguments[0] == "storage":
        return storage(cloud, *arguments[1:])
    if arguments[:4] == ["compute", "project-info", "describe", "--format=value(defaultServiceAccount)"]:
        return print(DEFAULT_ACCOUNT)
    alpha = {"--tunnel-through-iap"} if arguments[0] == "alpha" else set()
    arguments = arguments[len(alpha) :]
    verb, names, flags = " ".join(arguments[2:4]), [], {}
    assert arguments[:2] == ["compute", "tpus"]
    for argument in arguments[4:]:
        flag, equals, value = argument.partition("=")
        if not argument.startswith("-"):
            names.append(argument)
        elif flag + equals in FLAGS[verb] | EVERYWHERE | (alpha if verb[-3:] in ("ssh", "scp") else set()):
            flags[flag] = value
        else:
            fail(f"unrecognized arguments: {argument}")
    if "--zone" not in flags or happens(cloud, "logout"):
        fail("You do not currently have an active account selected")
    if happens(cloud, "outage"):
        fail("UNAVAILABLE: the zone cannot be reached")

    with (cloud / "calls").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        saved = cloud / "state"
        state = json.loads(saved.read_text()) if saved.exists() else {"nodes": [], "queues": []}
        if happens(cloud, "pre-emption"):
            switch_off(cloud)
            state["nodes"] = [] if state["queues"] else [state["nodes"][0] | {"state": "PREEMPTED"}]
            state["queues"] = [queue | {"state": {"state": "SUSPENDED"}} for queue in state["queues"]]
        try:
            return act(cloud, state, verb, names, flags)
        finally:
            saved.write_text(json.dumps(state))


class Bucket:
    """gs://bucket, as a folder."""

    def __init__(self, cloud):
        self.root = cloud / "objects"

    def names(self):
        return [path.relative_to(self.root).as_posix() for path in self.root.rglob("*") if path.is_file()]

    def read(self, name):
        return (self.root / name).read_bytes()

    def write(self, name, content):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(content)

    def remove(self, name):
        (self.root / name).unlink()


class EmulatedBucket:
    """gs://bucket, at an emulator on loopback."""

    def __init__(self, address):
        assert address.startswith("http://127.0.0.1:")
        self.address = address

    def call(self, method, path, name="", query="", content=None):
        from urllib import parse, request

        url = f"{self.address}/{path}{parse.quote(name, safe='')}{query}"
        headers = {"Content-Type": "application/octet-stream"}
        try:
            return request.urlopen(request.Request(url, content, headers, method=method)).read()
        except OSError as error:
            fail(f"ConnectionError: {error}")

    def names(self):
        return [
            item["name"] for item in json.loads(self.call("GET", "storage/v1/b/bucket/o")).get("items", ())
        ]

    def read(self, name):
        return self.call("GET", "download/storage/v1/b/bucket/o/", name, "?alt=media")

    def write(self, name, content):
        # The emulator cannot take an empty body.
        self.call(
            "POST", "upload/storage/v1/b/bucket/o?uploadType=media&name=", name, content=content or b"\n"
        )

    def remove(self, name):
        self.call("DELETE", "storage/v1/b/bucket/o/", name)


def storage(cloud, verb, *arguments):
    names = [word for word in arguments if not word.startswith("--")]
    flags = dict(word.partition("=")[::2] for word in arguments if word.startswith("--"))
    account = flags.pop("--impersonate-service-account", None)
    assert flags.keys() <= {"--quiet"} | ({"--recursive", "--exclude"} if verb == "rsync" else set())
    (url,) = (name for name in names if name.startswith("gs://"))
    if happens(cloud, "bucket-outage"):
        fail("HTTPError 503: Backend Error")
    if account and (cloud / "no-impersonation").exists():
        fail(f"PERMISSION_DENIED: Failed to impersonate [{account}].")
    if (cloud / f"denies-{account or 'user'}").exists():
        right = {"cp": "create", "rm": "delete"}.get(verb, "get")
        fail(f"HTTPError 403: {account or 'user'} does not have storage.objects.{right} access.")
    if not url.startswith("gs://bucket/"):
        fail(f"gs://{url.split('/')[2]} not found: 404.")
    emulator, name = os.environ.get("CLOUD_BUCKET"), url.removeprefix("gs://bucket/")
    bucket = EmulatedBucket(emulator) if emulator else Bucket(cloud)
    if verb == "cp":
        return bucket.write(name, Path(names[0]).read_bytes())
    found = [each for each in bucket.names() if each == name or each.startswith(f"{name}/")]
    if verb == "rsync":
        for inner in (each.removeprefix(f"{name}/") for each in found):
            if not re.match(flags["--exclude"], inner) and not inner.endswith("/"):
                Path(names[1], inner).parent.mkdir(parents=True, exist_ok=True)
                Path(names[1], inner).write_bytes(bucket.read(f"{name}/{inner}"))
    elif not found:
        fail("One or more URLs matched no objects.")
    elif verb == "rm":
        bucket.remove(name)
    else:
        print({"cat": lambda: bucket.read(name).decode(), "ls": lambda: url}[verb]())


def act(cloud, state, verb, names, flags):
    queued = verb.startswith("queued-resources")
    if verb.endswith("list"):
        assert flags["--format"] == "json"
        print(json.dumps(state["queues" if queued else "nodes"]))
        if not queued:
            advance(cloud, state)
    elif verb.endswith("create"):
        create(cloud, state, *names, flags, queued)
    elif verb.endswith("delete"):
        if happens(cloud, "busy"):
            fail("another operation is in progress")
        if any(queue["state"]["state"] == "PROVISIONING" for queue in state["queues"]):
            fail("DeleteQueuedResource is not supported when state is PROVISIONING")
        if [one["name"].split("/")[-1] for one in state["queues" if queued else "nodes"]] != names:
            fail("NOT_FOUND")
        if "--quiet" not in flags or (state["queues"] and "--force" not in flags):
            fail("it is not deleted without a confirmation, nor from under its queued resource")
        switch_off(cloud)
        state.update(nodes=[], queues=[])
    elif verb.endswith("scp"):
        source, (name, remote) = Path(names[0]), names[1].split(":")
        for home in homes(cloud, state, name, flags):
            if "--recurse" in flags:
                shutil.copytree(source, home / remote / source.name, dirs_exist_ok=True)
            else:
                shutil.copy(source, home / remote)
    else:
        workers = homes(cloud, state, *names, flags)
        if " status " not in flags["--command"]:  # as if the connection broke at its very end
            ssh(cloud, workers, flags["--command"])
        return ssh(cloud, workers, flags["--command"])


if __name__ == "__main__":
    sys.exit(main(Path(os.environ["CLOUD"]), sys.argv[1:]))
