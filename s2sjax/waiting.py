"""Says what a long wait is for, and waits out a fault that may pass."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from time import sleep
from typing import TypeVar

from s2sjax.errors import UserError, is_passing

Result = TypeVar("Result")

_log = logging.getLogger(__name__)

_PATIENCE = 4.0  # seconds
_PAUSE, _LONGEST_PAUSE = 10.0, 300.0


@contextlib.contextmanager
def waiting(what: str) -> Iterator[None]:
    """Logs `what`, such as "Training the tokenizer", if the block is still running after a few seconds."""
    timer = threading.Timer(_PATIENCE, _log.info, [f"{what} ..."])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def patiently(work: Callable[[], Result], tries: int = 5) -> Result:
    """Five tries span two and a half minutes, and seven span ten."""
    for failures in range(tries - 1):
        try:
            return work()
        except UserError as error:
            if not is_passing(error):
                raise
            _log.warning(f"{error}; trying again")
        pause(failures)
    return work()


def pause(failures: int = 0) -> None:
    """Twice as long after each further failure in a row."""
    sleep(min(_PAUSE * 2 ** min(failures, 10), _LONGEST_PAUSE))
