"""Which tokens may come next, and at what cost. Every strategy gets its log-probabilities here."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from s2sjax.interface import IMPOSSIBLE, Accelerated, Scan, TopK
from s2sjax.search.problem import Problem, SearchState, Step, is_possible, latest, token_at
from s2sjax.search.trie import Bits, Nodes, unpacked

Scores = Float[Array, "batch beam vocab"]
History = Int[Array, "batch beam max_length"]
Live = Bool[Array, "batch beam"]
Attention = Float[Array, "batch beam source"] | None


def next_log_probs(
    problem: Problem, history: History, state: SearchState, step: Step, live: Live
) -> tuple[Scores, Attention, SearchState]:
    """Runs the model one step: its log-probabilities, with what is ruled out set to impossible."""
    inputs = latest(history, step, problem.specials.start)
    nodes, allowed = _in_trie(problem, state.nodes, inputs, step)
    prediction, after = problem.model_for(live).step(problem.memory, state.model, inputs)
    log_probs = _constrained(problem, prediction.logits.astype(jnp.float32), history, step, allowed)
    return log_probs, prediction.attention, SearchState(after, nodes)


def next_top_k(
    problem: Problem,
    history: History,
    state: SearchState,
    step: Step,
    live: Live,
    count: int,
    asked: Int[Array, "batch beam asked"] | None = None,
    scan: Scan | None = None,
) -> tuple[TopK, Attention, SearchState]:
    """The likeliest of `next_log_probs`: `count` of them, or the whole of a smaller vocabulary.

    The tokens that are `asked` for follow them, and -1 among those is impossible. A `scan` chooses others.
    """
    model, rules = problem.model_for(live), problem.rules
    by_history = problem.options.repetition_penalty is not None or rules.banned_phrases is not None
    needs_all = by_history or rules.no_repeat_ngram or rules.renormalize or rules.process or rules.end_tokens
    if not isinstance(model, Accelerated) or needs_all:
        log_probs, attention, state = next_log_probs(problem, history, state, step, live)
        keys = log_probs if scan is None else _scan_order(log_probs, scan)
        best = problem.top_k(keys, live, min(count, log_probs.shape[-1]))
        if scan is not None:
            chosen = jnp.take_along_axis(log_probs, best.tokens, -1)
            best = best._replace(log_probs=jnp.where(is_possible(best.log_probs), chosen, IMPOSSIBLE))
        if asked is not None:
            best = best.then(
                jnp.where(asked < 0, IMPOSSIBLE, jnp.take_along_axis(log_probs, asked, -1)), asked
            )
        return best, attention, state

    inputs = latest(history, step, problem.specials.start)
    forced, barred = _forced_token(problem, step), _barred_token(problem, step)
    nodes, allowed = _in_trie(problem, state.nodes, inputs, step)
    if scan is not None:  # a forced token may cost nothing, whatever the floor
        scan = scan._replace(start=jnp.where(forced[:, None] < 0, scan.start, -1))
    best, attention, after = model.step_top_k(
        problem.memory, state.model, inputs, count, rules.banned, forced, barred, asked, allowed, scan
    )
    if rules.beam_rule.prompted:  # where a forced token costs nothing
        free = (forced >= 0)[:, None, None] & is_possible(best.log_probs)
        best = best._replace(log_probs=jnp.where(free, 0, best.log_probs))
    return best, attention, SearchState(after, nodes)


def _scan_order(log_probs: Scores, scan: Scan) -> Scores:
    """Keys whose top-k are the tokens that the scan asks for."""
    ids, start = jnp.arange(log_probs.shape[-1]), scan.start[..., None]
    passes = (ids >= start) & (log_probs > scan.floor[..., None]) & is_possible(log_probs)
    return jnp.where(start < 0, log_probs, jnp.where(passes, -ids, IMPOSSIBLE))


def _in_trie(
    problem: Problem, nodes: Nodes | None, inputs: Int[Array, "batch beam"], step: Step
) -> tuple[Nodes | None, Bits | None]:
    """Follows each beam's latest token in the trie of allowed outputs, and tells what may come next."""
    if (trie := problem.rules.allowed) is None or nodes is None:
        return None, None
    nodes = jnp.where(step[:, None] == 0, 0, trie.child(nodes, inputs))
    return nodes, trie.allowed(nodes)


