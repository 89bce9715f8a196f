"""Refuses to use JAX in a process that was forked from one in which JAX had started.

A fork has none of its parent's threads, so it would wait for ever for those that compile and run programs.
"""

import os
import sys

from s2sjax.errors import UserError

_started_at_fork = _inherited = False


def check_not_forked() -> None:
    if _inherited:
        raise UserError(
            "this process was forked after JAX had started, and would hang; start it with spawn, "
            'as multiprocessing.get_context("spawn") does, and load the model there'
        )


def _before_fork() -> None:
    global _started_at_fork
    # JAX's public functions can tell only by starting it.
    has_started = getattr(sys.modules.get("jax._src.xla_bridge"), "backends_are_initialized", None)
    _started_at_fork = bool(has_started and has_started())


def _in_child() -> None:
    global _inherited
    _inherited = _started_at_fork


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
