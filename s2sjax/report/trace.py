"""Traces a beam search on one sentence, step by step.

It runs the search's own `advance`, and reads what was kept and what finished from the search's own
state. Only the runners-up, which a search never stores, are worked out beside it.
"""

from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from s2sjax.interface import IMPOSSIBLE, Memory, Seq2Seq, Specials
from s2sjax.search import beam
from s2sjax.search.expansion import Beams, extend, predict
from s2sjax.search.problem import Hypotheses, Problem, Request, is_possible
from s2sjax.search.rules import Rules

RUNNERS_UP = 3  # how many extensions to watch beyond the beam's width

Fate = Literal["kept", "pruned", "finished"]


class Node(NamedTuple):
    ids: tuple[int, ...]  # its parent has all but the last
    log_prob: float
    fate: Fate


class Finished(NamedTuple):
    ids: tuple[int, ...]
    log_prob: float
    score: float


class Trace(NamedTuple):
    steps: list[list[Node]]  # each with the likeliest first
    ranking: list[Finished]  # the best that finished; the search returns the first


def trace_beam(model: Seq2Seq, request: Request, rules: Rules, specials: Specials) -> Trace:
    """Records each step of a beam search. It takes what `search` takes, with one sentence."""
    memory, progress = _begin(model, request, rules, specials)
    steps: list[list[Node]] = []
    while not np.asarray(progress.done)[0]:
        progress, *beams = _advance(model, memory, request, rules, specials, progress)
        length = len(steps) + 1
        candidates, kept = (_partial_outputs(each, length) for each in beams)
        ended = {ids: log_prob for ids, log_prob, _ in _finished(progress.result) if len(ids) == length}
        if not rules.beam_rule.keeps_ended:
            # One of the K likeliest that does not go on has ended, even if too poor to be stored.
            floor = max(candidates.values(), default=0) - float(rules.options.beam_threshold)
            likeliest = [ids for ids in list(candidates)[: rules.beams] if candidates[ids] >= floor]
            ended |= {ids: candidates[ids] for ids in likeliest if ids not in kept}
        nodes = [
            Node(ids, log_prob, "finished" if ids in ended else "kept" if ids in kept else "pruned")
            for ids, log_prob in (candidates | kept | ended).items()
        ]
        steps.append(sorted(nodes, key=lambda node: -node.log_prob))
    return Trace(steps, sorted(_finished(progress.result), key=lambda output: -output.score))


@partial(jax.jit, static_argnums=3)
def _begin(
    model: Seq2Seq, request: Request, rules: Rules, specials: Specials
) -> tuple[Memory, beam.BeamProgress]:
    with jax.default_matmul_precision("highest"):
        problem = Problem.encoded(model, request, rules, specials)
        start = beam.begin(problem)
    # Our own rule holds only the `n_best` that it will return. More places change none of its choices.
    return problem.memory, start._replace(result=Hypotheses.none(1, rules.beams, rules.max_length))


@partial(jax.jit, static_argnums=4)
def _advance(
    model: Seq2Seq, memory: Memory, request: Request, rules: Rules, specials: Specials, now: beam.BeamProgress
) -> tuple[beam.BeamProgress, Beams, Beams]:
    """Takes a step, and returns its result, the likeliest extensions on offer, and those that it kept."""
    problem, count = Problem(model, memory, request, rules, specials), rules.beams + RUNNERS_UP
    with jax.default_matmul_precision("highest"):
        best, growing, _ = predict(
            problem, _growing(rules, now), now.state, now.step, ~now.done[:, None], count
        )
        after = beam.advance(problem, now)
    return after, extend(growing, best, now.step, count)[0], _growing(rules, after)


def _growing(rules: Rules, progress: beam.BeamProgress) -> Beams:
    if not rules.beam_rule.keeps_ended:
        return progress.beams
    ended = progress.result.lengths > 0
    return progress.beams._replace(log_probs=jnp.where(ended, IMPOSSIBLE, progress.beams.log_probs))


def _partial_outputs(beams: Beams, length: int) -> dict[tuple[int, ...], float]:
    rows = zip(np.asarray(beams.tokens)[0], np.asarray(beams.log_probs)[0], strict=True)
    return {tuple(ids[:length].tolist()): float(log_prob) for ids, log_prob in rows if is_possible(log_prob)}


def _finished(result: Hypotheses) -> list[Finished]:
    rows = zip(*(np.asarray(field)[0] for field in result), strict=True)
    return [Finished(tuple(ids[:n].tolist()), float(p), float(score)) for ids, n, p, score in rows if n]
