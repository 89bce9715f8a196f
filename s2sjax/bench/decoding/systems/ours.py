"""s2sjax as `s2sjax.load` runs it, and with its search loop in Python, to show what one graph gains."""

import dataclasses
from functools import partial
from typing import Any

import jax

from s2sjax import machine
from s2sjax.bench.decoding.workload import System, Workload
from s2sjax.documents.model import TextModel
from s2sjax.inference.engine import Engine, Job
from s2sjax.inference.generator import Generator
from s2sjax.inference.loading import open_models
from s2sjax.inference.results import Input, Result
from s2sjax.interface import Memory, Seq2Seq, Specials
from s2sjax.search import beam
from s2sjax.search.problem import Hypotheses, Problem, Request
from s2sjax.search.rules import BeamRule, Rules


def _options(workload: Workload) -> dict[str, Any]:
    keys = ("prefix", "beam_size", "batch_size", "max_length", "min_length")
    languages = ("source_language", "target_language")
    return {"raw": True, "n_best": 1, **{key: getattr(workload, key) for key in (*keys, *languages)}}


class Ours(System):
    _engine = Engine

    def __init__(self, model: str, precision: str) -> None:
        self._precision = {"fast": True} if precision == "fast" else {"precision": precision}
        self.generator = Generator(open_models([model]), cached=False, engine=self._engine)
        self._model = TextModel(self.generator, self._precision)

    def generate(self, workload: Workload) -> list[str]:
        return self._model.generate(workload.lines, **_options(workload))

    def results(self, workload: Workload) -> list[Result]:
        """Runs the searches of `generate`, and keeps their tokens and log-probabilities for a check."""
        task = self.generator.task(self._precision, _options(workload))
        inputs = [Input(text, line) for line, text in enumerate(workload.lines, 1)]
        return list(self.generator.run(task, inputs))

    def compile(self, workload: Workload) -> float:
        return sum(self.run(workload).seconds)

    def hardware(self) -> dict[str, object]:
        return machine.describe()


class _LoopingEngine(Engine):
    def search(self, job: Job) -> Hypotheses:
        return _search_from_python(self.model, *job, self.specials)


class PythonLoop(Ours):
    _engine = _LoopingEngine


def _search_from_python(model: Seq2Seq, request: Request, rules: Rules, specials: Specials) -> Hypotheses:
    if rules.strategy == "greedy":
        rules = dataclasses.replace(rules, strategy="beam", beam_rule=BeamRule())
    # Flat and on the device, so that a step pays for nothing but the call and the wait.
    given, structure = jax.tree.flatten(jax.device_put((model, request, rules)))
    with jax.default_matmul_precision("highest"):
        memory, progress = _begin(structure, specials, given)
        while not jax.device_get(progress.done).all():
            progress = _advance(structure, specials, given, memory, progress)
    return jax.device_get(progress.result.best(rules.n_best))


@partial(jax.jit, static_argnums=(0, 1))
def _begin(
    structure: jax.tree_util.PyTreeDef, specials: Specials, given: list[jax.Array]
) -> tuple[Memory, beam.BeamProgress]:
    problem = Problem.encoded(*structure.unflatten(given), specials)  # type: ignore[call-arg]
    return problem.memory, beam.begin(problem)


@partial(jax.jit, static_argnums=(0, 1), donate_argnums=4)
def _advance(
    structure: jax.tree_util.PyTreeDef,
    specials: Specials,
    given: list[jax.Array],
    memory: Memory,
    progress: beam.BeamProgress,
) -> beam.BeamProgress:
    model, request, rules = structure.unflatten(given)
    return beam.advance(Problem(model, memory, request, rules, specials), progress)
