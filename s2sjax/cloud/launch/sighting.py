"""What gcloud's listings say about one TPU."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from s2sjax.cloud.launch.gcloud import Order

Record = dict[str, Any]

# None of these can be started again.
_LOST = ("PREEMPTED", "TERMINATED", "SUSPENDED", "FAILED")


class Sighting(NamedTuple):
    phase: Literal["ready", "changing", "lost"]
    state: str  # in Google's words
    order: Order  # what would make another like it
    queue: str | None  # the queued resource that it came from
    workers: int
    reason: str  # why its queued resource failed


def sight(name: str, queues: Sequence[Record], nodes: Sequence[Record]) -> Sighting | None:
    node = next((node for node in nodes if _last(node["name"]) == name), {})
    # Only a request for this TPU alone, since deleting a request deletes all its TPUs.
    queue = next((one for one in queues if [spec.get("nodeId") for spec in _specs(one)] == [name]), {})
    if not node and not queue:
        return None
    waiting = queue.get("state", {})
    state = waiting.get("state", "ACTIVE")
    if state == "ACTIVE":
        state = node.get("state", "UNKNOWN") if node else "TERMINATED"
    asked = node or _specs(queue)[0]["node"]
    scheduling = asked.get("schedulingConfig", {})
    spot = "spot" in queue or bool(scheduling.get("spot") or scheduling.get("preemptible"))
    return Sighting(
        "ready" if state == "READY" else "lost" if state in _LOST else "changing",
        state,
        Order(asked.get("acceleratorType", ""), asked.get("runtimeVersion", ""), spot, bool(queue)),
        _last(queue["name"]) if queue else None,
        len(node.get("networkEndpoints", ())) // max(1, len(node.get("networkConfigs", ()))),
        " ".join(waiting.get("failedData", {}).get("error", {}).get("message", "").split()),
    )


def _specs(queue: Record) -> list[Record]:
    return queue.get("tpu", {}).get("nodeSpec", [])


def _last(path: str) -> str:
    return path.rpartition("/")[2]
