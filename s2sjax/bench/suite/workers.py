"""A part of the suite, seen from inside its process.

`warm_up` may run beside other processes, and returns what is checked. `measure` has the machine to itself.
"""

import pickle
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from s2sjax import machine
from s2sjax.bench.decoding import workload as decoding
from s2sjax.bench.suite import plan
from s2sjax.bench.suite.plan import Part, Size
from s2sjax.bench.timing import throughput
from s2sjax.bench.training import workload as training
from s2sjax.errors import UserError

FIRST_WORD = 3  # after the special tokens
TRAINING_FILE = "training.pickle"  # the reference leaves its workload there

_BATCHES, _VARIED_FACTOR = 4, 4
_LEAST_PASSES, _LEAST_SECONDS = 3, 1.0


def sentences(size: Size, count: int, batch_size: int) -> decoding.Workload:
    """Random sources, whose outputs are forced to one length. The first ones are the same at any count."""
    ids = np.random.default_rng(0).integers(FIRST_WORD, size.vocab_size, (count, plan.SENTENCE - 1))
    lines = [" ".join(f"w{i}" for i in row) for row in ids]
    return decoding.Workload(lines, "", plan.BEAM_SIZE, batch_size, plan.SENTENCE, plan.SENTENCE, 1.0, 0)


class DecodingPart:
    def __init__(self, folder: Path, part: Part, size: Size, platform: str) -> None:
        self._part = part
        self._system = pkgutil.resolve_name(decoding.SYSTEMS[part.system])(str(folder), part.precision)
        _check_platform(part, platform)
        batches = max(_BATCHES, machine.cores() if platform == "cpu" else 0)
        batches *= _VARIED_FACTOR if part.option == plan.VARIED else 1
        work = sentences(size, max(plan.CHECKED_SENTENCES, batches * part.batch), part.batch)
        self._limits = [plan.SENTENCE] * len(work.lines)
        if part.option == plan.VARIED:
            shorter = np.random.default_rng(0).integers(1, plan.SENTENCE + 1, len(work.lines)).tolist()
            self._limits[: -plan.CHECKED_SENTENCES] = shorter[plan.CHECKED_SENTENCES :]
            work = work._replace(limits=self._limits)
        # The checked sentences come last, so that they get rows that others have used.
        self._work = work._replace(
            lines=[*work.lines[plan.CHECKED_SENTENCES :], *work.lines[: plan.CHECKED_SENTENCES]]
        )

    def warm_up(self) -> dict[str, Any]:
        self._system.arrange(next(iter(self._system.arrangements)))
        if self._part.packages:
            texts, own = self._system.generate(self._work), {}
        else:
            best = [result.outputs[0] for result in self._system.results(self._work)]
            texts, best = [output.text for output in best], best[-plan.CHECKED_SENTENCES :]
            own = {"ids": [output.ids for output in best], "log_probs": [output.log_prob for output in best]}
        extra = sorted({len(text.split()) - limit for text, limit in zip(texts, self._limits, strict=True)})
        return {"outputs": texts[-plan.CHECKED_SENTENCES :], "extra_tokens": extra, **own}

    def measure(self) -> dict[str, Any]:
        work, passes = self._work._replace(one_by_one=self._part.batch == 1), []
        arrangement = self._system.tune(work)

        def timed_pass() -> float:
            passes.append(self._system.run(work))
            return sum(passes[-1].seconds)

        return _rates(sum(self._limits), timed_pass) | {
            "arrangement": arrangement,
            "live_rows": passes[-1].live,
        }


class TrainingPart:
    def __init__(self, folder: Path, part: Part, size: Size, platform: str) -> None:
        settings, weights, [checked] = pickle.loads((folder / TRAINING_FILE).read_bytes())
        fused, compiled = part.option == plan.FUSED_ATTENTION, part.option == plan.COMPILED
        settings["train"] |= {"precision": part.precision, "fused_attention": fused}
        # Copies of the checked rows have their mean loss, so the timed program is the one checked.
        rows = training.Rows(*(np.concatenate([x] * (part.batch // len(x))) for x in checked))
        shape = (size.steps, 2, *rows.source.shape)
        ids = np.random.default_rng(0).integers(FIRST_WORD, size.vocab_size, shape, np.int32)
        ids *= np.stack([rows.source_segments, rows.target_segments]) > 0
        batches = [rows._replace(source=source, target=target) for source, target in ids]

        system = pkgutil.resolve_name(training.SYSTEMS[part.system])(
            training.Workload(settings, weights, batches)
        )
        _check_platform(part, platform)
        system.arrangements = [
            name for name in system.arrangements if name.startswith("compiled") == compiled
        ]
        if not system.arrangements:
            raise UserError("torch.compile needs a C++ compiler")
        self._part, self._system, self._checked = part, system, rows

    def warm_up(self) -> dict[str, Any]:
        self._system.arrange(self._system.arrangements[0])
        found = {"losses": self._system.train([self._checked] * plan.CHECKED_STEPS)}
        return found if self._part.packages else found | {"gradient_norms": self._system.gradient_norms}

    def measure(self) -> dict[str, Any]:
        system, choices = self._system, self._system.arrangements
        arrangement = system.tune()["arrangement"] if len(choices) > 1 else choices[0]
        tokens = len(system.workload.batches) * int(np.count_nonzero(self._checked.target_segments))
        figures = _rates(tokens, lambda: system.run()["seconds"])
        return figures | {"arrangement": arrangement, "device_bytes": system.device_bytes()}

    def peak_rate(self) -> dict[str, Any]:
        return self._system.peak_rate()


def _check_platform(part: Part, platform: str) -> None:
    """Refuses to go on if JAX has fallen back on the CPU. A peer makes this check in `peer_device`."""
    if not part.packages:
        import jax

        if (found := jax.default_backend()) != platform:
            raise UserError(f"JAX got the {found.upper()}, and not the {platform.upper()}")


def _rates(tokens: int, timed_pass: Callable[[], float]) -> dict[str, Any]:
    seconds: list[float] = []
    while len(seconds) < _LEAST_PASSES or sum(seconds) < _LEAST_SECONDS:
        seconds.append(timed_pass())
    return {"tokens": tokens, "passes": len(seconds), **throughput(tokens, seconds)}
