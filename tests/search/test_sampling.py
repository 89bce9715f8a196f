from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import s2sjax
from tests import toys


def exact_distribution(log_probs, temperature, k, p):
    order = np.argsort(-log_probs, kind="stable")[:k]
    probs = np.exp(toys.log_softmax(log_probs[order] / temperature))
    probs *= probs.cumsum() - probs < p
    return np.bincount(order, probs / probs.sum(), len(log_probs))


def assert_frequencies(counts, probs):
    draws = counts.sum()
    assert not counts[probs == 0].any()
    assert (abs(counts - draws * probs) <= 4.5 * np.sqrt(draws * probs) + 3).all()


@partial(jax.jit, static_argnums=2)
def first_tokens(log_probs, temperature, k, p):
    options = {"temperature": temperature, "top_k": k, "top_p": 1 if p is None else p}
    options |= {"start": 0, "end": 0, "max_length": 1, "key": jax.random.key(0), "samples": 200}
    return s2sjax.sample(lambda s, _: (s, s), jnp.tile(log_probs, (100, 1)), **options).tokens.ravel()


@pytest.mark.parametrize(
    ("temperature", "k", "p"),
    [
        (1, None, None),
        (0.6, None, None),
        (1, 7, None),
        (1, None, 0.8),
        (2, None, 0.3),
        (1.5, 12, 0.6),
        (1, None, 1e-6),
    ],
)
def test_frequencies_follow_the_exact_distribution(temperature, k, p):
    logits = 2 * np.random.default_rng(0).normal(size=30)
    for each in (logits, logits.round()):  # with ties
        log_probs = toys.log_softmax(each).astype(np.float32)
        counts = np.bincount(first_tokens(log_probs, float(temperature), k, p), minlength=30)
        assert_frequencies(counts, exact_distribution(log_probs, temperature, k, p or 1))


def test_whole_outputs_come_as_often_as_the_model_says():
    toy, source, outputs = toys.make_toy(0), [5, 9], toys.all_outputs(4, 3)
    drawn = [
        output
        for found in toys.find(toy, [source] * 64, 3, strategy="sample", samples=256)
        for output, _ in found
    ]
    counts = np.array([drawn.count(output) for output in outputs])
    assert counts.sum() == 64 * 256
    assert_frequencies(counts, np.exp([toys.log_prob(toy, source, output) for output in outputs]))


def test_a_sample_depends_on_neither_the_room_for_it_nor_how_many_are_drawn():
    toy, sources = toys.make_toy(1, vocab=9), toys.random_sources(1, 8)
    few = toys.find(toy, sources, 6, strategy="sample", samples=2)
    many = toys.find(toy, [*sources, [4]], [6] * 8 + [12], strategy="sample", samples=3)
    for ours, expected in zip(few, many, strict=False):
        toys.assert_same(ours, expected[:2])


def test_a_temperature_near_zero_is_greedy_and_a_huge_one_draws_nothing_banned():
    toy, sources = toys.make_toy(1, vocab=9), toys.random_sources(1, 8)
    cold = toys.find(toy, sources, 6, strategy="sample", temperature=1e-40)
    for ours, expected in zip(cold, toys.find(toy, sources, 6, strategy="greedy"), strict=True):
        toys.assert_same(ours, expected)
    hot = toys.find(toy, sources, 6, strategy="sample", temperature=1e40, banned_tokens=[3, 4, 5])
    assert {token for [(output, _)] in hot for token in output} == {0, 1, 2, 6, 7, 8}
