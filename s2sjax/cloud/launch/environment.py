"""The variables that workers are given. A secret's value is in no command line, log, manifest or payload."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from s2sjax.errors import UserError

_TOKEN = "HF_TOKEN"
_LOOKS_SECRET = r"(.*_)?(TOKEN|SECRET|PASSWORD|KEY)"
_SHORTEST_SECRET = 8  # a shorter value, such as 1, would be hidden all over the log


class Environment(NamedTuple):
    plain: Mapping[str, str] = {}
    secrets: Mapping[str, str | None] = {}  # None if it is not set here

    def check_set(self) -> None:
        if unset := [name for name, value in self.secrets.items() if value is None]:
            raise UserError(f"--env {unset[0]} passes on a variable of this shell, and it is not exported")

    def redacted(self, text: str) -> str:
        for name, value in self.secrets.items():
            for line in (value or "").splitlines():
                text = text.replace(line, f"${name}") if len(line) >= _SHORTEST_SECRET else text
        return text

    @contextlib.contextmanager
    def saved(self, path: Path) -> Iterator[None]:
        """Keeps the variables in a file that only the user can read, for the length of the block."""
        path.unlink(missing_ok=True)
        try:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                json.dump({**self.plain, **self.secrets}, file)
            yield
        finally:
            path.unlink(missing_ok=True)


def read_environment(given: Sequence[str], own: Mapping[str, str], *, uses_hub: bool) -> Environment:
    """Parses `--env`: NAME=VALUE, or NAME alone for a secret. Adds the Hub's token if the job needs it."""
    plain, secrets = dict(own), dict[str, str | None]()
    if uses_hub:
        from huggingface_hub import get_token

        secrets |= {_TOKEN: token} if (token := get_token()) else {}
    for name, equals, value in (each.partition("=") for each in given):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise UserError("--env takes NAME or NAME=VALUE, where NAME has letters, digits and underscores")
        if equals and re.fullmatch(_LOOKS_SECRET, name.upper()):
            raise UserError(f"a command line is no place for {name}; export it, and give only --env {name}")
        if equals:
            plain[name] = value
        else:
            secrets[name] = os.environ.get(name)
    return Environment(plain, secrets)
