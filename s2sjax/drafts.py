"""Keeps the hidden drafts through which files and folders are written whole or not at all.

A draft is a folder that holds the content and a lock. Its name shows that s2sjax made it, and the lock, which
the system frees however a process ends, tells a live writer's from a killed one's.
"""

import contextlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import filelock

_NAME = re.compile(r"\.(.*)\.s2sjax-[0-9a-f]{16}\.part", re.DOTALL)
_LONGEST_STEM = 50  # characters, so that the name of any file's draft is within 255 bytes
_CONTENT, _LOCK = "content", "lock"
_SECONDS_TO_LOCK = 60
_NO_LOCK = (OSError, NotImplementedError)  # it is held, or the file system has none


@contextlib.contextmanager
def draft_in(folder: Path, name: str) -> Iterator[Path]:
    """Gives a path at which to make a file or a folder. What is still there afterwards is removed."""
    remove_abandoned_drafts(folder, name)
    draft = folder / f".{name[:_LONGEST_STEM]}.s2sjax-{secrets.token_hex(8)}.part"
    draft.mkdir()
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, draft, ignore_errors=True)
        with contextlib.suppress(*_NO_LOCK):
            stack.enter_context(filelock.FileLock(draft / _LOCK).acquire(blocking=False))
        yield draft / _CONTENT


def remove_abandoned_drafts(folder: Path, name: str | None = None) -> None:
    """Removes the drafts of killed processes: those of `name`, or all."""
    for draft in folder.glob(".*.s2sjax-*.part"):
        parts = _NAME.fullmatch(draft.name)
        if parts and (name is None or parts[1] == name[:_LONGEST_STEM]) and not draft.is_symlink():
            with contextlib.suppress(*_NO_LOCK):
                held = set(os.listdir(draft))
                # Until there is content, its writer may be about to take the lock.
                is_new = _CONTENT not in held and time.time() - draft.stat().st_mtime < _SECONDS_TO_LOCK
                if held <= {_CONTENT, _LOCK} and not is_new:
                    with filelock.FileLock(draft / _LOCK).acquire(blocking=False):
                        pass  # no writer comes back to a draft, and Windows cannot remove a held lock
                    shutil.rmtree(draft)
