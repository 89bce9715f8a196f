"""Whole searches with the kernels against the plain path."""

import jax
import numpy as np
import pytest

from s2sjax.data.encoded import padded
from s2sjax.data.tokenizers.trained import SPECIALS
from s2sjax.inference.precision import with_kernels
from s2sjax.kernels import library
from s2sjax.search.run import rescore
from tests import toys
from tests.models.test_contract import SOURCE, SOURCES, TARGET, assert_close, log_probs
from tests.models.zoo import NAMES, build, randomised, transformer

BEAM = {"beam_size": 3, "n_best": 3}


def assert_both_paths_agree(name, **options):
    library.load()
    plain, tuned = (
        toys.find(model, SOURCES, [11, 4, 7], specials=SPECIALS, **options)
        for model in (build(name), with_kernels(build(name), "float32"))
    )
    assert all(plain)
    for ours, expected in zip(tuned, plain, strict=True):
        toys.assert_same(ours, expected)


# The tests after this one search the first three, and the ensemble holds the fourth.
ELSEWHERE = {"relative positions", "transformer pointer", "bahdanau", "recurrent pointer"}


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ELSEWHERE])
def test_what_any_model_finds_with_the_kernels_has_the_score_that_its_plain_twin_gives(name):
    library.load()
    tuned = with_kernels(build(name), "float32")
    found = toys.find(tuned, SOURCES, [11, 4, 7], specials=SPECIALS, length_penalty="none", **BEAM)
    for rank in range(3):
        outputs, scores = zip(*(each[rank] for each in found), strict=True)
        assert_close(
            log_probs(build(name), padded(list(map(list, outputs)), 3, 11, 0)).sum(1), np.array(scores)
        )


# A pointer's logits are more than one product, so its top-k is a kernel of its own.
@pytest.mark.parametrize("name", ["relative positions", "transformer pointer"])
def test_terms_and_the_constraints_that_a_kernel_applies_find_the_same_on_both_paths(name):
    shared = BEAM | {"beam_rule": "transformers", "coverage_penalty": 0.3, "joining": [7]}
    for options in (
        {"min_length": 3, "banned_tokens": [5, 7]},
        {"forced_first_token": 5, "forced_prefix": [6], "banned_tokens": [5]},
        {"forced_last_token": 4, "beam_threshold": 0.7},
        {"terms": [[(5, 6), (9,), (9,)], [(8,)], []], "prefixes": [(6,), None, (5, 5)]},
    ):
        assert_both_paths_agree(name, **shared | {"terms": [[]] * 3, "prefixes": [None] * 3} | options)


LISTED = [(first, second, SPECIALS.end) for first in range(4, 10) for second in range(4, first)]
BY_HISTORY = {
    "no_repeat_ngram": 2,
    "repetition_penalty": 1.3,
    "banned_phrases": [[5, 6]],
    "renormalize": True,
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "relative positions",
            BEAM | BY_HISTORY | {"beam_rule": "textbook", "terms": [[(9, 8)], [], [(4,)]]},
        ),
        ("transformer pointer", {"strategy": "sample", "samples": 3, "top_p": 0.8, "temperature": 1.5}),
        (
            "relative positions",
            {"strategy": "sample", "top_k": 3, "forced_prefix": [6], "banned_tokens": [5]},
        ),
        ("relative positions", {"strategy": "sample", "samples": 24, "epsilon": 0.05, "allowed": LISTED}),
        ("relative positions", {"strategy": "stochastic-beam", "samples": 4}),
        (
            "relative positions",
            {
                "strategy": "exact",
                "length_penalty": "none",
                "min_length": 2,
                "n_best": 2,
                "width": 4,
                "budget": 200,
            },
        ),
        ("transformer pointer", {"beam_size": 4, "n_best": 4, "beam_groups": 2, "allowed": LISTED}),
    ],
    ids=["history", "top-p", "top-k", "epsilon", "stochastic", "exact", "diverse"],
)
def test_the_other_ways_to_choose_a_token_find_the_same_on_both_paths(name, options):
    assert_both_paths_agree(name, **options)


def test_a_recurrent_encoder_with_as_many_sentences_as_tokens_reads_them_all():
    library.load()
    model, sources = build("bahdanau"), [[5, 6, 7], [8], [9, 4]]
    tuned, plain = (
        toys.find(m, sources, 5, specials=SPECIALS, length=3) for m in (with_kernels(model, "float32"), model)
    )
    for ours, expected in zip(tuned, plain, strict=True):
        toys.assert_same(ours, expected)


def test_teacher_forcing_is_the_same_on_both_paths():
    library.load()
    name = "relative positions"
    ours, theirs = (
        jax.jit(rescore)(m, SOURCE, TARGET, 2) for m in (with_kernels(build(name), "float32"), build(name))
    )
    mask = np.asarray(TARGET.mask)
    assert_close((ours.log_probs, ours.attention[mask]), (theirs.log_probs, theirs.attention[mask]))


def test_in_int8_a_transformers_scores_are_the_same_to_the_bit_in_any_batch():
    library.load()
    half = transformer(heads=4, feedforward=64, rms_norm=True)
    model = with_kernels(randomised({"width": 512, "encoder": half, "decoder": half}), "int8")
    options = {"specials": SPECIALS, "length_penalty": "none", "n_best": 2}
    together = toys.find(model, SOURCES * 11, 6, length=32, **options)
    assert together[:3] == [toys.find(model, [source], 6, **options)[0] for source in SOURCES]


def test_float64_weights_are_not_read_as_float32():
    library.load()
    model = build("relative positions")
    expected = toys.find(model, SOURCES, 5, specials=SPECIALS)
    with jax.enable_x64():
        wide = with_kernels(jax.tree.map(lambda w: w.astype(np.float64), model), "float32")
        found = toys.find(wide, SOURCES, 5, specials=SPECIALS)
    for ours, theirs in zip(found, expected, strict=True):
        toys.assert_same(ours, theirs)
