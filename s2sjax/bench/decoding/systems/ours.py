"""s2sjax as `s2sjax.load` runs it, and for comparison in closed batches and with its loop in Python."""

import asyncio
import dataclasses
import itertools
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax

from s2sjax import machine
from s2sjax.bench.decoding.workload import Pass, System, Workload
from s2sjax.documents.model import TextModel
from s2sjax.inference.engine import Engine
from s2sjax.inference.generator import Generator
from s2sjax.inference.loading import open_models
from s2sjax.inference.results import Input, Result
from s2sjax.interface import Memory, Seq2Seq, Specials
from s2sjax.search import beam
from s2sjax.search.problem import Hypotheses, Problem, Request, Step
from s2sjax.search.rules import BeamRule, Rules


class Ours(System):
    _engine = Engine

    def __init__(self, model: str, precision: str) -> None:
        self._precision = {"fast": True} if precision == "fast" else {"precision": precision}
        self.generator = Generator(open_models([model]), cached=False, engine=self._engine)
        self._model = TextModel(self.generator, self._precision)

    def _options(self, workload: Workload) -> dict[str, Any]:
        keys = ["prefix", "batch_size", "max_length", "min_length", "source_language", "target_language"]
        keys += ["samples", "top_k", "epsilon"] if workload.samples > 1 else ["beam_size"]
        whole = {"temperature": 1, "top_p": 1} if workload.samples > 1 else {}
        return {
            "raw": True,
            "n_best": workload.samples,
            **whole,
            **{key: getattr(workload, key) for key in keys},
        }

    def generate(self, workload: Workload) -> list[str]:
        if workload.limits:
            return [result.text for result in self.results(workload)]
        if workload.samples > 1:
            return [*itertools.chain(*self._model.stream(workload.lines, **self._options(workload)))]
        return self._model.generate(workload.lines, **self._options(workload))

    def results(self, workload: Workload) -> list[Result]:
        """Runs the searches of `generate`, and keeps their tokens and log-probabilities for a check."""
        task = self.generator.task(self._precision, self._options(workload))
        pairs = itertools.zip_longest(workload.lines, workload.limits or ())
        inputs = [Input(text, line, limit=limit) for line, (text, limit) in enumerate(pairs, 1)]
        return list(self.generator.run(task, inputs))

    def run(self, workload: Workload) -> Pass:
        scheduler = self.generator.scheduler(self.generator.task(self._precision, self._options(workload)))
        before, timed, after = scheduler.row_steps(), super().run(workload), scheduler.row_steps()
        steps = after.live - before.live
        return timed._replace(live=steps / max(1, after.all - before.all), steps=steps)

    def serve(self, workload: Workload, arrivals: Sequence[float]) -> list[float]:
        async def request(line: str, arrival: float, started: float) -> float:
            await asyncio.sleep(started + arrival - time.perf_counter())
            await self._model.generate_async([line], **self._options(workload))
            return time.perf_counter() - started

        async def requests(started: float) -> list[float]:
            pairs = zip(workload.lines, arrivals, strict=True)
            return await asyncio.gather(*(request(*pair, started) for pair in pairs))

        return asyncio.run(requests(time.perf_counter()))

    def warm_up_for_load(self, workload: Workload) -> None:
        sources = self.generator.task(self._precision, self._options(workload)).encode(workload.lines)
        self._model.warm_up(max(len(source.ids) for source in sources), **self._options(workload))

    def compile(self, workload: Workload) -> float:
        return sum(self.run(workload).seconds)

    def hardware(self) -> dict[str, object]:
        return machine.describe()


class WithMbr(Ours):
    def _options(self, workload: Workload) -> dict[str, Any]:
        return super()._options(workload) | {"mbr": True}


class WithAllowed(Ours):
    def _options(self, workload: Workload) -> dict[str, Any]:
        return super()._options(workload) | {"allowed": workload.allowed}


class _ClosedEngine(Engine):
    refills = False


class ClosedBatches(Ours):
    _engine = _ClosedEngine


class _LoopingEngine(_ClosedEngine):
    def search(self, request: Request, rules: Rules) -> tuple[Hypotheses, Step]:
        return _search_from_python(self.model, request, rules, self.specials)


class PythonLoop(Ours):
    _engine = _LoopingEngine


def _search_from_python(
    model: Seq2Seq, request: Request, rules: Rules, specials: Specials
) -> tuple[Hypotheses, Step]:
    if rules.strategy == "greedy":
        rules = dataclasses.replace(rules, strategy="beam", beam_rule=BeamRule())
    # Flat and on the device, so that a step pays for nothing but the call and the wait.
    given, structure = jax.tree.flatten(jax.device_put((model, request, rules)))
    with jax.default_matmul_precision("highest"):
        memory, progress = _begin(structure, specials, given)
        while not jax.device_get(progress.done).all():
            progress = _advance(structure, specials, given, memory, progress)
    return jax.device_get((progress.result.best(rules.n_best), progress.step))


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
