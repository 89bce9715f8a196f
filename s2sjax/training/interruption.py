"""Lets Ctrl-C, or a scheduler's SIGTERM, end a run at the next step instead of in the middle of one."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Self


class Interrupted(KeyboardInterrupt):
    pass


class DeferredSignals(contextlib.ExitStack):
    """While it is entered, the first signal is only noted. A second one acts at once."""

    received = 0  # the signal's number
    _urgent = False

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self.callback(signal.signal, number, signal.signal(number, self._note))
        return self

    def _note(self, number: int, _: object) -> None:
        self.close()  # which puts the earlier handlers back
        self.received = number
        if self._urgent:
            raise Interrupted

    @contextlib.contextmanager
    def interrupting(self) -> Iterator[None]:
        """Lets a signal raise `Interrupted` in the middle of work that can be done again."""
        self._urgent = True
        try:
            if self.received:
                raise Interrupted
            yield
        finally:
            self._urgent = False
