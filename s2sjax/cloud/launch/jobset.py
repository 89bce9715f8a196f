"""A job as a manifest for GKE. A ConfigMap carries the code and the config, so there is no image to build."""

import base64
from typing import Any

import yaml

from s2sjax.cloud.hardware import Slice
from s2sjax.cloud.launch.gcloud import check_name
from s2sjax.cloud.launch.job import Job
from s2sjax.cloud.launch.wheel import PYTHON, Code
from s2sjax.errors import UserError

_RESTARTS = 100
_LONGEST_NAME = 40  # a pod's name adds to it, and may have 63 characters


def jobset_manifest(name: str, hardware: Slice, job: Job, code: Code, *, spot: bool) -> str:
    check_name("--tpu", name)
    if len(name) > _LONGEST_NAME:
        raise UserError(f"a JobSet's name may have {_LONGEST_NAME} characters, and {name} has {len(name)}")
    if job.files:
        raise UserError(f"a JobSet cannot carry {next(iter(job.files.values()))}; put it in a gs:// bucket")
    files = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {"config.yaml": job.config.decode(), "constraints.txt": code.constraints},
        "binaryData": {code.wheel_name: base64.b64encode(code.wheel).decode()},
    }
    # Status 2 is a fault in the config or the data, which a restart would only repeat.
    user_error = {"containerName": "train", "operator": "In", "values": [2]}
    workers = {
        "parallelism": hardware.workers,
        "completions": hardware.workers,
        "completionMode": "Indexed",
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": user_error}]},
        "template": {"spec": _pod(name, hardware, job, code, spot)},
    }
    own_pool = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"}
    give_up = {"action": "FailJobSet", "onJobFailureReasons": ["PodFailurePolicy"]}
    jobset = {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": name, "annotations": own_pool},
        "spec": {
            "failurePolicy": {"maxRestarts": _RESTARTS, "rules": [give_up]},
            "replicatedJobs": [{"name": "slice", "replicas": 1, "template": {"spec": workers}}],
        },
    }
    return yaml.safe_dump_all([jobset, files], sort_keys=False).rstrip()


def _pod(name: str, hardware: Slice, job: Job, code: Code, spot: bool) -> dict[str, Any]:
    labels = {"gke-tpu-accelerator": hardware.family.gke_label, "gke-tpu-topology": hardware.topology}
    script = f'pip install -q -c constraints.txt {code.wheel_name} || exit 1; exec python -u "$@"'
    container = {
        "name": "train",
        "image": f"python:{PYTHON}",
        "workingDir": "/job",
        # Kubernetes would expand $(NAME), and reads $$ as $.
        "command": [word.replace("$", "$$") for word in ("sh", "-c", script, "sh", *job.arguments)],
        "resources": {"limits": {"google.com/tpu": hardware.chips // hardware.workers}},
        "volumeMounts": [{"name": "job", "mountPath": "/job"}],
    }
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 120,
        "hostNetwork": True,
        "dnsPolicy": "ClusterFirstWithHostNet",
        "nodeSelector": {
            f"cloud.google.com/{key}": value
            for key, value in (labels | ({"gke-spot": "true"} if spot else {})).items()
        },
        "tolerations": [
            {"key": key, "operator": "Exists"}
            for key in ["google.com/tpu", *["cloud.google.com/gke-spot"] * spot]
        ],
        "containers": [container],
        "volumes": [{"name": "job", "configMap": {"name": name}}],
    }
