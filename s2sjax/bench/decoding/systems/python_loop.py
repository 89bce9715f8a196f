"""Our own compiled step, called from a Python loop. Beside s2sjax, it shows what one graph buys."""

from collections.abc import Sequence
from functools import partial

import jax

from s2sjax.bench.decoding.systems.ours import options_of
from s2sjax.bench.decoding.workload import Workload
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.decoding import decode_windows
from s2sjax.inference.engine import Engine, Job, Program
from s2sjax.inference.loading import open_models
from s2sjax.inference.precision import at_precision
from s2sjax.inference.task import Task
from s2sjax.interface import Seq2Seq, Specials
from s2sjax.search import beam
from s2sjax.search.config import SearchConfig
from s2sjax.search.problem import Hypotheses, Problem, Request, Sentences

Static = tuple[SearchConfig, Specials, int]


@partial(jax.jit, static_argnums=0)
def _begin(static: Static, model: Seq2Seq, request: Request) -> tuple[Sentences, beam.BeamProgress]:
    sentences = Sentences(model.encode(request.source), request)
    return sentences, beam.begin(Problem(model, *static, shrink=False), sentences)


@partial(jax.jit, static_argnums=0, donate_argnums=3)
def _advance(
    static: Static, model: Seq2Seq, sentences: Sentences, progress: beam.BeamProgress
) -> beam.BeamProgress:
    return beam.advance(Problem(model, *static, shrink=False), sentences, progress)


def _loop(static: Static, model: Seq2Seq, request: Request) -> Hypotheses:
    sentences, progress = _begin(static, model, request)
    while not jax.device_get(progress.done).all():
        progress = _advance(static, model, sentences, progress)
    return progress.result.best(1)


class _LoopingEngine(Engine):
    def compile(self, job: Job, config: SearchConfig) -> Program:
        if config.strategy == "greedy":
            config = config.updated(strategy="beam", beam_size=1, beam_rule="default")
        return partial(_loop, (config, self.specials, job.max_length))


class PythonLoop:
    def __init__(self, model: str, precision: str) -> None:
        self._bundle = bundle = open_models([model])
        self._engine = _LoopingEngine(at_precision(bundle.model, precision), bundle.tokenizer.specials)

    def arrangements(self) -> Sequence[str]:
        return ["default"]

    def arrange(self, arrangement: str) -> None:
        """It shares the machine out as s2sjax does."""

    def generate(self, workload: Workload) -> list[str]:
        task = Task(self._bundle, DecodeConfig.layered(*self._bundle.defaults, options_of(workload)))
        windows = decode_windows(self._engine, task, workload.lines)
        return [result.text for window in windows for result in window]
