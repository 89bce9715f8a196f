import random

import pytest

from tests import toys
from tests.search.test_beam import RULES, ranked
from tests.toys import END, assert_same, find, make_toy, random_sources


def no_bigram_twice(output):
    seen = (toys.SPECIALS.start, *output)
    bigrams = [seen[i : i + 2] for i in range(len(output))]
    return len(set(bigrams)) == len(bigrams)


def times(output, phrase, joining=()):
    """How often the phrase is in the output, with none of the `joining` tokens right after it."""
    ends = [end for end in range(len(phrase), len(output) + 1) if output[end - len(phrase) : end] == phrase]
    return sum(not set(output[end : end + 1]) & set(joining) for end in ends)


def holds(output, terms, joining=()):
    return all(times(output, term, joining) >= terms.count(term) for term in terms)


def random_terms(seed, sentences, tokens, most):
    """With few tokens to draw from, they often repeat, overlap, or hold one another."""
    draw = random.Random(seed)
    return [
        [tuple(draw.choices(tokens, k=draw.randint(1, 3))) for _ in range(draw.randint(0, most))]
        for _ in range(sentences)
    ]


CONSTRAINTS = [
    ({"min_length": 3}, lambda output: END not in output[:3]),
    ({"no_repeat_ngram": 2}, no_bigram_twice),
    ({"banned_tokens": [0]}, lambda output: 0 not in output),
    (
        {"banned_phrases": [[3, 3], [0, 1, 3], [0, END]]},
        lambda output: not any(times(output, phrase) for phrase in [(3, 3), (0, 1, 3), (0, END)]),
    ),
    ({"forced_first_token": 3, "forced_prefix": [0, 3]}, lambda output: output[:3] == (3, 0, 3)),
    ({"forced_last_token": END}, lambda output: output[-1] == END),
]


@pytest.mark.parametrize(("options", "allows"), CONSTRAINTS, ids=[str(options) for options, _ in CONSTRAINTS])
def test_a_constrained_search_finds_the_best_of_what_is_allowed(options, allows):
    toy, sources = make_toy(5), random_sources(5, 6)
    allowed = list(filter(allows, toys.all_outputs(4, 5)))
    for strategy in ({"beam_size": 96}, {"strategy": "exhaustive"}):
        for source, ours in zip(sources, find(toy, sources, 5, n_best=4, **options, **strategy), strict=True):
            scored = [(output, toys.score(toy, source, output)) for output in allowed]
            assert_same(ours, sorted(scored, key=lambda entry: -entry[1])[:4])
    for strategy in ({"strategy": "greedy"}, {"strategy": "sample", "samples": 20}):
        assert all(
            allows(output) for found in find(toy, sources, 5, **options, **strategy) for output, _ in found
        )


def test_with_no_unigram_twice_even_the_start_token_is_not_written():
    for [(output, _)] in find(
        make_toy(5, vocab=9), random_sources(5, 9), 9, strategy="greedy", no_repeat_ngram=1
    ):
        assert len({toys.SPECIALS.start, *output}) == len(output) + 1


def test_a_repetition_penalty_multiplies_the_log_probability_of_each_token_seen_before():
    def score(output):
        seen = (toys.SPECIALS.start, *output)
        costs = [toys.next_log_probs(toy, [5], output[:i])[token] for i, token in enumerate(output)]
        return (
            sum(c * (1.7 if output[i] in seen[: i + 1] else 1) for i, c in enumerate(costs))
            / len(output) ** 0.75
        )

    toy = make_toy(6)
    [ours] = find(toy, [[5]], 4, beam_size=96, n_best=5, repetition_penalty=1.7)
    assert_same(
        ours, [(output, score(output)) for output in sorted(toys.all_outputs(4, 4), key=score)[:-6:-1]]
    )


@pytest.mark.parametrize("rule", RULES)
def test_a_wide_beam_finds_the_best_outputs_that_hold_the_terms(rule):
    options = {
        "beam_size": 128 if rule == "textbook" else 96,
        "n_best": 3,
        "beam_rule": rule,
        "transformers_stop": "never",
    }
    for seed, joining in enumerate([(), (0,), (1, 3)]):
        toy, sources, terms = make_toy(seed), random_sources(seed, 12), random_terms(seed, 12, [0, 1, 3], 3)
        found = find(toy, sources, 5, terms=terms, joining=joining, **options)
        assert sum(map(bool, found)) > 6
        for source, own, ours in zip(sources, terms, found, strict=True):
            allowed = [output for output in toys.all_outputs(4, 5) if holds(output, own, joining)]
            assert_same(ours, ranked(toy, source, allowed, 3))


@pytest.mark.parametrize(("rule", "width"), [("default", 1), ("textbook", 3), ("transformers", 4)])
def test_a_narrow_beam_meets_more_terms_than_it_has_places_and_leaves_other_sentences_alone(rule, width):
    toy, sources = make_toy(1, vocab=40, end_bias=3), random_sources(1, 24)
    terms, options = random_terms(1, 24, range(3, 9), 4), {"beam_size": width, "beam_rule": rule}
    for threshold in (None, 0.5):
        plain = find(toy, sources, 14, beam_threshold=threshold, **options)
        found = find(
            toy, sources, 14, terms=terms, joining=range(20, 40), beam_threshold=threshold, **options
        )
        for source, own, ours, free in zip(sources, terms, found, plain, strict=True):
            [(output, score)] = ours
            assert holds(output, own, range(20, 40))
            assert score == pytest.approx(toys.score(toy, source, output), abs=1e-4)
            assert_same(ours, ours if own else free)


@pytest.mark.parametrize("options", [{"beam_rule": "transformers"}, {"strategy": "greedy"}], ids=str)
def test_a_sentences_own_prefix_does_what_one_for_all_would(options):
    toy, sources, prefixes = make_toy(2, vocab=9), random_sources(2, 3), [(4, 5, 6), None, (7,)]
    options = options | {"forced_first_token": 3}
    found = find(toy, sources, 9, prefixes=prefixes, forced_prefix=[8], **options)
    for row, prefix in enumerate(prefixes):
        assert_same(found[row], find(toy, sources, 9, forced_prefix=prefix or [8], **options)[row])
