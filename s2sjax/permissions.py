"""Tells whether another user could have put something in a folder, or could swap the folder itself."""

import contextlib
import os
import stat
import sys
from pathlib import Path

_MOST_LINKS = 40  # as Linux follows


def exposure(path: Path, within: Path | None = None) -> str | None:
    """Says how another user can change what `path` holds, or gives None if no one can.

    `path`, and `within` if given, must be the user's alone. The folders and links on the way there may also
    be root's, and a folder there may be open to all if it is sticky, as /tmp is. What is missing is safe.
    """
    if sys.platform == "win32":  # where a profile is its user's alone, and modes tell nothing
        return None
    try:
        steps = [(step, False) for step in _way_to(path.absolute())]
        steps += [(Path(os.path.realpath(own)), True) for own in (within or path, path)]
        return next(filter(None, (_fault(step, own=own) for step, own in steps)), None)
    except OSError as error:
        return f"{error.filename} cannot be read"


def make_private(folder: Path) -> None:
    """Makes a folder and its missing parents, for the user alone whatever the umask is."""
    for each in (*reversed(folder.parents), folder):
        if not each.is_dir():
            each.mkdir(mode=0o700, exist_ok=True)


def _way_to(path: Path, links: int = _MOST_LINKS) -> list[Path]:
    """Every folder and link that the system passes through on its way to `path`."""
    way = []
    for step in (*reversed(path.parents), path):
        way.append(Path(os.path.realpath(step.parent), step.name))
        if links and step.is_symlink():
            way += _way_to(step.parent / step.readlink(), links - 1)
    return way


def _fault(path: Path, *, own: bool) -> str | None:
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if status.st_uid != os.geteuid() and (own or status.st_uid != 0):
        return f"another user owns {path}"
    if stat.S_ISLNK(status.st_mode) or (status.st_mode & stat.S_ISVTX and not own):
        return None
    by_group = status.st_mode & stat.S_IWGRP and (not _is_own_group(status.st_gid) or _has_access_list(path))
    return f"other users can write to {path}" if by_group or status.st_mode & stat.S_IWOTH else None


def _is_own_group(group_id: int) -> bool:
    """Whether it is the user's private group, which many systems pair with a umask of 002.

    Root's group never is, since container platforms put arbitrary users in it.
    """
    import grp
    import pwd

    with contextlib.suppress(KeyError):
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(group_id)
        return group_id == user.pw_gid != 0 and {group.gr_name, *group.gr_mem} == {user.pw_name}
    return False


def _has_access_list(path: Path) -> bool:
    """Whether it has a POSIX ACL, under which the group's bits stand for everyone whom that names."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return "system.posix_acl_access" in os.listxattr(path)
    return False