def _constrained(
    problem: Problem, logits: Scores, history: History, step: Step, allowed: Bits | None
) -> Scores:
    rules, vocab, penalty = problem.rules, logits.shape[-1], problem.options.repetition_penalty
    # The decoder's inputs so far. As in transformers, the start token is among them.
    seen = jnp.roll(history, 1, axis=-1).at[..., 0].set(problem.specials.start)
    # As in transformers: a search that follows one path penalises logits, one that compares paths log P.
    if rules.strategy in ("greedy", "sample", "stochastic-beam"):
        log_probs = free = jax.nn.log_softmax(_penalise_repeats(logits, seen, step, penalty))
    else:
        free = jax.nn.log_softmax(logits)
        log_probs = _penalise_repeats(free, seen, step, penalty)

    if rules.no_repeat_ngram:
        log_probs = _set(log_probs, seen, _repeating_ngrams(seen, step, rules.no_repeat_ngram), IMPOSSIBLE)
    if rules.banned_phrases is not None:
        phrases = rules.banned_phrases
        log_probs = _set(log_probs, phrases[:, 0], _all_but_written(seen, step, phrases), IMPOSSIBLE)
    banned = jnp.pad(rules.banned, (0, vocab - len(rules.banned)))  # a copying model's extra ids never are
    barred = problem.ends(jnp.arange(vocab)) & (step < problem.options.min_length)[:, None, None]
    unlisted = False if allowed is None else ~unpacked(allowed, vocab)
    log_probs = jnp.where(banned | barred | unlisted, IMPOSSIBLE, log_probs)
    if rules.renormalize:
        total = jax.nn.logsumexp(log_probs, -1, keepdims=True)
        log_probs -= jnp.where(is_possible(total), total, 0)
    if rules.process is not None:
        log_probs = rules.process(log_probs, history, step, problem.request)

    forced, cost = (
        _forced_token(problem, step)[:, None, None],
        0.0 if rules.beam_rule.prompted else free,
    )
    log_probs = jnp.where(forced < 0, log_probs, jnp.where(jnp.arange(vocab) == forced, cost, IMPOSSIBLE))
    return jnp.where(unlisted, IMPOSSIBLE, jnp.maximum(log_probs, IMPOSSIBLE))


def _barred_token(problem: Problem, step: Step) -> Int[Array, " batch"]:
    """The end token for each sentence that is still too short, and -1 for the others."""
    return jnp.where(step < problem.options.min_length, problem.specials.end, -1)


def _forced_token(problem: Problem, step: Step) -> Int[Array, " batch"]:
    """The token that each sentence must write now, or -1 where the choice is free."""
    options = problem.options
    last = (step + 1 == problem.request.limits) & (options.forced_last >= 0)
    return jnp.where(last, options.forced_last, token_at(options.opening[:, None], step)[:, 0])


def _penalise_repeats(table: Scores, seen: History, step: Step, penalty: Array | None) -> Scores:
    """Lowers the score of every token written so far (Keskar et al. 2019, section 4.1)."""
    if penalty is None:
        return table
    old, penalty = jnp.take_along_axis(table, seen, axis=-1), penalty[:, None, None]
    written = jnp.arange(seen.shape[-1]) <= step[:, None, None]
    return _set(table, seen, written, jnp.where(old < 0, old * penalty, old / penalty))


def _repeating_ngrams(seen: History, step: Step, n: int) -> Bool[Array, "..."]:
    """Marks each earlier token that followed the same n - 1 tokens as the next one will."""
    places = jnp.arange(seen.shape[-1])
    matches = (places >= n - 1) & (places <= step[:, None, None])
    for back in range(1, min(n, seen.shape[-1])):
        matches &= jnp.roll(seen, back, axis=-1) == token_at(seen, step + 1 - back)[..., None]
    return matches


def _all_but_written(seen: History, step: Step, phrases: Array) -> Bool[Array, "batch beam phrase"]:
    """Marks the phrases that lack only their last token. They are given backwards."""
    places = step[:, None, None] - jnp.arange(phrases.shape[1] - 1)
    recent = jnp.where(places < 0, -1, jnp.take_along_axis(seen, places, axis=-1, mode="clip"))
    return ((recent[:, :, None] == phrases[:, 1:]) | (phrases[:, 1:] < 0)).all(-1) & (phrases[:, 0] >= 0)


def _set(table: Scores, tokens: Array, where: Bool[Array, "..."], values: Array | float) -> Scores:
    batch, beams, vocab = table.shape
    index = (jnp.arange(batch)[:, None, None], jnp.arange(beams)[:, None], jnp.where(where, tokens, vocab))
    return table.at[index].set(values, mode="drop")
