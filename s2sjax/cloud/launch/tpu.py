"""Manages one named TPU: reuses it, creates it, and replaces it when it is lost."""

import dataclasses
import json
import logging
import re
import shlex
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from s2sjax.cloud.hardware import DEFAULT, Slice, find_slice, known_slice
from s2sjax.cloud.launch.gcloud import Commands, GcloudError, GcloudOutage, TpuSpec, run
from s2sjax.errors import TransientError, UserError
from s2sjax.parallel.config import ParallelConfig
from s2sjax.retries import pause, with_retries

MAX_FAILED_POLLS = 30  # in a row
LONGEST_POLL_PAUSE = 80  # seconds

Record = dict[str, Any]

# None of these can be started again.
_LOST = ("PREEMPTED", "TERMINATED", "SUSPENDED", "FAILED")

_log = logging.getLogger(__name__)


class TpuStatus(NamedTuple):
    """What gcloud's listings say about one TPU."""

    phase: Literal["ready", "changing", "lost"]
    state: str  # in Google's words
    spec: TpuSpec  # what would make another like it
    queue: str | None  # the queued resource that it came from
    workers: int
    reason: str  # why its queued resource failed
    account: Record  # the `email` of its service account, and its `scope`


def read_status(name: str, queues: Sequence[Record], nodes: Sequence[Record]) -> TpuStatus | None:
    node = next((node for node in nodes if _last(node["name"]) == name), {})
    # Only a request for this TPU alone, since deleting a request deletes all its TPUs.
    queue = next((one for one in queues if [each.get("nodeId") for each in _node_specs(one)] == [name]), {})
    if not node and not queue:
        return None
    waiting = queue.get("state", {})
    state = waiting.get("state", "ACTIVE")
    if state == "ACTIVE":
        state = node.get("state", "UNKNOWN") if node else "TERMINATED"
    asked = node or _node_specs(queue)[0]["node"]
    scheduling = asked.get("schedulingConfig", {})
    spot = "spot" in queue or bool(scheduling.get("spot") or scheduling.get("preemptible"))
    return TpuStatus(
        "ready" if state == "READY" else "lost" if state in _LOST else "changing",
        state,
        TpuSpec(asked.get("acceleratorType", ""), asked.get("runtimeVersion", ""), spot, bool(queue)),
        _last(queue["name"]) if queue else None,
        # A worker has an endpoint on each network.
        len(node.get("networkEndpoints", ())) // max(1, len(node.get("networkConfigs", ()))),
        " ".join(waiting.get("failedData", {}).get("error", {}).get("message", "").split()),
        asked.get("serviceAccount", {}),
    )


def new_spec(hardware: Slice | None, spot: bool, queued: bool, flags: Sequence[str]) -> TpuSpec:
    hardware = hardware or find_slice(DEFAULT)
    if not hardware.family.runtime:
        raise UserError(f"gcloud cannot create a {hardware.name}, which only GKE offers; add --write jobset")
    for flag in flags:
        if not flag.startswith("--"):
            raise UserError(f"--create-flag takes a flag of gcloud's, as --NAME=VALUE, not {flag!r}")
        if flag.startswith("--project="):  # the TPU would be made where no other command looks for it
            raise UserError(f"give {flag} to launch itself, and not through --create-flag")
    return TpuSpec(hardware.accelerator_type, hardware.family.runtime, spot, queued, tuple(flags))


