"""A stand-in for `python -m MODULE` that does not spend seconds on importing JAX, Flax and Orbax.

A server imports them once, and forks for each command. The stand-in gives the fork its arguments, folder,
environment and streams, passes signals on, and ends as the fork does. So the fork has another process id and
limits, and the hashes of its strings are the server's.
"""

import contextlib
import functools
import gc
import importlib
import json
import os
import runpy
import select
import shlex
import signal
import socket
import sys
import threading

IMPORTED = ("s2sjax.cli.main", "s2sjax.training.job", "s2sjax.parallel.cluster")
AT_FIRST = dict(os.environ)  # before any test has changed it
READ_BY_PYTHON = ("PYTHON", "LANG", "LC_", "LD_")


def python():
    """The stand-in's path. Only on Linux is it safe to fork."""
    return _started()[0] if sys.platform == "linux" else sys.executable


def everywhere(monkeypatch):
    """Also for the processes that s2sjax itself starts, from this process or from a fork."""
    monkeypatch.setenv("WARM_PYTHON", python())
    monkeypatch.setattr(sys, "executable", python())


@functools.cache
def _started():
    import subprocess
    import tempfile
    from pathlib import Path

    folder = tempfile.TemporaryDirectory()
    script, address = Path(folder.name, "python"), f"{folder.name}/socket"
    script.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", __file__, address])} "$@"\n')
    script.chmod(0o700)
    unset = {name: value for name, value in AT_FIRST.items() if not name.startswith("JAX_")}
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(  # it ends when its standard input does
            [sys.executable, "-P", __file__, str(listener.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env=unset,
        )
    return str(script), folder, server


def stand_in(address, *arguments):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    socket.send_fds(connection, [b" "], [0, 1, 2])
    connection.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
    answers = map(int, connection.makefile())
    fork = next(answers)
    passed_on = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
    for number in passed_on:
        signal.signal(number, lambda number, _: os.kill(fork, number))
    os.close(0)
    if (status := next(answers)) < 0:
        for number in (*passed_on, signal.SIGPIPE):
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    sys.exit(status)


def serve(listener):
    """Returns only in a fork, with the request."""
    gc.disable()
    for name in IMPORTED:
        importlib.import_module(name)
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while 0 not in select.select([listener, 0], [], [])[0]:
        with listener.accept()[0] as connection:
            if os.fork():
                continue
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            streams = socket.recv_fds(connection, 1, 3)[1]
            with connection.makefile() as lines:
                request = json.loads(lines.readline())
            fork = os.fork()
            for number, stream in enumerate(streams):
                if not fork:
                    os.dup2(stream, number)
                os.close(stream)
            if fork:
                watch(fork, connection)
            return request
    os._exit(0)


def watch(fork, connection):
    def kill_with_stand_in():
        with contextlib.suppress(OSError):
            connection.recv(1)
        with contextlib.suppress(ProcessLookupError):  # it has just ended
            os.kill(fork, signal.SIGKILL)

    try:
        threading.Thread(target=kill_with_stand_in).start()
        connection.sendall(b"%d\n" % fork)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1]))
    finally:
        os._exit(0)


def become(arguments, folder, environment):
    import jax

    os.chdir(folder)
    changed = {name for name, _ in os.environ.items() ^ environment.items()}
    is_ours = arguments[0] == "-m" or (arguments[0] == "-P" and arguments[1].endswith("bench/worker.py"))
    if not is_ours or any(name.startswith(READ_BY_PYTHON) for name in changed):
        os.execve(sys.executable, [sys.executable, *arguments], environment)
    settings, putenv = jax.config.values, os.putenv

    def put_and_tell_jax(name, text):
        """JAX read its variables on being imported, and a command sets some before it would import JAX."""
        putenv(name, text)
        name, text = os.fsdecode(name).lower(), os.fsdecode(text)
        if name in settings and text:
            old = settings[name]
            value = json.loads(text.lower()) if isinstance(old, int | float) else text
            with contextlib.suppress(RuntimeError):  # the devices have started
                jax.config.update(name, value if old is None else type(old)(value))

    os.putenv = put_and_tell_jax
    os.environ.clear()
    os.environ.update(environment)
    sys.stdin, sys.stdout = (open(fd, mode, closefd=False) for fd, mode in enumerate("rw"))  # noqa: SIM115
    sys.stderr = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.path.insert(0, folder)
    sys.argv, sys.executable = arguments[1:], environment.get("WARM_PYTHON", sys.executable)
    run = runpy.run_path if arguments[0] == "-P" else functools.partial(runpy.run_module, alter_sys=True)
    run(arguments[1], run_name="__main__")


if __name__ == "__main__":
    if len(sys.argv) == 2:
        become(*serve(socket.socket(fileno=int(sys.argv[1]))))
    else:
        stand_in(*sys.argv[1:])
