"""Tells the user what a long wait is for."""

import contextlib
import logging
import threading
from collections.abc import Iterator

_log = logging.getLogger(__name__)

_PATIENCE = 4.0  # seconds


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
