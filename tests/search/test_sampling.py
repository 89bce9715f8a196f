import jax
import numpy as np
import pytest

from s2sjax.search.nucleus import draw
from s2sjax.search.topk import top_k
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


@pytest.mark.parametrize(
    ("temperature", "k", "p"),
    [
        (1, None, 1),
        (0.6, None, 1),
        (1, 7, 1),
        (1, None, 0.8),
        (2, None, 0.3),
        (1.5, 40, 0.6),
        (1, None, 1e-6),
    ],
)
@pytest.mark.parametrize("ties", [False, True])
def test_frequencies_follow_the_exact_distribution(temperature, k, p, ties):
    logits = 2 * np.random.default_rng(0).normal(size=300)
    log_probs = toys.log_softmax(logits.round() if ties else logits).astype(np.float32)
    keys = jax.random.split(jax.random.key(0), 20_000)
    tokens = jax.jit(draw, static_argnums=(2, 3, 4))(
        keys, np.tile(log_probs, (len(keys), 1)), temperature, k, p
    )
    assert_frequencies(np.bincount(tokens, minlength=300), exact_distribution(log_probs, temperature, k, p))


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


def test_dropping_finished_sentences_changes_no_sample():
    toy, sources = toys.make_toy(1, vocab=9), toys.random_sources(1, 8)
    shrunk, whole = (
        toys.find(toy, sources, 12, shrink=s, strategy="sample", samples=2) for s in (True, False)
    )
    for ours, expected in zip(shrunk, whole, strict=True):
        toys.assert_same(ours, expected)


@pytest.mark.parametrize(("vocab", "k"), [(5, 5), (1000, 1), (1001, 8), (32128, 8)])
def test_top_k_by_blocks_equals_a_stable_sort(vocab, k):
    x = (20 * np.random.default_rng(vocab).normal(size=(3, 2, vocab))).round().astype(np.float32)
    values, places = top_k(x, k)
    np.testing.assert_array_equal(places, np.argsort(-x, kind="stable")[..., :k])
    np.testing.assert_array_equal(values, -np.sort(-x)[..., :k])
