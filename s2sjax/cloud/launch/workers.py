"""The launcher's side of the agent: each worker's state, and its log."""

import base64
import contextlib
import json
import logging
import re
from typing import NamedTuple

from s2sjax.cloud.launch.environment import Environment
from s2sjax.cloud.launch.gcloud import Commands, GcloudOutage, run

_log = logging.getLogger(__name__)


class WorkerStatus(NamedTuple):
    worker: str
    payload: str | None  # of its latest attempt
    attempt: int  # 0 before the first
    running: bool
    more: bool  # whether there is log still to send
    printed: int  # bytes of standard output, once it has ended
    exit: int | None = None  # none if it is running, or went down with its machine
    ended: float = 0.0
    stopped: bool = False

    @property
    def failed(self) -> bool:
        return not self.running and self.exit != 0


class Workers:
    """Follows one attempt's logs, from their start."""

    def __init__(self, commands: Commands, count: int, environment: Environment) -> None:
        self._commands, self._count, self._redacted = commands, count, environment.redacted
        self._printed: dict[str, bytes] = {}
        self._offsets: dict[str, int] = {}
        self._unfinished: dict[str, bytes] = {}
        self.last_words: dict[str, str] = {}

    @property
    def printed(self) -> str:
        """The job's standard output, which only one of the workers writes."""
        return self._redacted(max(self._printed.values(), key=len, default=b"").decode(errors="replace"))

    def reports(self, *, logs: bool = True) -> list[WorkerStatus]:
        answer = run(self._commands.agent("status", json.dumps(self._offsets)), timeout=300)
        reports, gaps, self._printed = {}, set(), {}
        for line in answer.split("\n"):
            # A line may be a login script's, or broken by another worker's. The next poll asks again.
            with contextlib.suppress(ValueError, TypeError, KeyError):
                record = json.loads(line)
                if "out" in record:
                    before = self._printed.get(record["worker"], b"")
                    self._printed[record["worker"]] = before + base64.b64decode(record["out"])
                elif "log" not in record:
                    reports[record["worker"]] = WorkerStatus(**record)
                elif record["at"] != self._offsets.get(record["worker"], 0):
                    gaps.add(record["worker"])
                elif logs:
                    self._show(record["worker"], record["at"], base64.b64decode(record["log"]))
        if len(reports) != self._count:
            raise GcloudOutage(f"only {len(reports)} of {self._count} workers answered")
        gaps |= {name for name in reports if reports[name].printed != len(self._printed.get(name, b""))}
        return [report._replace(more=report.more or name in gaps) for name, report in sorted(reports.items())]

    def _show(self, worker: str, at: int, chunk: bytes) -> None:
        self._offsets[worker] = at + len(chunk)
        *lines, self._unfinished[worker] = (self._unfinished.get(worker, b"") + chunk).split(b"\n")
        for line in (self._redacted(line.decode(errors="replace")).rstrip() for line in lines):
            _log.info(f"[{short_name(worker)}] {line}" if self._count > 1 else line)
            # Libraries may log on their way out, after our own message.
            if line and not self.last_words.get(worker, "").startswith("s2sjax: "):
                self.last_words[worker] = line


def short_name(worker: str) -> str:
    """Shortens a host's name, such as `t1v-n-ID-w-0`, to `worker 0`."""
    return re.sub(r"^.*-w-(\d+)$", r"worker \1", worker)
