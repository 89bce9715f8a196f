"""Any model, any strategy, one XLA program."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from s2sjax.interface import Seq2Seq, Specials
from s2sjax.search.beam import beam_search
from s2sjax.search.config import SearchConfig
from s2sjax.search.exhaustive import exhaustive_search
from s2sjax.search.paths import greedy_search, sample
from s2sjax.search.problem import Hypotheses, Problem, Request, Sentences
from s2sjax.search.textbook import textbook_beam_search

Strategy = Callable[[Problem, Sentences], Hypotheses]

_BEAM_RULES: dict[str, Strategy] = {
    "default": beam_search,
    "transformers": beam_search,
    "textbook": textbook_beam_search,
}
_STRATEGIES: dict[str, Strategy] = {
    "beam": lambda problem, sentences: _BEAM_RULES[problem.config.beam_rule](problem, sentences),
    "greedy": greedy_search,
    "sample": sample,
    "exhaustive": exhaustive_search,
}


@partial(jax.jit, static_argnames=("config", "specials", "max_length", "shrink"))
def search(
    model: Seq2Seq,
    request: Request,
    config: SearchConfig,
    specials: Specials,
    max_length: int,
    shrink: bool = True,
) -> Hypotheses:
    """Encodes, decodes and ranks. No limit in the request may pass `max_length`."""
    sentences = Sentences(model.encode(request.source), request)
    found = _STRATEGIES[config.strategy](Problem(model, config, specials, max_length, shrink), sentences)
    written = jnp.arange(max_length) < found.lengths[..., None]
    return found._replace(tokens=jnp.where(written, found.tokens, specials.pad))
