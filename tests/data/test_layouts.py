import numpy as np

from s2sjax.data import layouts


def test_looking_at_nearby_lengths_first_packs_as_a_search_of_all_would(monkeypatch):
    def nearest(sides, left, room, wanted):
        fits = (left > 0) & (room >= sides.T).all(1)
        return int(np.where(fits, np.abs(sides.T - wanted).sum(1), np.inf).argmin()) if fits.any() else None

    lengths = np.random.default_rng(0).lognormal(3, 0.6, (800, 2)).astype(int) + 1
    quick = layouts.packed(lengths, np.arange(800))
    monkeypatch.setattr(layouts, "_nearest", nearest)
    np.testing.assert_array_equal(quick.rows, layouts.packed(lengths, np.arange(800)).rows)


def test_a_large_corpus_is_packed_whole_tightly_and_in_few_bytes(monkeypatch):
    monkeypatch.setattr(layouts, "_LARGE_CORPUS", 50_000)
    lengths = np.random.default_rng(0).poisson(8, (75_000, 2)) + 1
    group = layouts.packed(lengths, np.arange(75_000, dtype=np.int32))
    np.testing.assert_array_equal(np.sort(group.rows[group.rows >= 0]), np.arange(75_000))
    used = np.where(group.rows[..., None] >= 0, lengths[group.rows], 0).sum(1)
    assert (used <= group[:2]).all() and (used.mean(0) / group[:2]).min() > 0.9
    assert group.rows.nbytes < 16 * len(lengths)
