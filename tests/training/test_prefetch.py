import threading

import pytest

from s2sjax.training.loop import prefetched


def test_later_batches_are_made_while_the_first_is_in_use():
    third = threading.Event()
    feed = prefetched(lambda step: step if step != 2 else third.set() or step, range(9))
    assert next(feed)[0] == 0 and third.wait(60)
    assert [step for step, _ in feed] == list(range(1, 9))


def test_a_fault_on_the_thread_reaches_the_loop():
    with pytest.raises(ZeroDivisionError):
        list(prefetched(lambda step: 1 / (3 - step), range(9)))
