import numpy as np
import pytest

from s2sjax.data.batches import Batches
from s2sjax.data.encoded import EncodedCorpus, Ragged
from s2sjax.data.layouts import by_length, packed

PAIRS = 700


def make_batches(corpus_seed, pack, **keys):
    """Every token of pair i is i + 1."""
    random = np.random.default_rng(corpus_seed)
    lengths = random.poisson(9, (PAIRS, 1)) + random.integers(1, 5, (PAIRS, 2))
    corpus = EncodedCorpus(*(Ragged.of([[i + 1] * n for i, n in enumerate(side)]) for side in lengths.T))
    groups = [packed(lengths, np.arange(PAIRS))] if pack else by_length(lengths, np.arange(PAIRS), 4)
    return Batches(corpus, groups, batch_tokens=300, pad=0, **keys), lengths


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_an_epoch_shows_every_pair_once_whole_and_with_little_padding(seed, pack):
    batches, lengths = make_batches(seed, pack)
    epoch = [batches[batches.per_epoch + step] for step in range(batches.per_epoch)]
    for side in (0, 1):
        ids = np.concatenate([batch[side].ids.ravel() for batch in epoch])
        np.testing.assert_array_equal(np.bincount(ids)[1:], lengths[:, side])
        assert (ids == 0).mean() < (0.15 if pack else 0.25)
    assert max(max(batch.source.ids.size, batch.target.ids.size) for batch in epoch) <= 300
    assert len({batch.source.ids.shape for batch in epoch}) <= (1 if pack else 4)
    for source, target, _ in epoch:
        for row in range(len(source.ids)):
            assert set(zip(source.ids[row], source.segments[row], strict=True)) | {(0, 0)} == set(
                zip(target.ids[row], target.segments[row], strict=True)
            ) | {(0, 0)}


@pytest.mark.parametrize("pack", [False, True])
def test_a_batch_is_a_function_of_seed_and_step_whatever_the_devices(pack):
    (walked, _), (jumped, _), (other, _) = (
        make_batches(0, pack, **k) for k in ({}, {"multiple": 8}, {"seed": 1})
    )
    ours, theirs = [walked[step] for step in range(100)][77], jumped[77]
    rows = len(ours.seeds)
    assert len(theirs.seeds) % 8 == 0 and not theirs.target.mask[rows:].any()
    np.testing.assert_array_equal(ours.target.ids, theirs.target.ids[:rows])
    np.testing.assert_array_equal(ours.seeds, theirs.seeds[:rows])
    assert not np.array_equal(ours.target.ids, other[77].target.ids)


def test_a_share_is_the_rows_of_its_shards():
    batches, _ = make_batches(0, False, multiple=4)
    whole, share = batches[5], batches.share(5, [0, 2], 4)
    for ours, theirs in [(share.target.ids, whole.target.ids), (share.seeds, whole.seeds)]:
        np.testing.assert_array_equal(ours, np.concatenate(np.split(theirs, 4)[::2]))


def test_one_long_target_does_not_stretch_the_sources_of_every_row():
    group = packed(np.array([[200, 10]] * 99 + [[200, 250]]), np.arange(100))
    assert (group.source_length, group.target_length) == (500, 250)
