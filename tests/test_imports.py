import ast
from pathlib import Path

import s2sjax

UNIX_ONLY = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "syslog", "termios", "tty"}


def test_no_module_needs_unix_to_be_imported():
    for path in Path(s2sjax.__file__).parent.rglob("*.py"):
        statements = ast.parse(path.read_bytes()).body
        names = {alias.name for each in statements if isinstance(each, ast.Import) for alias in each.names}
        names |= {each.module for each in statements if isinstance(each, ast.ImportFrom)}
        assert not names & UNIX_ONLY, path
