"""Every gcloud command that a launch uses, and how one is run."""

import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path

from s2sjax.errors import TransientError, UserError

AGENT = Path(__file__).with_name("agent.py")
REMOTE_AGENT = "s2sjax-agent.py"
REMOTE_ENVIRONMENT = "s2sjax-environment.json"

_NAME = r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?"
_PROJECT = r"[a-z0-9][a-z0-9.:-]*"
# A pre-empted VM closes no connection, so SSH has to find out that it is gone.
_SSH_OPTIONS = ("-oConnectTimeout=10", "-oServerAliveInterval=10")

_TRANSIENT = re.compile(
    r"UNAVAILABLE|DEADLINE_EXCEEDED|ConnectionError|TransportError|(HTTPError|code|status)\W*(429|50[0234])"
    r"|Connection (refused|reset|closed)|timed out|return code \[255\]"
)
# Weights and corpora stay in the bucket. They are large, and cost money to bring out.
_NOT_RESULTS = r"(.*/)?(checkpoints|corpora|tensorboard)/.*"

Command = list[str]


class GcloudError(UserError):
    """A command failed. The TPU may have been taken away, or the error may be transient."""


class GcloudOutage(GcloudError, TransientError):
    """Google or a worker did not answer."""


@dataclass(frozen=True)
class TpuSpec:
    """The kind of TPU to create."""

    accelerator_type: str
    runtime: str
    spot: bool = False
    queued: bool = False
    flags: tuple[str, ...] = ()

    def flag(self, name: str) -> str:
        """The value of one of the `flags`, or an empty string."""
        return dict(flag.partition("=")[::2] for flag in self.flags).get(name, "")


@dataclass(frozen=True)
class Commands:
    """Builds the gcloud commands for one TPU."""

    name: str
    zone: str
    project: str | None = None
    tunnel: bool = False  # through IAP, which only gcloud's alpha commands offer

    def __post_init__(self) -> None:
        check_name("--tpu", self.name)
        check_name("--zone", self.zone)
        if self.project is not None and not re.fullmatch(_PROJECT, self.project):
            raise UserError(f"--project takes the id of a project, not {self.project!r}")

    def list_queues(self) -> Command:
        return self._of("queued-resources", "list", "--format=json")

    def list_nodes(self) -> Command:
        """Lists the zone's TPUs. `describe` would fail alike for a missing TPU and a missing network."""
        return self._of("tpu-vm", "list", "--format=json")

    def default_account(self) -> Command:
        """Prints the service account that workers get when none is named."""
        wanted = "--format=value(defaultServiceAccount)"
        return ["gcloud", "compute", "project-info", "describe", wanted, *self._common]

    def create(self, spec: TpuSpec) -> Command:
        flags = [f"--accelerator-type={spec.accelerator_type}", *["--spot"] * spec.spot, *spec.flags]
        if spec.queued:
            node = [f"--node-id={self.name}", f"--runtime-version={spec.runtime}"]
            return self._of("queued-resources", "create", self.name, *node, *flags)
        return self._of("tpu-vm", "create", self.name, f"--version={spec.runtime}", *flags)

    def delete(self, queue: str | None) -> Command:
        if queue:
            return self._of("queued-resources", "delete", queue, "--force")
        return self._of("tpu-vm", "delete", self.name)

    def copy_agent(self) -> Command:
        return self._scp(str(AGENT), f"{self.name}:{REMOTE_AGENT}")

    def copy_environment(self, file: Path) -> Command:
        return self._scp(str(file), f"{self.name}:{REMOTE_ENVIRONMENT}")

    def copy_payload(self, payload: Path) -> Command:
        return self._scp("--recurse", str(payload), f"{self.name}:.")

    def agent(self, *arguments: str) -> Command:
        """Runs `agent.py` on all workers. What a user wrote travels in the payload, and never here."""
        remote = shlex.join(["python3", REMOTE_AGENT, *arguments])
        options = [f"--ssh-flag={option}" for option in _SSH_OPTIONS]
        return self._to_workers("ssh", self.name, f"--command={remote}", *options)

    def _scp(self, *arguments: str) -> Command:
        options = [f"--scp-flag={option}" for option in _SSH_OPTIONS]
        return self._to_workers("scp", *arguments, *options)

    def _to_workers(self, *arguments: str) -> Command:
        return self._of("tpu-vm", *arguments, "--worker=all", *["--tunnel-through-iap"] * self.tunnel)

    def _of(self, *arguments: str) -> Command:
        # With a tunnel every command is alpha, so that the first one shows if that component is missing.
        group = ["gcloud", *["alpha"] * self.tunnel, "compute", "tpus"]
        return [*group, *arguments, f"--zone={self.zone}", *self._common]

    @property
    def _common(self) -> list[str]:
        return [*[f"--project={self.project}"] * bool(self.project), "--quiet"]


def storage(*arguments: str, account: str = "") -> Command:
    """Builds a `gcloud storage` command, which acts as that service account or else as the user."""
    acting = [f"--impersonate-service-account={account}"] * bool(account)
    return ["gcloud", "storage", *arguments, *acting, "--quiet"]


def copy_results(out: str, folder: Path) -> Command:
    return storage("rsync", out, str(folder), "--recursive", f"--exclude={_NOT_RESULTS}")


def check_name(flag: str, name: str) -> None:
    if not re.fullmatch(_NAME, name):
        raise UserError(
            f"{flag} takes up to 63 small letters, digits and hyphens, from a letter on, not {name!r}"
        )


def run(command: Command, timeout: float | None = None) -> str:
    """Runs a command and returns its standard output. A transient failure is a `GcloudOutage`."""
    title = " ".join([word for word in command if word not in ("alpha", "compute", "tpus")][:3])
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout, errors="replace"
        )
    except FileNotFoundError:
        raise GcloudError("gcloud is not on PATH; install the Google Cloud CLI and log in") from None
    except subprocess.TimeoutExpired:
        raise GcloudOutage(f"{title} gave no answer in {timeout} seconds") from None
    if done.returncode:
        _, marked, reason = done.stderr.rpartition("ERROR: ")
        reason = re.sub(r"^\(gcloud[\w.-]*\)", "", reason) if marked else reason[-300:]
        message = f"{title} failed: {' '.join(reason.split()) or f'status {done.returncode}'}"
        raise (GcloudOutage if done.returncode == 255 or _TRANSIENT.search(message) else GcloudError)(message)
    return done.stdout
