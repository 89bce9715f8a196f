import subprocess
import sys

from s2sjax.data.corpus import Pair
from s2sjax.data.statistics import overlap, suspect_pairs, word_counts


def test_each_kind_of_suspect_pair_is_found_by_number():
    usual = Pair("a cat", "un chat")
    pairs = [usual, Pair("a dog", ""), usual, Pair("la " * 101, "la " * 101), Pair("no", "mais non " * 9)]
    assert suspect_pairs(pairs, [2, 2, 2, 101, 18]) == {
        "empty on either side": [2],
        "duplicate": [3],
        "copy of its source": [4],
        "over 100 words": [4],
        "odd length ratio (3x off)": [5],
    }


def test_short_summaries_are_not_odd_in_a_corpus_of_summaries():
    pairs = [Pair("word " * n, "gist") for n in range(50, 60)]
    assert not any(suspect_pairs(pairs, range(50, 60)).values())


def test_chinese_is_measured_in_characters():
    assert word_counts(["good morning", "早上好 Tom"]) == [2, 4]


def test_overlap_tells_exact_copies_from_near_ones():
    test = [Pair("Hi.", "Salut."), Pair("hi !", "salut"), Pair("Hi.", "Bonjour."), Pair("salut", "hi")]
    counts = {"same pair": 1, "same source": 2, "but for case or punctuation": 2, "the other way round": 1}
    assert overlap(test[:1], test) == counts


def test_a_look_at_a_corpus_does_not_wait_for_jax():
    check = "import sys, s2sjax.data.statistics; sys.exit('jax' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
