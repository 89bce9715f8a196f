"""Any model on a batch, as one XLA program: a search by any strategy, or the scores of known outputs."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from s2sjax.interface import Seq2Seq, Specials, Tokens
from s2sjax.search.beam import BEAM
from s2sjax.search.exact import EXACT
from s2sjax.search.paths import GREEDY, SAMPLING
from s2sjax.search.problem import Hypotheses, Problem, Request, Step
from s2sjax.search.rules import Rules
from s2sjax.search.stochastic import STOCHASTIC_BEAM

STRATEGIES = {
    "beam": BEAM,
    "greedy": GREEDY,
    "sample": SAMPLING,
    "stochastic-beam": STOCHASTIC_BEAM,
    "exact": EXACT,
    "exhaustive": EXACT,
}


def search(model: Seq2Seq, request: Request, rules: Rules, specials: Specials) -> Hypotheses:
    """Encodes, decodes and ranks a closed batch."""
    return solve(Problem.encoded(model, request, rules, specials))[0]


def solve(problem: Problem) -> tuple[Hypotheses, Step]:
    """Searches until every sentence is done. Returns the outputs, and the steps that each sentence took."""
    strategy = STRATEGIES[problem.rules.strategy]
    last = problem.loop(
        lambda now: ~now.done.all(), partial(strategy.advance, problem), strategy.begin(problem)
    )
    found = strategy.outputs(problem, last)
    written = jnp.arange(problem.rules.max_length) < found.lengths[..., None]
    return found._replace(tokens=jnp.where(written, found.tokens, problem.specials.pad)), last.step


class Rescored(NamedTuple):
    log_probs: Float[Array, "batch target"]  # 0 on padding
    attention: Float[Array, "batch target source"] | None
    copy: Float[Array, "batch target"] | None


def rescore(model: Seq2Seq, source: Tokens, target: Tokens, start: int) -> Rescored:
    prediction = model.teacher_force(model.encode(source), target.shifted(start))
    chosen = jnp.take_along_axis(prediction.logits, target.ids[..., None], axis=-1)[..., 0]
    log_probs = chosen - jax.nn.logsumexp(prediction.logits, axis=-1)
    return Rescored(jnp.where(target.mask, log_probs, 0), prediction.attention, prediction.copy)