class Tpu:
    def __init__(
        self, commands: Commands, spec: TpuSpec, *, any_hardware: bool, meshes: Sequence[ParallelConfig] = ()
    ) -> None:
        """With `any_hardware`, a TPU that exists is used, and replaced, whatever its type."""
        self.commands, self.spec, self._any_hardware = commands, spec, any_hardware
        self._meshes = meshes
        self.exists: bool | None = None  # None while that is not known
        self.is_unused = False  # we made it, and have started nothing on it
        self._reached = False  # gcloud has answered once
        self._held = False  # the TPU has been ready once
        self._unanswered = False  # a request to create it got no answer, so it may yet appear

    @property
    def reminder(self) -> str:
        at = self.commands
        options = [*["--project", at.project or ""] * bool(at.project), *["--tunnel-through-iap"] * at.tunnel]
        command = shlex.join(["s2sjax", "launch", "--tpu", at.name, "--zone", at.zone, *options, "--delete"])
        return f"{'' if self.exists else 'If it exists, '}{at.name} is billed until it is deleted: {command}"

    def poll(self) -> TpuStatus | None:
        """Asks gcloud for the TPU's status. Returns None if there is no such TPU."""
        # The queue first: by the time that it is active, its TPU is listed.
        listings = (self.commands.list_queues(), self.commands.list_nodes())
        queues, nodes = with_retries(
            lambda: [json.loads(run(command, timeout=120)) for command in listings],
            MAX_FAILED_POLLS,
            # Once gcloud has worked, any failure is taken to be transient.
            when=lambda error: self._reached or isinstance(error, GcloudOutage),
            longest_pause=LONGEST_POLL_PAUSE,
        )
        seen = read_status(self.commands.name, queues, nodes)
        self._reached, self._unanswered = True, self._unanswered and not seen
        self.exists = None if self._unanswered else bool(seen)
        return seen

    def acquire(self) -> TpuStatus:
        """Creates or replaces the TPU if need be, and waits until it is ready, however long a queue takes."""
        name, created, told = self.commands.name, False, ""
        while True:
            seen = self.poll()
            if seen is None:
                created = self._create(again=created)
            elif seen.phase == "lost":
                self._adopt(seen)
                _log.warning(f"{name} is {seen.state}, so it is being deleted")
                self._remove(seen)
                if created and seen.state == "FAILED" and not (self._held and _is_shortage(seen.reason)):
                    raise UserError(f"the request for {name} failed: {_with_advice(seen.reason)}")
            else:
                self._adopt(seen)
                self._check(seen)
                if seen.phase == "ready":
                    self._held = True
                    return seen
                if seen.state != told:
                    _log.info(f"Waiting for {name}, which is {(told := seen.state)}")
            pause()

    def delete(self) -> None:
        if seen := self.poll():
            _log.info(f"Deleting {self.commands.name}")
            self._remove(seen)
        else:
            _log.info(f"There is no {self.commands.name} in {self.commands.zone}")

    def _remove(self, seen: TpuStatus | None) -> None:
        """Deletes until the TPU is gone. A request refuses while it is provisioning, which may take hours."""
        refusals, told = 0, ""
        while seen:
            try:
                if seen.state != "DELETING":
                    run(self.commands.delete(seen.queue))
            except GcloudError as error:
                if seen.phase != "changing" and (refusals := refusals + 1) == MAX_FAILED_POLLS:
                    raise
                if seen.state != told:
                    _log.warning(f"{error}; trying until it is gone, while it is {(told := seen.state)}")
            if seen := self.poll():
                pause(min(refusals, 3))
                seen = self.poll()

    def _create(self, *, again: bool) -> bool:
        """Asks for the TPU. Returns False if that is to be tried again."""
        self._check_meshes()
        kind = "spot " * self.spec.spot + self.spec.accelerator_type
        self.exists, self.is_unused = None, True  # Google carries on even if we are interrupted
        # A launcher that is killed outright has no last line.
        _log.info(f"Creating {self.commands.name}, a {kind}. {self.reminder.replace('If it', 'Once it')}")
        try:
            run(self.commands.create(self.spec))
        except GcloudError as error:
            self._unanswered |= isinstance(error, GcloudOutage)
            if not again and self.poll():  # it may be only the answer that was lost
                return True
            if isinstance(error, GcloudOutage) and self._held:
                _log.warning(f"{error}; trying again")
                return False
            if not _is_shortage(str(error)):
                raise type(error)(_with_advice(str(error))) from None
            if not self._held:
                raise TransientError(f"{error} (--queued waits for capacity)") from None
            _log.warning(f"{error} Trying again.")  # as is usual just after a pre-emption
            return False
        return True

    def _check_meshes(self) -> None:
        if hardware := known_slice(self.spec.accelerator_type):
            for mesh in self._meshes:
                hardware.check_mesh(mesh)

    def _adopt(self, seen: TpuStatus) -> None:
        """Makes any replacement like the TPU that exists."""
        ours, theirs = self.spec, seen.spec
        self.spec = dataclasses.replace(
            theirs if self._any_hardware else ours,
            spot=ours.spot or theirs.spot,
            queued=ours.queued or theirs.queued,
            flags=ours.flags,
        )

    def _check(self, seen: TpuStatus) -> None:
        name, found, wanted = self.commands.name, seen.spec.accelerator_type, self.spec.accelerator_type
        if found != wanted:
            raise UserError(f"{name} exists as a {found}, not a {wanted}; choose another name with --tpu")
        self._check_meshes()
        if seen.state == "STOPPED":
            raise UserError(f"{name} is stopped; start it with gcloud, or choose another name with --tpu")


def _with_advice(reason: str) -> str:
    """Explains a lack of quota for serving, on which a v5e of up to 8 chips draws."""
    if "serving" in reason.lower():
        return f"{reason} (--hardware v5e-16 and larger draw on the quota for training)"
    return reason or "no reason was given"


def _is_shortage(reason: str) -> bool:
    return bool(re.search("capacity|stockout", reason, re.IGNORECASE))


def _node_specs(queue: Record) -> list[Record]:
    return queue.get("tpu", {}).get("nodeSpec", [])


def _last(path: str) -> str:
    return path.rpartition("/")[2]
