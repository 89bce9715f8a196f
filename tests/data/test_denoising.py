"""The objectives of pre-training, against the figures of their papers."""

import itertools
from collections import Counter

import numpy as np
import pytest

from s2sjax import UserError
from s2sjax.data.denoising import MODES, Denoising, Spans, row_shape, with_sentinels
from s2sjax.data.text_config import TextConfig
from s2sjax.data.tokenizers.base import sentinel_names
from s2sjax.data.tokenizers.config import TokenizerConfig

FIRST = 1000  # of the ids that stand for text


def tokenizer(sentinels=100):
    return TokenizerConfig(kind="word").train(["fill in:"], tokens=[*MODES, *sentinel_names(sentinels)])


def config(**keys):
    return TextConfig.parse({"text": "a.txt", **keys})


def runs(mask):
    return [len([*run]) for hidden, run in itertools.groupby(mask) if hidden]


def restored(source, target, sentinels):
    spans = {}
    for token in target:
        if token in sentinels:
            spans[token] = span = []
        else:
            span.append(token)
    return [each for token in source for each in spans.get(token, [token])]


def test_the_example_of_the_papers_figure_2():
    words = [
        "Thank",
        "you",
        "for",
        "inviting",
        "me",
        "to",
        "your",
        "party",
        "last",
        "week",
        ".",
        "<X>",
        "<Y>",
    ]
    mask = np.isin(words[:11], ["for", "inviting", "last"])
    source, target = with_sentinels(np.arange(11), mask, np.array([11, 12]))
    assert " ".join(words[i] for i in source) == "Thank you <X> me to your party <Y> week ."
    assert " ".join(words[i] for i in target) == "<X> for inviting <Y> last"


@pytest.mark.parametrize("length", [6, 12, 20, 29, 64, 567])
def test_the_share_of_noise_and_the_mean_span_are_the_papers_at_any_length(length):
    random = np.random.default_rng(0)
    masks = np.array([Spans(0.15, 3).mask(length, random) for _ in range(200 + 30_000 // length)])
    assert masks.mean() == pytest.approx(0.15, abs=0.01)
    assert np.mean([run for mask in masks for run in runs(mask)]) == pytest.approx(3, abs=0.06)
    assert 0 < masks[:, 0].mean() < 0.15 and 0 < masks[:, -1].mean() < 0.15  # T5's has 0 and 1


def test_every_way_to_place_the_spans_is_as_likely():
    random = np.random.default_rng(0)
    counts = Counter(tuple(Spans(0.5, 2).mask(8, random)) for _ in range(3000))
    possible = {m for m in itertools.product([False, True], repeat=8) if sum(m) == 4 and len(runs(m)) == 2}
    assert counts.keys() == possible
    assert all(abs(count - 3000 / len(possible)) < 40 for count in counts.values())


@pytest.mark.parametrize("objective", ["span-corruption", "prefix-lm", "ul2"])
@pytest.mark.parametrize("length", [8, 21, 100, 512])
def test_a_source_and_its_target_hold_the_whole_text_and_fit_their_rows(objective, length):
    own, random = tokenizer(), np.random.default_rng(0)
    denoising = Denoising(text := config(objective=objective, length=length), own)
    assert (denoising.source_length, denoising.target_length) == row_shape(text)
    longest = 0
    for size in [*range(1, denoising.text_length, 5), *[denoising.text_length] * 150]:
        ids = np.arange(size) + FIRST
        (*source, end), (*target, last) = denoising(ids, random)
        longest = max(longest, len(source) + 1)
        assert end == last == own.specials.end and len(target) < denoising.target_length
        if objective == "prefix-lm":
            assert [*source, *target] == [*ids] and target
        else:
            assert restored(source[objective == "ul2" :], target, own.sentinels) == [*ids]
            used = [token for token in source if token in own.sentinels]
            assert used == own.sentinels[: len(used)]
    assert 0.95 * length <= longest <= length


def test_ul2_draws_the_seven_denoisers_of_its_table_1_and_names_their_modes():
    own, random = tokenizer(), np.random.default_rng(0)
    denoising = Denoising(config(objective="ul2", prefix="fill in: "), own)
    ids, shares = np.arange(denoising.text_length) + FIRST, {mode: [] for mode in MODES}
    for _ in range(1400):
        source, target = denoising(ids, random)
        prefix, mode = own.decode(source[:4]).rsplit(" ", 1)
        assert prefix == "fill in:"
        shares[mode].append((target >= FIRST).sum() / len(ids))
    assert [len(each) / 200 for each in shares.values()] == pytest.approx([2, 1, 4], abs=0.25)
    assert [*map(np.mean, shares.values())] == pytest.approx([0.15, 0.25, (3 * 0.5 + 0.15) / 4], abs=0.02)


@pytest.mark.parametrize(
    ("keys", "sentinels", "message"),
    [
        ({"length": 2048}, 100, "needs 114 sentinels such as <extra_id_0>, and the vocabulary has 100"),
        ({}, 0, "has none; prefix-lm needs none"),
        ({"length": 8, "prefix": "fill in " * 3}, 100, "leaves no room after the prefix"),
        ({"objective": "ul2", "mean_span": 5}, 100, "mean_span is for span-corruption"),
        ({"noise_density": 0.7, "mean_span": 1}, 100, "leaves no token between spans"),
    ],
)
def test_noise_that_cannot_be_made_is_refused(keys, sentinels, message):
    with pytest.raises(UserError, match=message):
        Denoising(config(**keys), tokenizer(sentinels))
