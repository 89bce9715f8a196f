"""Errors meant for users, and the exit status of each."""

import difflib
import re
from collections.abc import Collection

BAD_INPUT = 2
TRY_AGAIN = 75  # EX_TEMPFAIL

# By name, so that no client library is imported for it: Python's own, aiohttp's, requests', httpx's and
# google-auth's classes for a server that cannot be reached.
_UNREACHABLE = {
    *("ConnectionRefusedError", "ConnectionResetError", "ConnectionAbortedError", "TimeoutError", "gaierror"),
    *("ClientConnectionError", "ClientPayloadError", "ChunkedEncodingError", "RetryError", "Timeout"),
    *("NewConnectionError", "TransportError"),
}
_BUSY = (408, 429, 500, 502, 503, 504)
# TensorStore and TFDS tell it only in words.
_IN_WORDS = re.compile(r"\bUNAVAILABLE:|retry attempts failed|HTTP code: (408|429|50[0234])")


class UserError(Exception):
    """A fault in what the user gave us. The message is one line that names the cause."""


class WriteError(UserError):
    """A file cannot be written. `strerror` says why, as that of an `OSError` does."""

    def __init__(self, message: str, strerror: str = "") -> None:
        super().__init__(message)
        self.strerror = strerror


class TransientError(UserError):
    """A service is down or busy, so the same command may work later."""


def is_transient(error: BaseException | None) -> bool:
    """Whether the error comes from a service that is down or busy, itself or through its causes."""
    while error:
        names = {kind.__name__ for kind in type(error).__mro__}
        code = getattr(error, "code", None) or getattr(getattr(error, "response", None), "status_code", None)
        unreachable = names & _UNREACHABLE and not hasattr(error, "lock_file")  # a held lock is no outage
        if isinstance(error, TransientError) or unreachable or code in _BUSY or _IN_WORDS.search(str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


def suggestion(name: str, known: Collection[str], plural: str) -> str:
    """Words the hint for an unknown name: the nearest known one, or else all of them."""
    near = difflib.get_close_matches(name, known, n=1)
    return f"did you mean {near[0]!r}?" if near else f"the {plural} are {', '.join(known)}"


def exit_status(error: BaseException) -> int:
    return TRY_AGAIN if is_transient(error) else BAD_INPUT


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0]
