import subprocess
import sys

from s2sjax.data.corpus import Pair
from s2sjax.data.statistics import Overlap, overlap, summarize


def test_each_kind_of_suspect_pair_is_found_by_number():
    usual = Pair("a cat", "un chat")
    summary = summarize(
        [usual, Pair("a dog", ""), usual, Pair("la " * 101, "la " * 101), Pair("no", "mais non " * 9)]
    )
    assert (summary.empty, summary.duplicate, summary.over_long, summary.odd_ratio) == ([2], [3], [4], [5])
    assert summary.copy == [4]


def test_short_summaries_are_not_odd_in_a_corpus_of_summaries():
    assert summarize([Pair("word " * n, "gist") for n in range(50, 60)]).odd_ratio == []


def test_chinese_is_measured_in_characters():
    summary = summarize([Pair("good morning", "早上好 Tom")])
    assert (summary.source_lengths, summary.target_lengths) == ([2], [4])


def test_overlap_tells_exact_copies_from_near_ones():
    test = [Pair("Hi.", "Salut."), Pair("hi !", "salut"), Pair("Hi.", "Bonjour."), Pair("salut", "hi")]
    assert overlap(test[:1], test) == Overlap(
        pairs=4, same_pair=1, same_source=2, similar_pair=2, reversed_pair=1
    )


def test_a_look_at_a_corpus_does_not_wait_for_jax():
    check = "import sys, s2sjax.data.statistics; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
