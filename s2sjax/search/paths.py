"""Searches that follow independent paths, one token at a time: greedy search and sampling."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import Accelerated, take_beams
from s2sjax.search.constraints import next_top_k
from s2sjax.search.expansion import normalised
from s2sjax.search.problem import Hypotheses, Problem, SearchState, Step, Strategy, append, is_possible
from s2sjax.search.sampling import candidates, draw, path_keys, pick


class PathProgress(NamedTuple):
    step: Step
    state: SearchState
    result: Hypotheses
    ended: Bool[Array, "batch beam"]
    done: Bool[Array, " batch"]
    # For each path, the first with the same tokens. Where dead rows are free, the model runs on those alone.
    leaders: Int[Array, "batch beam"] | None

    @property
    def live(self) -> Bool[Array, "batch beam"]:
        return ~self.ended & ~self.done[:, None]


class Choice(NamedTuple):
    tokens: Int[Array, "batch beam"]
    log_probs: Float[Array, "batch beam"]
    state: SearchState


def _likeliest(problem: Problem, now: PathProgress) -> Choice:
    best, _, state = next_top_k(problem, now.result.tokens, now.state, now.step, now.live, 1)
    return Choice(best.tokens[..., 0], best.log_probs[..., 0], state)


def _drawn(problem: Problem, now: PathProgress) -> Choice:
    options, paths = problem.options, problem.rules.beams
    leading = now.live if now.leaders is None else now.live & (now.leaders == jnp.arange(paths))
    log_probs, tokens, state = candidates(problem, now.result.tokens, now.state, now.step, leading)
    if now.leaders is not None:
        log_probs, tokens = take_beams((log_probs, tokens), now.leaders)
        state = problem.reorder(state, now.leaders)

    keys = path_keys(problem.request.seeds, now.step, paths)
    u = jax.vmap(jax.vmap(partial(jax.random.uniform, dtype=jnp.float32)))(keys)
    numbers = jax.tree.map(lambda own: own[:, None, None], (options.temperature, options.top_p))
    model = problem.model_for(now.live)
    places = (model.draw if tokens is None and isinstance(model, Accelerated) else draw)(
        u, log_probs, *numbers
    )
    return Choice(places if tokens is None else pick(tokens, places), pick(log_probs, places), state)


def _begin(problem: Problem) -> PathProgress:
    rules, batch = problem.rules, len(problem.request.limits)
    nothing = Hypotheses.none(batch, rules.beams, rules.max_length)
    shares = rules.beams > 1 and isinstance(problem.model, Accelerated) and rules.process is None
    return PathProgress(
        jnp.zeros(batch, jnp.int32),
        problem.init_state(),
        nothing._replace(log_probs=jnp.zeros_like(nothing.log_probs)),
        jnp.zeros((batch, rules.beams), bool),
        jnp.asarray(problem.request.limits) == 0,
        nothing.lengths if shares else None,
    )


def _advance(
    choose: Callable[[Problem, PathProgress], Choice], problem: Problem, now: PathProgress
) -> PathProgress:
    (tokens, log_probs, state), so_far = choose(problem, now), now.result
    result = so_far._replace(
        tokens=append(so_far.tokens, tokens.astype(jnp.int32), now.step),
        lengths=so_far.lengths + now.live,
        log_probs=so_far.log_probs + jnp.where(now.live, log_probs, 0),
    )
    step, ended = now.step + ~now.done, now.ended | problem.ends(tokens) | ~is_possible(log_probs)
    done, leaders = now.done | ended.all(1) | (step >= problem.request.limits), now.leaders
    if leaders is not None:
        same = (leaders[..., None] == leaders[:, None]) & (tokens[..., None] == tokens[:, None])
        leaders = same.argmax(-1).astype(jnp.int32)
    return PathProgress(step, state, result, ended, done, leaders)


def _outputs(problem: Problem, last: PathProgress) -> Hypotheses:
    found = last.result
    return found._replace(scores=normalised(problem, found.log_probs, found.lengths)).only(found.lengths > 0)


GREEDY = Strategy(_begin, partial(_advance, _likeliest), _outputs)
SAMPLING = Strategy(_begin, partial(_advance, _drawn), _outputs)
