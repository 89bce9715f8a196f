"""Searches that follow independent paths, one token at a time: greedy search and sampling."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from s2sjax.interface import State
from s2sjax.search.constraints import Scores, next_log_probs
from s2sjax.search.loop import run_until_done
from s2sjax.search.nucleus import draw
from s2sjax.search.penalties import normalised
from s2sjax.search.problem import Hypotheses, Problem, Request, Sentences, append, is_possible, latest
from s2sjax.search.topk import top_k

Choose = Callable[[Scores, Request, Int[Array, ""]], Int[Array, "batch beam"]]


class PathProgress(NamedTuple):
    step: Int[Array, ""]
    state: State
    result: Hypotheses
    ended: Bool[Array, "batch beam"]

    @property
    def done(self) -> Bool[Array, " batch"]:
        return self.ended.all(1)


def greedy_search(problem: Problem, sentences: Sentences) -> Hypotheses:
    return _follow(problem, sentences, 1, lambda scores, request, step: top_k(scores, 1)[1][..., 0])


def sample(problem: Problem, sentences: Sentences) -> Hypotheses:
    """Samples in the order drawn. Their scores are the model's, whatever shaped the draw."""
    config = problem.config

    def choose(scores: Scores, request: Request, step: Int[Array, ""]) -> Int[Array, "batch beam"]:
        def keys_of_sentence(seed: Array) -> Array:
            key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), step)
            return jax.vmap(partial(jax.random.fold_in, key))(jnp.arange(config.samples))

        keys = jax.vmap(keys_of_sentence)(request.seeds)
        rows = scores.reshape(keys.size, -1)
        return draw(keys.ravel(), rows, config.temperature, config.top_k, config.top_p).reshape(keys.shape)

    return _follow(problem, sentences, config.samples, choose)


def _follow(problem: Problem, sentences: Sentences, paths: int, choose: Choose) -> Hypotheses:
    limits = sentences.request.limits
    nothing = Hypotheses.none(len(limits), paths, problem.max_length)
    start = PathProgress(
        jnp.int32(0),
        problem.model.init_state(sentences.memory, paths, problem.max_length),
        nothing._replace(log_probs=jnp.zeros_like(nothing.log_probs)),
        (limits == 0)[:, None].repeat(paths, axis=1),
    )
    result = run_until_done(partial(_advance, problem, choose), sentences, start, problem.shrink)
    scores = normalised(problem.config, result.log_probs, result.lengths)
    return result._replace(scores=scores).only(result.lengths > 0)


def _advance(problem: Problem, choose: Choose, sentences: Sentences, now: PathProgress) -> PathProgress:
    request, so_far = sentences.request, now.result
    inputs = latest(so_far.tokens, now.step, problem.specials.start)
    prediction, state = problem.model.step(sentences.memory, now.state, inputs)
    table = next_log_probs(problem, prediction.logits, so_far.tokens, now.step, request.limits)

    tokens = choose(table.scores, request, now.step)
    log_probs = (jnp.take_along_axis(table.scores, tokens[..., None], axis=-1) - table.offset)[..., 0]
    result = so_far._replace(
        tokens=append(so_far.tokens, tokens, now.step),
        lengths=so_far.lengths + ~now.ended,
        log_probs=so_far.log_probs + jnp.where(now.ended, 0, log_probs),
    )
    ends = (tokens == problem.specials.end) | (now.step + 1 >= request.limits[:, None])
    return PathProgress(now.step + 1, state, result, now.ended | ends | ~is_possible(log_probs))
