"""Exact search and the trie, against brute force."""

import itertools

import jax
import numpy as np
import pytest

from s2sjax.search.trie import Trie, unpacked
from tests import toys
from tests.search.test_beam import ranked
from tests.toys import END, SPECIALS, assert_same, find, make_toy, random_sources

LIMITS = [5, 1, 3, 5, 5, 4]


@jax.tree_util.register_pytree_node_class
class Closed:
    """A toy that cannot refill its rows, and whose state has a part that all rows share."""

    def __init__(self, toy):
        self.toy = toy

    vocab_size = property(lambda self: self.toy.vocab_size)

    def tree_flatten(self):
        return [self.toy], None

    @classmethod
    def tree_unflatten(cls, _, parts):
        return cls(*parts)

    def encode(self, source):
        return source

    def init_state(self, source, beams, max_length):
        return self.toy.init_state(source, beams, max_length), np.int32(0)

    def step(self, source, state, tokens):
        prediction, own = self.toy.step(source, state[0] - state[1], tokens)
        return prediction, (own + state[1] + 1, state[1] + 1)

    def reorder(self, state, parents):
        return self.toy.reorder(state[0], parents), state[1]


def searched(model, sources, limits, **options):
    job = toys.job(model, sources, limits, strategy="exact", **options)
    return jax.device_get(toys.compiled_search(model, *job, SPECIALS))


@pytest.mark.parametrize(
    ("ranking", "n_best", "width", "wrap"),
    [
        ({"length_penalty": "none"}, 1, 1, toys.Toy._make),
        ({"length_penalty": "none"}, 2, 2, Closed),
        ({"alpha": 0.75}, 3, 3, toys.Toy._make),
        ({"alpha": -0.5}, 7, None, toys.Toy._make),
    ],
)
def test_exact_search_equals_brute_force_however_many_sweeps_it_takes(ranking, n_best, width, wrap):
    for seed, least in enumerate([0, 0, 2, 4]):
        toy, sources = make_toy(seed, vocab=5, end_bias=-seed), random_sources(seed, 6)
        options = ranking | {"n_best": n_best, "width": width, "beam_size": 1, "min_length": least}
        found = find(wrap(toy), sources, LIMITS, strategy="exact", **options)
        for source, limit, ours in zip(sources, LIMITS, found, strict=True):
            outputs = [output for output in toys.all_outputs(5, limit) if END not in output[:least]]
            assert_same(ours, ranked(toy, source, outputs, n_best, **ranking))
        assert searched(wrap(toy), sources, LIMITS, **options).proved.all()


def test_a_result_is_marked_as_proved_only_if_it_is_the_best():
    toy, sources = make_toy(1, vocab=5, end_bias=-2), random_sources(1, 48)
    options = {"length_penalty": "none", "width": 2, "beam_size": 1}
    best, hurried = (searched(toy, sources, 8, budget=budget, **options) for budget in (10**6, 15))
    is_best = np.isclose(hurried.scores, best.scores)[:, 0]
    assert best.proved.all() and hurried.lengths.all()
    assert is_best[hurried.proved].all() and hurried.proved.any() and not is_best.all()


def test_exact_search_proves_a_result_among_equal_outputs():
    even = toys.Toy(np.zeros((toys.ROWS, 5), np.float32), make_toy(0).attention)
    found = searched(even, [[5]] * 48, 8, length_penalty="none", width=2, beam_size=1, min_length=3)
    assert found.proved.all() and found.log_probs == pytest.approx(4 * np.log(1 / 5))


def test_any_of_several_end_tokens_ends_an_output():
    toy, sources = make_toy(0, vocab=5), random_sources(0, 6)
    outputs = [
        (*body, end) for n in (1, 2, 3) for body in itertools.product([0, 1, 3], repeat=n) for end in (END, 4)
    ]
    outputs += itertools.product([0, 1, 3], repeat=4)
    for options in {"strategy": "exact"}, {"beam_size": 128}:
        found = find(toy, sources, 4, end_tokens=[4], min_length=1, n_best=5, **options)
        for source, ours in zip(sources, found, strict=True):
            assert_same(ours, ranked(toy, source, outputs, 5))


def random_outputs(seed, vocab, count):
    """Some prefixes have many children, and some outputs begin as others do."""
    random, tokens = np.random.default_rng(seed), np.delete(np.arange(vocab), END)
    chances = 1 / np.arange(1, vocab) / (1 / np.arange(1, vocab)).sum()
    return sorted(
        {(*random.choice(tokens, random.integers(5), p=chances).tolist(), END) for _ in range(count)}
    )


def test_the_trie_allows_just_the_tokens_that_go_on_with_some_output():
    outputs = random_outputs(0, 70, 400)
    trie, nodes = Trie.of(outputs, 70), np.zeros((1, len(outputs)), np.int32)
    step = jax.jit(lambda trie, nodes, tokens: (unpacked(trie.allowed(nodes), 73), trie.child(nodes, tokens)))
    assert trie.mask_rows.max() > 1
    for depth in range(5):
        flags, nodes = step(trie, nodes, np.int32([[(*output, *[0] * 5)[depth] for output in outputs]]))
        for output, own in zip(outputs, np.asarray(flags[0]), strict=True):
            if len(output) > depth:
                assert {*np.flatnonzero(own)} == {o[depth] for o in outputs if o[:depth] == output[:depth]}


@pytest.mark.parametrize("options", [{"beam_size": 128}, {"strategy": "exact", "width": 4}], ids=str)
def test_a_search_among_allowed_outputs_equals_scoring_them_all(options):
    toy, sources, outputs = make_toy(0, vocab=40), random_sources(0, 6), random_outputs(1, 40, 150)
    for source, ours in zip(
        sources, find(toy, sources, 5, allowed=outputs, n_best=4, **options), strict=True
    ):
        assert_same(ours, ranked(toy, source, outputs, 4))


@pytest.mark.parametrize("options", [{"strategy": "greedy"}, {"strategy": "sample", "samples": 9}], ids=str)
def test_a_path_stays_on_the_list_and_a_forced_token_cannot_lead_it_off(options):
    toy, outputs = make_toy(0, vocab=40), [o for o in random_outputs(1, 40, 150) if o[0] != 7]
    *free, forced = find(toy, random_sources(0, 9), 5, allowed=outputs, prefixes=[()] * 8 + [(7,)], **options)
    assert all(own and {output for output, _ in own} <= {*outputs} for own in free) and not forced
