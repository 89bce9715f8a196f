"""A part of the suite, seen from inside its process.

`warm_up` may run beside other processes, and returns what is checked. `measure` has the machine to itself.
"""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from s2sjax import machine
from s2sjax.bench.decoding import workload as decoding
from s2sjax.bench.decoding.workload import Workload as Sentences
from s2sjax.bench.suite import plan
from s2sjax.bench.suite.plan import Part, Size
from s2sjax.bench.training import workload as training
from s2sjax.bench.training.workload import Rows, Workload
from s2sjax.errors import UserError

FIRST_WORD = 3  # after the special tokens

_DECODERS = {
    "s2sjax": "ours:OneGraph",
    "python-loop": "ours:PythonLoop",
    "transformers": "pytorch:Transformers",
    "ctranslate2": "ct2:CTranslate2",
}
_TRAINERS = {"s2sjax": "ours:Ours", "torch": "torch_trainer:Torch"}
_BATCHES = 4
_LEAST_PASSES, _LEAST_SECONDS = 3, 1.0


def sentences(size: Size, count: int, batch_size: int) -> Sentences:
    """The first ones are the same at any count. No output may end before the limit."""
    ids = np.random.default_rng(0).integers(FIRST_WORD, size.vocab_size, (count, plan.SENTENCE - 1))
    lines = [" ".join(f"w{i}" for i in row) for row in ids]
    return Sentences(lines, "", plan.BEAM_SIZE, batch_size, plan.SENTENCE, plan.SENTENCE, 1.0, 0)


class Decoder(decoding.Worker):
    def __init__(self, folder: str, task: str) -> None:
        self._part, size, platform = _parsed(task)
        super().__init__(_DECODERS[self._part.system], folder, self._part.precision)
        _confirm(self._part, platform)
        batches = max(_BATCHES, machine.cores() if platform == "cpu" else 0)
        count = max(plan.CHECKED_SENTENCES, batches * self._part.batch)
        self._work = sentences(size, count, self._part.batch)

    def warm_up(self) -> dict[str, Any]:
        system: Any = self._system
        system.arrange(system.arrangements()[0])
        if self._part.packages:
            texts, own = system.generate(self._work), {}
        else:
            best = [result.outputs[0] for result in system.results(self._work)]
            texts, best = [output.text for output in best], best[: plan.CHECKED_SENTENCES]
            own = {"ids": [output.ids for output in best], "log_probs": [output.log_prob for output in best]}
        lengths = sorted({len(text.split()) for text in texts})
        return {"outputs": texts[: plan.CHECKED_SENTENCES], "lengths": lengths, **own}

    def measure(self) -> dict[str, Any]:
        one_by_one = self._part.batch == 1
        arrangement, tokens = self.tune(self._work, one_by_one), len(self._work.lines) * plan.SENTENCE
        rates = _rates(tokens, lambda: sum(self.run(self._work, one_by_one)["seconds"]))
        return rates | {"arrangement": arrangement}


class Trainer(training.Worker):
    def __init__(self, folder: str, task: str) -> None:
        self._part, self._size, platform = _parsed(task)
        super().__init__(_TRAINERS[self._part.system], folder)
        _confirm(self._part, platform)

    def _load(self, folder: Path) -> Workload:
        """Copies of the checked rows have their mean loss, so the timed program is the one checked."""
        part, (settings, weights, [checked]) = self._part, Workload.load(folder)
        settings["train"] |= {
            "precision": part.precision,
            "fused_attention": part.option == plan.FUSED_ATTENTION,
        }
        self._checked = rows = Rows(*(np.concatenate([x] * (part.batch // len(x))) for x in checked))
        shape = (self._size.steps, 2, *rows.source.shape)
        ids = np.random.default_rng(0).integers(FIRST_WORD, self._size.vocab_size, shape, np.int32)
        ids *= np.stack([rows.source_segments, rows.target_segments]) > 0
        return Workload(settings, weights, [rows._replace(source=one, target=other) for one, other in ids])

    def _arrangements(self) -> Sequence[str]:
        compiled = self._part.option == plan.COMPILED
        if found := [name for name in super()._arrangements() if name.startswith("compiled") == compiled]:
            return found
        raise UserError("torch.compile needs a C++ compiler")

    def warm_up(self) -> dict[str, Any]:
        self._trainer.arrange(self._arrangements()[0])
        trainer: Any = self._trainer
        losses = trainer.train([self._checked] * plan.CHECKED_STEPS)
        return {"losses": losses} | (
            {} if self._part.packages else {"gradient_norms": trainer.gradient_norms}
        )

    def measure(self) -> dict[str, Any]:
        choices = self._arrangements()
        arrangement = self.tune()["arrangement"] if len(choices) > 1 else choices[0]
        tokens = self._size.steps * int(np.count_nonzero(self._checked.target_segments))
        figures = _rates(tokens, lambda: self.run()["seconds"])
        return figures | {"arrangement": arrangement, "device_bytes": self._trainer.device_bytes()}

    def peak(self) -> dict[str, Any]:
        from s2sjax.bench.training.ours import peak_rate

        return peak_rate(self._part.precision)


def _parsed(task: str) -> tuple[Part, Size, str]:
    part, size, platform = json.loads(task)
    return Part(*part), Size(*size), platform


def _confirm(part: Part, platform: str) -> None:
    """JAX may fall back on the CPU when it cannot have the accelerator. A peer looks for itself."""
    if not part.packages:
        import jax

        if (found := jax.default_backend()) != platform:
            raise UserError(f"JAX got the {found.upper()}, and not the {platform.upper()}")


def _rates(tokens: int, timed_pass: Callable[[], float]) -> dict[str, Any]:
    seconds, started = list[float](), time.perf_counter()
    while len(seconds) < _LEAST_PASSES or time.perf_counter() - started < _LEAST_SECONDS:
        seconds.append(timed_pass())
    return {
        "tokens": tokens,
        "passes": len(seconds),
        "tokens_per_second": round(tokens / statistics.median(seconds), 1),
        "spread": [round(tokens / each, 1) for each in (max(seconds), min(seconds))],
    }
