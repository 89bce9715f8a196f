"""The script that a `Process` runs: `python worker.py TARGET [decoding|training]`.

Calls and their results are pickles, on standard input and output. It needs only the standard library.
"""

import os
import pickle
import pkgutil
import sys
from pathlib import Path


def serve(target: str, tuned_for: str = "") -> None:
    """Opens a module or builds a class, and answers calls of its functions until the input ends."""
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that what a library prints does not land among the answers
    if tuned_for:
        from s2sjax import machine

        machine.prepare_process(training=tuned_for == "training")

    def answer(value: object) -> None:
        pickle.dump(value, answers)
        answers.flush()

    arguments, found = pickle.load(requests), pkgutil.resolve_name(target)
    served = found(*arguments) if callable(found) else found
    answer(None)
    while requests.peek(1):
        method, arguments = pickle.load(requests)
        answer(getattr(served, method)(*arguments))


if __name__ == "__main__":
    # Another Python gets the parent's copy of s2sjax, and none of the packages that are installed beside it.
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from s2sjax.errors import UserError

    del sys.path[0]
    try:
        serve(*sys.argv[1:])
    except UserError as error:
        sys.exit(str(error))
