"""Any model on a batch, as one XLA program: a search by any strategy, or the scores of known outputs."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from s2sjax.interface import Seq2Seq, Specials, Tokens
from s2sjax.search.beam import beam_search
from s2sjax.search.exhaustive import exhaustive_search
from s2sjax.search.paths import greedy_search, sample
from s2sjax.search.problem import Hypotheses, Problem, Request
from s2sjax.search.rules import Rules

_STRATEGIES: dict[str, Callable[[Problem], Hypotheses]] = {
    "beam": beam_search,
    "greedy": greedy_search,
    "sample": sample,
    "exhaustive": exhaustive_search,
}


def search(model: Seq2Seq, request: Request, rules: Rules, specials: Specials) -> Hypotheses:
    """Encodes, decodes and ranks."""
    return solve(Problem.encoded(model, request, rules, specials))


def solve(problem: Problem) -> Hypotheses:
    found = _STRATEGIES[problem.rules.strategy](problem)
    written = jnp.arange(problem.rules.max_length) < found.lengths[..., None]
    return found._replace(tokens=jnp.where(written, found.tokens, problem.specials.pad))


class Rescored(NamedTuple):
    log_probs: Float[Array, "batch target"]  # 0 on padding
    attention: Float[Array, "batch target source"] | None
    copy: Float[Array, "batch target"] | None


def rescore(model: Seq2Seq, source: Tokens, target: Tokens, start: int) -> Rescored:
    prediction = model.teacher_force(model.encode(source), target.shifted(start))
    chosen = jnp.take_along_axis(prediction.logits, target.ids[..., None], axis=-1)[..., 0]
    log_probs = chosen - jax.nn.logsumexp(prediction.logits, axis=-1)
    return Rescored(jnp.where(target.mask, log_probs, 0), prediction.attention, prediction.copy)
