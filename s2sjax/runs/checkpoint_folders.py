"""The folders under `checkpoints/`: which are whole, and how one goes without ever being seen half gone.

On a disk, Orbax writes under another name and then renames. A bucket cannot rename a folder in one
move, so there a checkpoint is whole only while it has the file that Orbax writes last.
"""

import itertools
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from s2sjax.files import explain_read_faults, explain_write_faults, is_remote

_COMMITTED = "commit_success.txt"
# A step's folder, also while it is being written or removed. Any other, such as `200-keep`, is the user's.
_OWN_NAME = re.compile(r"(0|[1-9][0-9]*)(\.removed|\.orbax-checkpoint-tmp(-\d+)?)?")


class CheckpointFolders:
    def __init__(self, run: Path) -> None:
        self.run, self._remote = run, is_remote(run)
        self._folder = (run if self._remote else run.absolute()) / "checkpoints"

    def path(self, step: int) -> Path:
        return self._folder / str(step)

    def steps(self) -> list[int]:
        with explain_read_faults(self._folder):
            return sorted(int(entry.name) for entry in self._numbered() if self._is_whole(entry))

    def keep_only(self, steps: Collection[int | None]) -> None:
        """Removes all others, and whatever a killed process left half done."""
        with explain_write_faults(self._folder):
            for entry in self._numbered():
                if not self._is_whole(entry):
                    self._remove(entry)
            for step in self.steps():
                if step not in steps:
                    self._remove(self._withdrawn(step))

    def set_aside_after(self, step: int) -> None:
        """Those that proved damaged. They are not removed, as some of their arrays may still be of use."""
        with explain_write_faults(self._folder):
            for later in self.steps():
                if later > step:
                    aside = self._unused(f"unreadable-{later}")
                    if self._remote:
                        _copy(self.path(later), aside)
                        self._remove(self._withdrawn(later))
                    else:
                        self.path(later).rename(aside)

    def _unused(self, name: str) -> Path:
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        return next(self._folder / each for each in names if not (self._folder / each).exists())

    def _numbered(self) -> list[Path]:
        # To `is_dir`, a bucket that cannot be reached has no such folder, and the run would start afresh.
        present = self._folder.exists() if self._remote else self._folder.is_dir()
        entries = self._folder.iterdir() if present else ()
        return [entry for entry in entries if _OWN_NAME.fullmatch(entry.name)]

    def _is_whole(self, entry: Path) -> bool:
        return entry.name.isdecimal() and (not self._remote or (entry / _COMMITTED).exists())

    def _withdrawn(self, step: int) -> Path:
        if not self._remote:
            return self.path(step).rename(self._folder / f"{step}.removed")
        (self.path(step) / _COMMITTED).unlink()
        return self.path(step)

    def _remove(self, entry: Path) -> None:
        if entry.exists():
            entry.rmtree() if self._remote else shutil.rmtree(entry)  # type: ignore[attr-defined]


def _copy(source: Any, target: Any) -> None:
    """On a bucket, where a folder may list a placeholder for itself."""
    if not source.is_dir():
        source.copy(target)
        return
    for entry in set(source.iterdir()) - {source}:
        _copy(entry, target / entry.name)
