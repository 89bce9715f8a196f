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


def test_a_large_corpus_is_packed_whole_tightly_and_in_few_bytes():
    lengths = np.random.default_rng(0).poisson(12, (300_000, 2)) + 1
    bucket = layouts.packed(lengths, np.arange(300_000, dtype=np.int32))
    np.testing.assert_array_equal(np.sort(bucket.rows[bucket.rows >= 0]), np.arange(300_000))
    used = np.where(bucket.rows[..., None] >= 0, lengths[bucket.rows], 0).sum(1)
    assert (used <= bucket[:2]).all() and (used.mean(0) / bucket[:2]).min() > 0.9
    assert bucket.rows.nbytes < 16 * len(lengths)
