"""A job as a manifest for GKE. A ConfigMap carries the code and the config, so there is no image to build."""

import base64
import shlex
from typing import Any

from s2sjax.cloud.hardware import Slice
from s2sjax.cloud.launch.environment import Environment
from s2sjax.cloud.launch.gcloud import check_name
from s2sjax.cloud.launch.job import Job
from s2sjax.cloud.launch.wheel import PYTHON, Code
from s2sjax.data.yaml_values import dump_yaml
from s2sjax.errors import BAD_INPUT, TRY_AGAIN, UserError

_RESTARTS = 100
_LONGEST_NAME = 40  # a pod's name adds to it, and may have 63 characters
_CHIPS_A_NODE = 4  # as XPK builds even a 2x4 slice, which can also be one node
_PORTS = (8471, 8482)  # libtpu's and JAX's coordinator's


def jobset_manifest(
    name: str,
    hardware: Slice,
    job: Job,
    code: Code,
    environment: Environment,
    *,
    spot: bool,
    autopilot: bool,
    nodes: int | None = None,
) -> str:
    usual = max(1, hardware.chips // _CHIPS_A_NODE)
    if (nodes := nodes or usual) not in (possible := sorted({usual, hardware.workers})):
        raise UserError(f"a {hardware.name} has {' or '.join(map(str, possible))} nodes, not {nodes}")
    check_name("--tpu", name)
    if len(name) > _LONGEST_NAME:
        raise UserError(f"a JobSet's name may have {_LONGEST_NAME} characters, and {name} has {len(name)}")
    if job.files:
        raise UserError(f"a JobSet cannot carry {next(iter(job.files.values()))}; put it in a gs:// bucket")
    contents = {**code.files, **job.written}
    keys = {path: f"file-{number}" for number, path in enumerate(contents)}  # a key can have no slash
    files = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "binaryData": {keys[path]: base64.b64encode(content).decode() for path, content in contents.items()},
    }
    items = [{"key": key, "path": path} for path, key in keys.items()]
    pod = _pod(hardware, spot, autopilot) | {
        "containers": [_container(name, hardware.chips // nodes, job, code, environment, autopilot)],
        "volumes": [{"name": "job", "configMap": {"name": name, "items": items}}],
    }
    # A fault in the config or the data is one that a restart would only repeat.
    user_error = {"containerName": "train", "operator": "In", "values": [BAD_INPUT]}
    workers = {
        **dict.fromkeys(("parallelism", "completions"), nodes),
        "completionMode": "Indexed",
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": [{"action": "FailJob", "onExitCodes": user_error}]},
        "template": {"spec": pod},
    }
    own_pool = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "cloud.google.com/gke-nodepool"}
    give_up = {"name": "badInput", "action": "FailJobSet", "onJobFailureReasons": ["PodFailurePolicy"]}
    jobset = {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": name, "annotations": own_pool},
        "spec": {
            "failurePolicy": {"maxRestarts": _RESTARTS, "rules": [give_up]},
            "replicatedJobs": [{"name": "slice", "replicas": 1, "template": {"spec": workers}}],
        },
    }
    return dump_yaml(jobset, files).decode().rstrip()


def advice(name: str, out: str, environment: Environment) -> str:
    """Tells the user how to make the Secrets, fetch the results and stop the billing."""
    secret = "kubectl create secret generic {} --from-file=value=/dev/stdin"
    lines = [
        f'The pods read {variable} from a Secret: printf %s "${variable}" | '
        + secret.format(_secret_name(name, variable))
        for variable in environment.secrets
    ]
    lines.append(f"To get the results: {shlex.join(['s2sjax', 'launch', '--out', out, '--fetch', 'DIR'])}")
    lines.append(
        "Once created it is billed until it ends, and a node pool that does not scale down is billed even "
        f"then. To end it: kubectl delete jobset,configmap {name}"
    )
    return "\n".join(lines)


def _container(
    name: str, chips: int, job: Job, code: Code, environment: Environment, autopilot: bool
) -> dict[str, Any]:
    install = f"pip install -q --no-cache-dir -c constraints.txt {code.wheel_name}"
    script = f'{install} || exit {TRY_AGAIN}; exec python -u "$@"'
    variables: list[Any] = [{"name": key, "value": _literal(text)} for key, text in environment.plain.items()]
    for key in environment.secrets:
        # Optional, since a pod would wait for a missing one on its billed node.
        secret = {"name": _secret_name(name, key), "key": "value", "optional": True}
        variables.append({"name": key, "valueFrom": {"secretKeyRef": secret}})
    # Autopilot's default disk of 1 GiB would not hold the packages.
    room = {"ephemeral-storage": "50Gi"} if autopilot else {}
    asked = {"google.com/tpu": chips, **room}
    return {
        "name": "train",
        "image": f"python:{PYTHON}",
        "workingDir": "/job",
        "command": [_literal(word) for word in ("sh", "-c", script, "sh", *job.arguments)],
        "env": variables,
        "ports": [{"containerPort": port} for port in _PORTS],
        "resources": {"requests": asked, "limits": dict(asked)},
        "volumeMounts": [{"name": "job", "mountPath": "/job"}],
        **({} if autopilot else {"securityContext": {"privileged": True}}),
    }


def _pod(hardware: Slice, spot: bool, autopilot: bool) -> dict[str, Any]:
    labels = {"gke-tpu-accelerator": hardware.family.gke_label, "gke-tpu-topology": hardware.topology}
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 120,
        # Autopilot forbids the host's network, as it does a privileged container.
        **({} if autopilot else {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}),
        "nodeSelector": {
            f"cloud.google.com/{key}": value
            for key, value in (labels | ({"gke-spot": "true"} if spot else {})).items()
        },
        "tolerations": [
            {"key": key, "operator": "Exists"}
            for key in ["google.com/tpu", *["cloud.google.com/gke-spot"] * spot]
        ],
    }


def _secret_name(job: str, variable: str) -> str:
    return f"{job}-{variable.lower().replace('_', '-')}".rstrip("-")


def _literal(text: str) -> str:
    """Escapes the text, in which Kubernetes would expand $(NAME)."""
    return text.replace("$", "$$")
