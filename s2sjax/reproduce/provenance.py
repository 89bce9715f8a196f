"""Records what a figure was made from, in a form that can be published."""

import functools
import hashlib
import json
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

COMMIT = "S2SJAX_COMMIT"  # set by `launch`, since its workers have no checkout

_PACKAGE = Path(__file__).parent.parent
_PATH_KEYS = ("source", "target", "path", "references", "pretrained", "model", "data_dir", "glossary")


@functools.cache
def commit() -> str:
    """Returns the running code's commit, with `+changes` if the package has uncommitted edits."""
    if launched := os.environ.get(COMMIT):
        return launched
    try:
        _git("ls-files", "--error-unmatch", "__init__.py")  # or we are only installed inside a repository
        return _git("rev-parse", "--short=12", "HEAD") + "+changes" * bool(_git("status", "--porcelain", "."))
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", "-C", str(_PACKAGE), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def pairs_hash(pairs: Iterable[tuple[str, ...]]) -> str:
    return hashlib.sha256("".join(map(json.dumps, pairs)).encode()).hexdigest()


def without_folders(config: Any, key: str = "") -> Any:
    """Strips the folders from a config's absolute paths, which may be private and help no reader."""
    if isinstance(config, dict):
        return {name: without_folders(value, name) for name, value in config.items()}
    if isinstance(config, list):
        return [without_folders(item, key) for item in config]
    is_path = key in _PATH_KEYS and isinstance(config, str)
    return PurePath(config).name if is_path and os.path.isabs(os.path.expanduser(config)) else config
