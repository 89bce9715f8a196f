"""Beam search on one sentence, watched step by step.

It runs the search's own `advance`, and reads what was kept and what finished from the search's own
state. Only the runners-up, which a search never stores, are worked out beside it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from s2sjax.interface import IMPOSSIBLE, Seq2Seq, Specials
from s2sjax.search import beam, textbook
from s2sjax.search.config import SearchConfig
from s2sjax.search.expansion import Beams, extend, predict
from s2sjax.search.problem import Hypotheses, Problem, Request, Sentences, is_possible

RUNNERS_UP = 3  # how many extensions to watch beyond the beam's width

Fate = Literal["kept", "pruned", "finished"]
Progress = beam.BeamProgress | textbook.TextbookProgress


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


def trace_beam(
    model: Seq2Seq, request: Request, config: SearchConfig, specials: Specials, max_length: int
) -> Trace:
    """Takes what `search` takes, with one sentence in the request."""
    sentences, progress = _begin(model, request, config, specials, max_length)
    steps: list[list[Node]] = []
    while not np.asarray(progress.done)[0]:
        progress, *beams = _advance(model, sentences, progress, config, specials, max_length)
        length = len(steps) + 1
        candidates, kept = (_partial_outputs(each, length) for each in beams)
        ended = {ids: log_prob for ids, log_prob, _ in _finished(progress.result) if len(ids) == length}
        if config.beam_rule != "textbook":
            # One of the K likeliest that does not go on has ended, even if too poor to be stored.
            likeliest = list(candidates)[: config.beam_size]
            ended |= {ids: candidates[ids] for ids in likeliest if ids not in kept}
        nodes = [
            Node(ids, log_prob, "finished" if ids in ended else "kept" if ids in kept else "pruned")
            for ids, log_prob in (candidates | kept | ended).items()
        ]
        steps.append(sorted(nodes, key=lambda node: -node.log_prob))
    return Trace(steps, sorted(_finished(progress.result), key=lambda output: -output.score))


@partial(jax.jit, static_argnums=(2, 3, 4))
def _begin(
    model: Seq2Seq, request: Request, config: SearchConfig, specials: Specials, max_length: int
) -> tuple[Sentences, Progress]:
    problem = Problem(model, config, specials, max_length, shrink=False)
    sentences = Sentences(model.encode(request.source), request)
    start = (textbook.begin if config.beam_rule == "textbook" else beam.begin)(problem, sentences)
    # Our own rule holds only the `n_best` that it will return. More places change none of its choices.
    return sentences, start._replace(result=Hypotheses.none(1, config.beam_size, max_length))


@partial(jax.jit, static_argnums=(3, 4, 5))
def _advance(
    model: Seq2Seq,
    sentences: Sentences,
    now: Progress,
    config: SearchConfig,
    specials: Specials,
    max_length: int,
) -> tuple[Progress, Beams, Beams]:
    """The search one step on, the likeliest extensions that it had to choose from, and those it kept."""
    problem = Problem(model, config, specials, max_length, shrink=False)
    table, growing, _ = predict(problem, sentences, _growing(now), now.state, now.step)
    candidates, _ = extend(growing, table, now.step, config.beam_size + RUNNERS_UP)
    advance: Callable[..., Any] = textbook.advance if config.beam_rule == "textbook" else beam.advance
    after = advance(problem, sentences, now)
    return after, candidates, _growing(after)


def _growing(progress: Progress) -> Beams:
    if isinstance(progress, beam.BeamProgress):
        return progress.live
    ended = progress.result.lengths > 0
    return progress.beams._replace(log_probs=jnp.where(ended, IMPOSSIBLE, progress.beams.log_probs))


def _partial_outputs(beams: Beams, length: int) -> dict[tuple[int, ...], float]:
    rows = zip(np.asarray(beams.tokens)[0], np.asarray(beams.log_probs)[0], strict=True)
    return {tuple(ids[:length].tolist()): float(log_prob) for ids, log_prob in rows if is_possible(log_prob)}


def _finished(result: Hypotheses) -> list[Finished]:
    rows = zip(*(np.asarray(field)[0] for field in result), strict=True)
    return [Finished(tuple(ids[:n].tolist()), float(p), float(score)) for ids, n, p, score in rows if n]
