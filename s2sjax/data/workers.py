"""Maps a function over a stream in several processes."""

import collections
import contextlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from s2sjax import machine
from s2sjax.errors import UserError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each takes about 100 MB. On a larger machine, SentencePiece's own threads use the other cores.
_MOST_WORKERS = 8

_function: Callable[[Any], Any]  # in a worker


def map_in_workers(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Maps in order, with only a few items under way. The function is sent to each worker once."""
    workers = min(machine.cores(), _MOST_WORKERS)
    if workers == 1:
        yield from map(function, items)
        return
    # A fork would copy the locks of JAX's threads in whatever state they are.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start, (function,)) as pool:
        under_way: collections.deque[Future[Result]] = collections.deque()
        try:
            for item in items:
                with _interrupts_held():
                    under_way.append(pool.submit(_call, item))
                if len(under_way) > 2 * workers:
                    yield under_way.popleft().result()
            yield from (future.result() for future in under_way)
        except BrokenProcessPool:
            raise UserError("a process that tokenises the corpus died, perhaps for lack of memory") from None


@contextlib.contextmanager
def _interrupts_held() -> Iterator[None]:
    """Blocks SIGINT. A worker that starts meanwhile inherits that, and so leaves Ctrl-C to its parent."""
    if sys.platform == "win32":  # which has no masks
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Ends this worker once its parent has gone, or it would wait for ever."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(item: Any) -> Any:
    return _function(item)
