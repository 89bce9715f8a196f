"""Lays out the next batches on a thread while the devices work."""

import collections
import itertools
import time
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")

_AHEAD = 4


def prefetched(
    make: Callable[[int], Item], steps: Iterable[int]
) -> Generator[tuple[Item, float], None, None]:
    """`make(step)` for each step in turn, with the seconds that were spent waiting for it."""
    with ThreadPoolExecutor(1) as thread:
        orders = (thread.submit(make, step) for step in steps)
        queue = collections.deque(itertools.islice(orders, _AHEAD))
        while queue:
            asked = time.perf_counter()
            item = queue.popleft().result()
            waited = time.perf_counter() - asked
            queue.extend(itertools.islice(orders, 1))
            yield item, waited
