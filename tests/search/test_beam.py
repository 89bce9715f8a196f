import numpy as np
import pytest

from tests import toys
from tests.toys import END, assert_same, find, make_toy, random_sources

RANKINGS = [
    {"length_penalty": "power", "alpha": 0.75},
    {"length_penalty": "power", "alpha": -0.5},
    {"length_penalty": "gnmt", "alpha": 2.0},
    {"length_penalty": "none"},
    {"coverage_penalty": 0.4},
]
RULES = ["default", "textbook", "transformers"]


def ranked(toy, source, outputs, count, **ranking):
    scored = [(output, toys.score(toy, source, output, **ranking)) for output in outputs]
    return sorted(scored, key=lambda entry: -entry[1])[:count]


def plain_beam(toy, source, width, limit, *, ended_keep_their_place, threshold=None):
    beams, finished = [()], []
    for _ in range(limit):
        longer = [(*beam, token) for beam in beams if beam[-1:] != (END,) for token in range(toy.vocab_size)]
        kept = [beam for beam in beams if beam[-1:] == (END,)] if ended_keep_their_place else []
        beams = sorted(longer + kept, key=lambda beam: -toys.log_prob(toy, source, beam))[:width]
        if threshold is not None and beams:
            floor = toys.log_prob(toy, source, beams[0]) - threshold
            beams = [beam for beam in beams if toys.log_prob(toy, source, beam) >= floor]
        finished += [beam for beam in beams if beam[-1] == END or len(beam) == limit]
    return beams if ended_keep_their_place else finished


@pytest.mark.parametrize(
    ("rule", "ranking"), [*(("default", each) for each in RANKINGS), ("textbook", RANKINGS[-1])], ids=str
)
def test_a_beam_wide_enough_equals_brute_force(rule, ranking):
    for seed in range(3):
        toy, sources = make_toy(seed), random_sources(seed, 4)
        found = find(toy, sources, 4, beam_size=128, n_best=5, beam_rule=rule, **ranking)
        for source, ours in zip(sources, found, strict=True):
            assert_same(ours, ranked(toy, source, toys.all_outputs(4, 4), 5, **ranking))


def plain_diverse_beam(toy, source, groups, size, penalty, limit):
    """Algorithm 1 of Vijayakumar et al. 2018, with Hamming diversity."""
    beams = [[()] for _ in range(groups)]
    for step in range(limit):
        taken = []
        for group, own in enumerate(beams):
            longer = [(*beam, token) for beam in own if END not in beam for token in range(toy.vocab_size)]
            offers = {beam: toys.log_prob(toy, source, beam) for beam in own if END in beam}
            offers |= {b: toys.log_prob(toy, source, b) - penalty * taken.count(b[-1]) for b in longer}
            beams[group] = sorted(offers, key=offers.get, reverse=True)[:size]
            taken += [beam[step] for beam in beams[group] if len(beam) > step]
    return {beam for own in beams for beam in own}


@pytest.mark.parametrize(("groups", "size"), [(3, 2), (4, 1)])
def test_diverse_beams_equal_their_plain_twin(groups, size):
    width = groups * size
    for seed, penalty in enumerate([0.0, 0.5, 2.0, 50.0]):
        toy, sources = make_toy(seed, vocab=9, end_bias=0.5), random_sources(seed, 6)
        found = find(
            toy, sources, 7, beam_size=width, n_best=width, beam_groups=groups, diversity_penalty=penalty
        )
        for source, ours in zip(sources, found, strict=True):
            assert_same(
                ours, ranked(toy, source, plain_diverse_beam(toy, source, groups, size, penalty, 7), width)
            )


@pytest.mark.parametrize("rule", ["default", "textbook"])
@pytest.mark.parametrize("threshold", [None, 1.0, 0.0])
def test_a_narrow_beam_equals_its_plain_twin(rule, threshold):
    for seed in range(4):
        toy, sources = make_toy(seed, vocab=7), random_sources(seed, 6)
        found = find(toy, sources, 9, beam_size=3, n_best=3, beam_rule=rule, beam_threshold=threshold)
        for source, ours in zip(sources, found, strict=True):
            outputs = plain_beam(
                toy, source, 3, 9, ended_keep_their_place=rule == "textbook", threshold=threshold
            )
            assert_same(ours, ranked(toy, source, outputs, 3))


@pytest.mark.parametrize("rule", ["default", "textbook"])
def test_a_beam_of_one_is_greedy_search(rule):
    toy, sources = make_toy(0, vocab=300, end_bias=3), random_sources(0, 24)
    beam, greedy = (
        find(toy, sources, 12, beam_size=1, beam_rule=rule),
        find(toy, sources, 12, strategy="greedy"),
    )
    for source, ours, theirs in zip(sources, beam, greedy, strict=True):
        assert_same(ours, theirs)
        output = ours[0][0]
        assert all(toys.next_log_probs(toy, source, output[:i]).argmax() == t for i, t in enumerate(output))


@pytest.mark.parametrize("ranking", [*RANKINGS[:3], RANKINGS[-1]], ids=str)
def test_stopping_early_changes_no_result(ranking):
    for seed in range(3):
        toy, sources = make_toy(seed, vocab=9, end_bias=0.5), random_sources(seed, 16)
        early, late = (find(toy, sources, 20, n_best=2, early_stop=stop, **ranking) for stop in (True, False))
        for ours, theirs in zip(early, late, strict=True):
            assert_same(ours, theirs)


def test_the_search_stops_as_soon_as_no_live_beam_can_win(monkeypatch):
    import jax

    steps, toy, step = [], make_toy(0, vocab=11, end_bias=30), toys.Toy.step
    monkeypatch.setattr(
        toys.Toy, "step", lambda *a: (jax.debug.callback(lambda: steps.append(1)), step(*a))[1]
    )
    find(toy, [[5, 6]], 37)
    jax.effects_barrier()
    assert len(steps) == 1


@pytest.mark.parametrize(
    "options", [*({"beam_rule": rule} for rule in RULES), {"strategy": "greedy"}], ids=str
)
def test_a_result_depends_on_neither_batch_nor_padding(options):
    toy, sources = make_toy(2, vocab=9), random_sources(2, 14)
    limits = np.random.default_rng(0).integers(1, 15, len(sources))
    together = find(toy, sources, limits, rows=16, length=16, **options)
    for source, limit, ours in zip(sources, limits, together, strict=True):
        assert_same(ours, find(toy, [source, [4]], [limit, 15], **options)[0])


@pytest.mark.parametrize(
    "options",
    [*({"beam_rule": rule} for rule in RULES), {"strategy": "greedy"}, {"strategy": "sample"}],
    ids=str,
)
def test_an_output_that_never_ends_is_returned_whole_at_the_limit(options):
    toy, sources = make_toy(3, vocab=8, end_bias=-1e4), random_sources(3, 2)
    for source, limit, [(output, score)] in zip(
        sources, (11, 5), find(toy, sources, [11, 5], **options), strict=True
    ):
        assert len(output) == limit and END not in output
        assert score == pytest.approx(toys.score(toy, source, output), abs=1e-4)
