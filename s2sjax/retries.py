"""Retries work that meets a transient error, with exponential backoff."""

import logging
from collections.abc import Callable
from time import sleep
from typing import TypeVar

import tenacity

from s2sjax.errors import UserError, is_transient

Result = TypeVar("Result")

_FIRST_PAUSE, _LONGEST_PAUSE = 10, 300  # seconds

_log = logging.getLogger(__name__)


def with_retries(
    work: Callable[[], Result],
    tries: int = 5,
    *,
    when: Callable[[UserError], bool] = is_transient,
    longest_pause: float = _LONGEST_PAUSE,
) -> Result:
    """Calls `work` again after each error that `when` accepts. Five tries span 2.5 minutes, and seven 10."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, UserError) and when(error)),
        stop=tenacity.stop_after_attempt(tries),
        wait=tenacity.wait_exponential(_FIRST_PAUSE, longest_pause),
        before_sleep=lambda state: _log.warning(f"{state.outcome.exception()}; trying again"),  # type: ignore[union-attr]
        sleep=sleep,
        reraise=True,
    )(work)


def pause(failures: int = 0) -> None:
    """Sleeps between two polls, twice as long for each failure in a row."""
    sleep(min(_FIRST_PAUSE * 2**failures, _LONGEST_PAUSE))
