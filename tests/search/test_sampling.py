from collections import Counter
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


def chances(toy, source, outputs, epsilon=0.0, temperature=1.0, top_p=1.0):
    """The exact probability with which each output is drawn."""

    def step(prefix):
        log_probs = toys.next_log_probs(toy, source, prefix)
        kept = max(1, (np.exp(log_probs) >= epsilon).sum())
        return exact_distribution(log_probs, temperature, kept, top_p)

    return np.array(
        [np.prod([step(output[:i])[token] for i, token in enumerate(output)]) for output in outputs]
    )


# The least takes the whole vocabulary's way, and the greatest is above most steps' likeliest token.
@pytest.mark.parametrize(("epsilon", "temperature"), [(0.0035, 3.0), (0.1, 1.0), (0.1, 2.0), (0.6, 1.0)])
def test_epsilon_samples_follow_the_exact_distribution(epsilon, temperature):
    toy, source, outputs = toys.make_toy(2, vocab=12), [5, 9], toys.all_outputs(12, 2)
    options = {"epsilon": epsilon, "temperature": temperature}
    found = toys.find(toy, [source] * 16, 2, strategy="sample", samples=1024, **options)
    counts, probs = (
        Counter(output for own in found for output, _ in own),
        chances(toy, source, outputs, **options),
    )
    assert not probs.all()
    assert_frequencies(np.array([counts[output] for output in outputs]), probs)


def test_samples_past_the_256th_are_new_draws():
    [found] = toys.find(
        toys.Toy(np.zeros((toys.ROWS, 999)), toys.make_toy(0).attention),
        [[5]],
        3,
        strategy="sample",
        samples=1024,
    )
    drawn = np.array([output for output, _ in found if len(output) == 3])
    assert len(np.unique(drawn, axis=0)) == len(drawn) > 1000
    assert (
        drawn[256:, 0] == drawn[:-256, 1]
    ).mean() < 0.05  # as they would be, if a path could pass for a step


@pytest.mark.parametrize("options", [{}, {"epsilon": 0.06, "temperature": 1.5, "top_p": 0.9}], ids=str)
def test_stochastic_beams_are_drawn_in_order_without_replacement(options):
    toy, source, outputs = toys.make_toy(3), [5, 9], toys.all_outputs(4, 3)
    found = toys.find(toy, [source] * 8000, 3, strategy="stochastic-beam", samples=3, **options)
    counts = np.zeros((len(outputs),) * 3)
    for own in found:
        counts[tuple(outputs.index(output) for output, _ in own)] += 1
    # Plackett-Luce: each is drawn in proportion to its probability among those that are left.
    p, (i, j, k) = chances(toy, source, outputs, **options), np.indices(counts.shape)
    probs = (i != j) * (i != k) * (j != k) * p[i] * p[j] * p[k] / (1 - p[i]) / abs(1 - p[i] - p[j])
    for others in (), (2,), (1, 2), (0, 2), (0, 1):
        assert_frequencies(counts.sum(others), probs.sum(others))
    for output, score in found[0]:
        assert score == pytest.approx(toys.score(toy, source, output), abs=1e-4)


def test_a_stochastic_beam_wider_than_the_model_gives_every_output_once():
    [found] = toys.find(toys.make_toy(3), [[5]], 3, strategy="stochastic-beam", samples=64)
    assert sorted(output for output, _ in found) == sorted(toys.all_outputs(4, 3))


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
