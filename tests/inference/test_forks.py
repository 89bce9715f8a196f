import os
import signal

import numpy as np
import pytest

import s2sjax
from tests.inference.test_generator import SOURCES, TARGETS


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_of_a_process_that_has_decoded_is_told_to_spawn(trained, tmp_path):
    model = s2sjax.load(trained)
    expected = model.generate(SOURCES)
    calls = [
        lambda: model.generate(SOURCES),
        lambda: model.generate(SOURCES, precision="int8"),
        lambda: model.score(SOURCES, TARGETS),
        lambda: s2sjax.load(trained),
        lambda: s2sjax.train({}, tmp_path),
        lambda: s2sjax.greedy_search(lambda s, _: (s, s), np.ones((1, 3)), start=0, end=1, max_length=2),
    ]
    if not (child := os.fork()):
        refused = 0
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)  # so that a hang fails the test
            for call in calls:
                with pytest.raises(s2sjax.UserError, match="spawn"):
                    call()
                refused += 1
        finally:
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == len(calls)
    assert model.generate(SOURCES) == expected
