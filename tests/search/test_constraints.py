import pytest

from tests import toys
from tests.toys import END, assert_same, find, make_toy, random_sources


def no_bigram_twice(output):
    seen = (toys.SPECIALS.start, *output)
    bigrams = [seen[i : i + 2] for i in range(len(output))]
    return len(set(bigrams)) == len(bigrams)


CONSTRAINTS = [
    ({"min_length": 3}, lambda output: END not in output[:3]),
    ({"no_repeat_ngram": 2}, no_bigram_twice),
    ({"no_repeat_ngram": 1}, lambda output: len({toys.SPECIALS.start, *output}) == len(output) + 1),
    ({"banned_tokens": [0]}, lambda output: 0 not in output),
    ({"forced_first_token": 3, "forced_prefix": [0, 3]}, lambda output: output[:3] == (3, 0, 3)),
    ({"forced_last_token": END}, lambda output: output[-1] == END),
]


@pytest.mark.parametrize(("options", "allows"), CONSTRAINTS, ids=[str(options) for options, _ in CONSTRAINTS])
def test_a_constrained_search_finds_the_best_of_what_is_allowed(options, allows):
    toy, sources = make_toy(5), random_sources(5, 6)
    allowed = list(filter(allows, toys.all_outputs(4, 5)))
    for strategy in ({"beam_size": 256}, {"strategy": "exhaustive"}):
        for source, ours in zip(sources, find(toy, sources, 5, n_best=4, **options, **strategy), strict=True):
            scored = [(output, toys.score(toy, source, output)) for output in allowed]
            assert_same(ours, sorted(scored, key=lambda entry: -entry[1])[:4])
    for strategy in ({"strategy": "greedy"}, {"strategy": "sample", "samples": 20}):
        assert all(
            allows(output) for found in find(toy, sources, 5, **options, **strategy) for output, _ in found
        )


@pytest.mark.parametrize("rule", ["default", "textbook"])
def test_a_repetition_penalty_multiplies_the_log_probability_of_each_token_seen_before(rule):
    def score(output):
        seen = (toys.SPECIALS.start, *output)
        costs = [toys.next_log_probs(toy, [5], output[:i])[token] for i, token in enumerate(output)]
        return (
            sum(c * (1.7 if output[i] in seen[: i + 1] else 1) for i, c in enumerate(costs))
            / len(output) ** 0.75
        )

    toy = make_toy(6)
    [ours] = find(toy, [[5]], 4, beam_size=256, n_best=5, repetition_penalty=1.7, beam_rule=rule)
    assert_same(
        ours, [(output, score(output)) for output in sorted(toys.all_outputs(4, 4), key=score)[:-6:-1]]
    )
