"""The searches as public functions, over any step function. They are pure, and work under any transform."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from s2sjax.errors import UserError
from s2sjax.forks import check_not_forked
from s2sjax.interface import Prediction, Seq2Seq, Specials, Tokens, shown
from s2sjax.search.config import SearchConfig
from s2sjax.search.problem import Hypotheses, Problem, Request
from s2sjax.search.process import BatchProcess, Process
from s2sjax.search.rules import Rules
from s2sjax.search.run import solve

Step = Callable[[Any, Int[Array, " rows"]], tuple[Float[Array, "rows vocab"], Any]]


def beam_search(
    step: Step | Seq2Seq,
    state: Any,
    *,
    start: int | Int[Array, " batch"],
    end: int,
    max_length: int,
    beam_size: int = 4,
    n_best: int = 1,
    length_penalty: str = "power",
    alpha: float = 0.75,
    process: Process | None = None,
) -> Hypotheses:
    """The `n_best` best outputs that a beam finds for each row of the batch, in one `lax.while_loop`.

    Args:
        step: A function `step(state, tokens) -> (logits, state)` that takes `[rows]` and gives
            `[rows, vocab]`. Or a `Seq2Seq`, whose memory is then not copied for each beam.
        state: The first state. Each leaf is a scalar, is one PRNG key, or has the batch as its first axis,
            and the search repeats and reorders those rows. For a `Seq2Seq`, the source as `Tokens`.
        start: The first input, for all rows or for each.
        end: The token that ends an output. Lengths count it, and tokens past it are 0.
        max_length: The most tokens in an output.
        beam_size: How many partial outputs to keep.
        n_best: How many outputs to return, best first.
        length_penalty: What the log-probability is divided by: `power` is L^alpha, `gnmt` is
            ((5 + L) / 6)^alpha, and `none` is 1.
        alpha: The length penalty's exponent.
        process: A constraint, `process(log_probs, tokens, position) -> log_probs`. It sees `[rows, vocab]`,
            the outputs so far as `[rows, max_length]`, and their length. `-inf` bans a token. Its result is
            not normalised again, and it should raise nothing above 0, or the search may stop too soon.
    """
    options = {"beam_size": beam_size, "n_best": n_best, "length_penalty": length_penalty, "alpha": alpha}
    return _search(step, state, start, end, max_length, process, None, options)


def greedy_search(
    step: Step | Seq2Seq,
    state: Any,
    *,
    start: int | Int[Array, " batch"],
    end: int,
    max_length: int,
    process: Process | None = None,
) -> Hypotheses:
    """One output for each row, made of the likeliest token at each step. Its score is its log-probability.

    Args:
        step: As for `beam_search`.
        state: As for `beam_search`.
        start: The first input, for all rows or for each.
        end: The token that ends an output.
        max_length: The most tokens in an output.
        process: As for `beam_search`.
    """
    options = {"strategy": "greedy", "length_penalty": "none"}
    return _search(step, state, start, end, max_length, process, None, options)


def sample(
    step: Step | Seq2Seq,
    state: Any,
    *,
    key: Array,
    start: int | Int[Array, " batch"],
    end: int,
    max_length: int,
    samples: int = 1,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    epsilon: float = 0.0,
    process: Process | None = None,
) -> Hypotheses:
    """Random outputs, in the order drawn. A score is the log-probability under the model itself.

    Args:
        step: As for `beam_search`.
        state: As for `beam_search`.
        key: A PRNG key.
        start: The first input, for all rows or for each.
        end: The token that ends an output.
        max_length: The most tokens in an output.
        samples: How many to draw for each row.
        temperature: What the log-probabilities are divided by, first of all.
        top_k: Then draw among this many of the likeliest tokens.
        top_p: And of those, among the fewest whose share of the probability reaches this.
        epsilon: Never draw a token whose probability is below this, unless it is the likeliest.
        process: As for `beam_search`.
    """
    options = {"samples": samples, "temperature": temperature, "top_k": top_k, "top_p": top_p}
    options |= {"epsilon": epsilon, "strategy": "sample", "length_penalty": "none"}  # type: ignore[dict-item]
    return _search(step, state, start, end, max_length, process, key, options)


def _search(
    step: Any,
    state: Any,
    start: Any,
    end: int,
    max_length: int,
    process: Any,
    key: Any,
    options: dict[str, Any],
) -> Hypotheses:
    check_not_forked()
    if not isinstance(max_length, int) or max_length < 1:
        raise UserError(f"max_length should be a Python int of 1 or more, not {max_length!r}")
    traced = {name: options.pop(name) for name in _NUMBERS if isinstance(options.get(name), jax.Array)}
    rules = Rules.of(SearchConfig.parse(options), 0, max_length)
    rules = dataclasses.replace(
        rules, options=rules.options._replace(**traced), process=process and BatchProcess(process)
    )
    state = jax.tree.map(jnp.asarray, state)
    by_row = _by_row(step, state)
    rows = [leaf for leaf, own in zip(*map(jax.tree.leaves, (state, by_row)), strict=True) if own]
    if len({len(leaf) for leaf in rows}) != 1:
        raise UserError(f"state should hold arrays with the batch as their first axis, not {shown(state)}")
    batch = len(rows[0])
    check_tokens = partial(_check_tokens, start=start, end=end)
    start = jnp.asarray(start, jnp.int32)
    if start.shape not in ((), (batch,)):
        raise UserError(f"start should be one token or {batch}, one for each row, not {start.shape}")

    model: Any = step
    if not hasattr(step, "init_state"):
        model, memory = _StepModel(step, by_row, check_tokens), state
    elif isinstance(state, Tokens):
        check_tokens(model.vocab_size)
        memory = model.encode(state)
    else:
        raise UserError(f"a Seq2Seq is searched from its source as Tokens, not from {shown(state)}")
    # Made like the state, so that under `shard_map` they vary from device to device as it does.
    numbers = [jax.random.key_data(leaf) if _is_key(leaf) else leaf for leaf in rows]
    limits = sum(jnp.zeros_like(leaf, jnp.int32, (batch,)) for leaf in numbers) + max_length
    seeds = None if key is None else jax.random.bits(key, (batch, 2), jnp.uint32)
    request = Request(state, limits, seeds)  # type: ignore[arg-type]
    specials = Specials(0, 0, start.reshape(-1, 1), end)  # type: ignore[arg-type]
    found, _ = solve(Problem(model, memory, request, rules, specials))
    log_probs, scores = (jnp.where(found.lengths > 0, each, -jnp.inf) for each in found[2:])
    return found._replace(log_probs=log_probs, scores=scores)


_NUMBERS = ("alpha", "temperature", "top_p")  # which may be arguments of the caller's `jit`


def _is_key(leaf: Array) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _by_row(step: Any, state: Any) -> Any:
    """Tells for each leaf whether it has a row for each output. A scalar has none, and nor has one key.

    `jax.random.PRNGKey` gives two plain numbers. In a batch of two, they are a key if `step` cannot take them
    as rows.
    """
    arrays = jax.tree.map(lambda leaf: leaf.ndim > 0, state)
    raw_key = jax.eval_shape(jax.random.PRNGKey, 0)
    others = jax.tree.map(
        lambda leaf: leaf.ndim > 0 and (leaf.shape, leaf.dtype) != (raw_key.shape, raw_key.dtype), state
    )
    flags = jax.tree.leaves(others)
    sizes = {len(leaf) for leaf, own in zip(jax.tree.leaves(state), flags, strict=True) if own}
    if not sizes or flags == jax.tree.leaves(arrays):
        return arrays
    if sizes != {len(raw_key)}:
        return others
    try:
        repeated = _StepModel(step, arrays).init_state(state, beams=3, max_length=1)
        jax.eval_shape(step, repeated, jnp.zeros(3 * len(raw_key), jnp.int32))
    except (TypeError, ValueError):
        return others
    return arrays


def _check_tokens(vocab_size: int, **tokens: Any) -> None:
    """Refuses a token outside the vocabulary. JAX would read another in its place, or never find it."""
    for name, given in tokens.items():
        known = [leaf for leaf in jax.tree.leaves(given) if not isinstance(leaf, jax.core.Tracer)]
        for token in np.ravel(known).tolist():
            if token not in range(vocab_size):
                raise UserError(f"{name} should be a token from 0 to {vocab_size - 1}, not {token!r}")


class _StepModel(NamedTuple):
    """The part of `Seq2Seq` that a search uses. Its memory is the first state."""

    function: Step
    by_row: Any  # for each leaf of the state, whether it has rows
    check_tokens: Callable[[int], None] = _check_tokens  # given the vocabulary's size, which a step shows

    def init_state(self, memory: Any, beams: int, max_length: int) -> Any:
        return jax.tree.map(
            lambda leaf, own: jnp.repeat(leaf, beams, axis=0) if own else leaf, memory, self.by_row
        )

    def step(self, memory: Any, state: Any, tokens: Int[Array, "batch beam"]) -> tuple[Prediction, Any]:
        result = self.function(state, tokens.ravel())
        if not isinstance(result, tuple) or len(result) != 2:
            raise UserError(f"step should return (logits, state), not {shown(result)}")
        logits, after = result
        if getattr(logits, "ndim", 0) != 2 or len(logits) != tokens.size:
            raise UserError(f"step should return logits of shape [{tokens.size}, vocab], not {shown(logits)}")
        if shown(jax.tree.map(jnp.asarray, after)) != shown(state):
            raise UserError(f"step should return a state like its own, {shown(state)}, not {shown(after)}")
        self.check_tokens(logits.shape[1])
        return Prediction(logits.reshape(*tokens.shape, -1)), after

    def reorder(self, state: Any, parents: Int[Array, "batch beam"]) -> Any:
        rows = (parents + parents.shape[1] * jnp.arange(len(parents))[:, None]).ravel()
        return jax.tree.map(lambda leaf, own: leaf[rows] if own else leaf, state, self.by_row)
