"""Joins this process to the others of a run, and sees that when one of them fails, all end."""

import contextlib
import itertools
import json
import logging
import os
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import NoReturn

import jax

from s2sjax.errors import TRY_AGAIN, UserError, exit_status, first_line, is_transient
from s2sjax.parallel import hosts

_FAULT, _HEARTBEATS = "s2sjax/fault", "s2sjax/heartbeat"  # keys of the coordinator's store
_POLL_EVERY_SECONDS = 0.5
# Less than the 100 after which JAX aborts every process with a page of its own.
_LOST_AFTER_SECONDS = 40

_ADVICE = "start all hosts again to resume from the last checkpoint"

_ending = threading.RLock()  # a signal may come while its holder is ending


@contextlib.contextmanager
def joined(coordinator: str | None, processes: int | None, process_id: int | None) -> Iterator[None]:
    """Joins the other hosts for the length of the block, in which an error ends all their processes.

    With no arguments set, JAX asks the cluster. Only the first host logs. A `SystemExit` must be raised by
    all hosts alike.
    """
    _connect(coordinator, processes, process_id)
    backend = jax.default_backend()
    if backend == "cpu" or (backend == "gpu" and hosts.count() > 1):
        # Only the first host writes the cache. A step that it loads while another host compiles can
        # deadlock, in gloo or in a GPU's autotuning.
        jax.config.update("jax_enable_compilation_cache", False)
    if not hosts.is_first():
        logging.getLogger("s2sjax").setLevel(logging.ERROR)
    hosts.store()  # imported now, and not by a signal's handler
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(done,), daemon=True)
    watcher.start()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        yield
        hosts.wait_for_all()
    except UserError as error:
        _fail(exit_status(error), str(error))
    except Exception as error:
        if hosts.is_lost_host(error):
            _fail(1, f"the connection to another host was lost; {_ADVICE}")
        if is_transient(error):
            _fail(TRY_AGAIN, first_line(error))
        traceback.print_exc()
        _fail(1, first_line(error))
    finally:
        done.set()
        watcher.join()
        if isinstance(sys.exception(), SystemExit):  # after a signal, Python's own clean-up is skipped
            jax.distributed.shutdown()


def _connect(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    # JAX's preemption service would take SIGTERM for itself, and knows nothing of Ctrl-C.
    jax.config.update("jax_enable_preemption_service", False)
    if (coordinator, processes, process_id) == (None, None, None):
        try:
            return jax.distributed.initialize()
        except ValueError:
            raise UserError(
                "JAX found no TPU slice, GKE job or Slurm job here; "
                "give --coordinator, --processes and --process-id"
            ) from None
    if coordinator is None or processes is None or process_id is None:
        raise UserError("give all of --coordinator, --processes and --process-id, or none of them")
    address = re.fullmatch(r"(\S+):(\d+)", coordinator)
    if not address or not 0 < int(address[2]) < 2**16:
        raise UserError(f"--coordinator {coordinator} should be HOST:PORT, where process 0 will listen")
    if not 0 <= process_id < processes:
        raise UserError(f"--process-id {process_id} should count from 0, up to less than --processes")
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        # By default it listens on every interface, which a run on one machine has no need of.
        coordinator_bind_address=coordinator if address[1] in ("localhost", "127.0.0.1", "[::1]") else None,
    )


def _stop(number: int, _: object) -> NoReturn:
    _fail(128 + number, f"stopped by {signal.Signals(number).name}; the same command resumes")


def _fail(status: int, message: str) -> NoReturn:
    """Posts a fault to all hosts, and ends with the first that was posted, since that is the cause."""
    fault = (status, f"host {hosts.index()}: {message}")
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        hosts.store().key_value_set(_FAULT, json.dumps(fault))
    _end(*(_posted_fault() or fault))


def _posted_fault() -> tuple[int, str] | None:
    with contextlib.suppress(jax.errors.JaxRuntimeError):
        return json.loads(hosts.store().key_value_try_get(_FAULT))
    return None


def _watch(done: threading.Event) -> None:
    """Watches for faults and lost heartbeats, while the main thread may be stuck in a collective."""
    heartbeats: dict[str, str] = {}
    changed: dict[str, int] = {}  # counted in polls, so that a pause of this host blames no other
    for poll in itertools.count():
        if done.wait(_POLL_EVERY_SECONDS):
            return
        if fault := _posted_fault():
            _end(*fault)
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # JAX itself reports a lost coordinator
            if not hosts.is_first():
                hosts.store().key_value_set(f"{_HEARTBEATS}/{hosts.index()}", str(poll), allow_overwrite=True)
                continue
            for key, beat in hosts.store().key_value_dir_get(_HEARTBEATS):
                if heartbeats.get(key) != beat:
                    heartbeats[key], changed[key] = beat, poll
                elif (poll - changed[key]) * _POLL_EVERY_SECONDS >= _LOST_AFTER_SECONDS:
                    silence = f"silent for {_LOST_AFTER_SECONDS} s"
                    _fail(1, f"host {key.rpartition('/')[2]} was lost, {silence}; {_ADVICE}")


def _end(status: int, message: str) -> NoReturn:
    """Ends the process with no clean-up, as that would wait for the other hosts."""
    with _ending:
        print(f"s2sjax: {message}", file=sys.stderr, flush=True)
        if hosts.is_first():  # it holds the store, and JAX aborts whoever outlives that
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                for host in range(1, hosts.count()):
                    hosts.store().blocking_key_value_get(f"{_FAULT}-seen/{host}", 3000)
            time.sleep(_POLL_EVERY_SECONDS)
        else:
            with contextlib.suppress(jax.errors.JaxRuntimeError):
                hosts.store().key_value_set(f"{_FAULT}-seen/{hosts.index()}", "")
        os._exit(status)
