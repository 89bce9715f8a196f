"""Sentences that come and go get what each gets alone."""

import dataclasses
from functools import partial

import jax
import numpy as np
import pytest

from s2sjax.search import refill
from s2sjax.search.problem import Problem
from tests import toys
from tests.toys import SPECIALS

ROOM, COUNT = 9, 30
SAMPLING = {"strategy": "sample", "samples": 3, "n_best": 3}


def beam_options(random):
    numbers = {"alpha": random.uniform(0, 2), "beam_threshold": random.uniform(1, 4)}
    return numbers | {"beam_size": 3, "n_best": 2, "coverage_penalty": random.uniform(0.1, 1)}


METHODS = {
    "beam": beam_options,
    "textbook": lambda random: beam_options(random) | {"beam_rule": "textbook", "no_repeat_ngram": 2},
    "terms": lambda random: (
        beam_options(random) | {"beam_rule": "transformers", "terms": [[(4, 5)] * random.integers(2)]}
    ),
    "greedy": lambda random: (
        {"strategy": "greedy", "repetition_penalty": random.uniform(1.1, 3), "banned_phrases": [[3, 4]]}
    ),
    "top-p": lambda random: (
        SAMPLING | {"temperature": random.uniform(0.5, 2), "top_p": random.uniform(0.3, 0.99)}
    ),
    "top-k": lambda random: SAMPLING | {"top_k": int(random.integers(3, 5))},
    "exact": lambda random: {
        "strategy": "exact",
        "alpha": random.uniform(-1, 0),
        "budget": int(random.integers(5, 90)),
        "width": 4,
    },
    "allowed stochastic beams": lambda random: (
        SAMPLING
        | {
            "strategy": "stochastic-beam",
            "epsilon": random.uniform(0.04, 0.05),
            "allowed": toys.all_outputs(6, 5)[156:781:2],
        }
    ),
}

advance = jax.jit(partial(refill.advance, specials=SPECIALS))


@jax.jit
def admit(model, pool, rows, request, rules):
    return refill.admit(pool, rows, Problem.encoded(model, request, rules, SPECIALS))


@jax.jit
def resize(model, pool, rows, blank, rules):
    empty = refill.empty_pool(model, blank, rules, SPECIALS)
    return empty if pool is None else refill.resize(model, pool, rows, empty)


def sentence(toy, method, seed):
    """A request of one row, with a limit, a seed and options of its own."""
    random = np.random.default_rng(seed)
    options = METHODS[method](random) | {"min_length": int(random.integers(4))}
    options |= {"forced_last_token": random.choice([None, 3]), "prefixes": [(5,) * random.integers(3)]}
    request, rules = toys.job(toy, toys.random_sources(seed, 1), ROOM, **options)
    limits, seeds = random.integers(5, ROOM + 1, 1, np.int32), np.uint32([[seed, 0]])
    return request._replace(limits=limits, seeds=seeds), rules


@pytest.mark.parametrize("method", METHODS)
def test_with_random_arrivals_options_and_cancellations_each_sentence_gets_what_it_gets_alone(method):
    toy, random = toys.make_toy(0, vocab=6), np.random.default_rng(0)
    requests, each_rules = zip(*(sentence(toy, method, seed) for seed in range(COUNT)), strict=True)
    rules, waiting, found, cancelled = each_rules[0], list(range(COUNT)), {}, set()

    def resized(pool, rows):
        blank = jax.tree.map(lambda leaf: np.zeros((len(rows), *leaf.shape[1:]), leaf.dtype), requests[0])
        return resize(toy, pool, np.int32(rows), blank, rules)

    pool, seated = resized(None, range(4)), [None] * 4
    while waiting or seated != [None] * 4:
        for row in range(4):
            if seated[row] is None and waiting and random.random() < 0.6:
                seated[row] = waiting.pop()
                pool = admit(toy, pool, np.int32([row]), requests[seated[row]], rules)
            elif seated[row] is not None and random.random() < 0.05:
                cancelled.add(seated[row])
                seated[row] = None
        order = random.permutation(4)
        pool, seated = resized(pool, order), [seated[row] for row in order]
        vacant, pause = np.array([each is None for each in seated]), refill.Pause(*random.integers(1, 4, 2))
        pool, report = advance(toy, pool, vacant, pause, rules)
        report = jax.device_get(report)
        assert report.taken <= pause.steps
        assert (
            report.taken == pause.steps
            or report.done.all()
            or (report.done & ~vacant).sum() >= pause.finished
        )
        for row in np.flatnonzero(report.done & ~vacant):
            found[seated[row]], seated[row] = [field[row] for field in report.outputs], None

    assert len(found) + len(cancelled) == COUNT and cancelled and len(found) > COUNT / 2
    for place, (tokens, lengths, _, scores, *_) in found.items():
        # With its options in the rules, as a closed batch has them.
        own = dataclasses.replace(rules, options=jax.tree.map(lambda leaf: leaf[0], requests[place].options))
        alone = jax.device_get(
            toys.compiled_search(toy, requests[place]._replace(options=None), own, SPECIALS)
        )
        np.testing.assert_array_equal(
            np.where(np.arange(ROOM) < lengths[:, None], tokens, 0), alone.tokens[0]
        )
        np.testing.assert_allclose(scores, alone.scores[0], rtol=1e-6)
