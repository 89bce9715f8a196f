import json
import math

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.significance import PairedTest

from s2sjax.errors import UserError
from s2sjax.metrics.consensus import most_agreed
from s2sjax.metrics.scoring import METRICS, ScoreOptions, score

OURS = ["The cat sat on the mat.", "A naïve dog, aged 3, barks.", "", "we like green tea very much"]
THEIRS = ["The cat sat on a rug.", "A dog barks loudly today.", "It rains.", "We like green tea a lot"]
FIRST = ["The cat sat on a mat.", "A naïve dog barks loudly.", "It rains.", "We like green tea a lot"]
SECOND = ["A cat is on the mat.", "The dog, aged 3, barks.", "Rain falls.", "We love tea very much"]


def value(key, hypotheses, references, metric=None, **options):
    return score(hypotheses, references, [metric or key], ScoreOptions(**options))[key]["score"]


@pytest.mark.parametrize("tokenize", ["13a", "intl", "zh", "char", "none"])
@pytest.mark.parametrize("lowercase", [False, True])
def test_bleu_is_sacrebleus(tokenize, lowercase):
    oracle = sacrebleu.corpus_bleu(OURS, [FIRST, SECOND], tokenize=tokenize, lowercase=lowercase)
    assert value("bleu", OURS, [FIRST, SECOND], tokenize=tokenize, lowercase=lowercase) == oracle.score


def test_chrf_is_sacrebleus():
    assert value("chrf", OURS, [FIRST, SECOND]) == sacrebleu.corpus_chrf(OURS, [FIRST, SECOND]).score


def test_bleu_of_another_order_says_so_in_its_signature():
    result = score(["a b c"], [["a b d"]], ["bleu"], ScoreOptions(max_order=2))["bleu"]
    assert result["score"] == pytest.approx(100 * math.sqrt(2 / 3 * 1 / 2))
    assert "order:2" in result["signature"]


@pytest.mark.parametrize("kind", ["rouge1", "rouge2", "rougeL", "rougeLsum"])
def test_rouge_of_latin_text_is_rouge_scores(kind):
    rows = zip(OURS, FIRST, SECOND, strict=True)
    oracle = [RougeScorer([kind]).score_multi(targets, ours)[kind].fmeasure for ours, *targets in rows]
    assert value(kind, OURS, [FIRST, SECOND], "rouge") == pytest.approx(100 * sum(oracle) / 4)


@pytest.mark.parametrize(
    ("ours", "reference"), [("Привет мир", "привет, друг"), ("你好", "你们"), ("नमस्ते दुनिया", "नमस्ते दोस्त")]
)
def test_rouge_counts_the_words_of_other_scripts(ours, reference):
    assert value("rouge1", [ours], [[reference]], "rouge") == 50


def test_rouge_lsum_forgives_the_order_of_marked_sentences():
    scores = score(["a b<n>c d"], [["c d\na b"]], ["rouge"])
    assert (scores["rougeL"]["score"], scores["rougeLsum"]["score"]) == (50, 100)


def test_textbook_bleu_follows_its_formula():
    by_hand = math.exp(1 - 6 / 5) * (4 / 5) ** (1 / 2) * (3 / 4) ** (1 / 4) * (1 / 3) ** (1 / 8)
    pair = (["A B B C D"], [["A B C D E F"]])
    assert value("textbook-bleu", *pair, max_order=3) == pytest.approx(100 * by_hand)
    assert value("textbook-bleu", *pair) == 0


def test_textbook_bleu_is_full_for_a_short_match_and_zero_for_nothing():
    assert value("textbook-bleu", ["va !", ""], [["va !", "oui"]]) == 50


def test_variety_is_counted_from_the_hypotheses_alone():
    scores = score(["a b a b", "a c"], [["x", "y"]], ["distinct", "repetition"])
    expected = {"distinct-1": 100 * 3 / 6, "distinct-2": 100 * 3 / 4, "repetition": 100 * (1 / 3 + 0) / 2}
    assert {key: entry["score"] for key, entry in scores.items()} == pytest.approx(expected)


def test_a_length_band_scores_as_its_sentences_do_alone():
    sources = ["w " * 9, "w " * 10, "w " * 70, "w " * 19]
    scores = score(OURS, [FIRST], list(METRICS), sources=sources)
    for key, alone in score(OURS[1::2], [FIRST[1::2]], list(METRICS)).items():
        assert list(scores[key]["by_length"]) == ["0-9", "10-19", "50+"]
        assert scores[key]["by_length"]["10-19"] == {"score": pytest.approx(alone["score"]), "sentences": 2}


def test_the_p_value_of_bleu_is_sacrebleus():
    _, oracle = PairedTest([("a", THEIRS), ("b", OURS)], {"": sacrebleu.BLEU()}, [FIRST], test_type="bs")()
    baseline, system = oracle["BLEU"]
    result = score(OURS, [FIRST], ["bleu"], baseline=THEIRS)["bleu"]["baseline"]
    assert result == {"score": baseline.score, "p_value": system.p_value}


def test_a_clear_gain_is_significant_and_a_mixed_one_is_not():
    def p_value(ours, theirs):
        scores = score(ours, [["yes"] * 40], ["textbook-bleu"], baseline=theirs)
        return scores["textbook-bleu"]["baseline"]["p_value"]

    assert p_value(["yes"] * 35 + ["no"] * 5, ["no"] * 40) < 0.01
    assert p_value(["yes"] * 21 + ["no"] * 19, ["no"] * 21 + ["yes"] * 19) > 0.2


def test_no_system_differs_from_itself():
    scores = json.loads(json.dumps(score(OURS, [FIRST], list(METRICS), baseline=OURS)))
    assert {entry["baseline"]["p_value"] for entry in scores.values()} == {1.0, None}


def test_a_model_that_says_nothing_scores_zero():
    assert {entry["score"] for entry in score([""], [["a"]], list(METRICS)).values()} == {0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metrics": ["blue"]}, "did you mean 'bleu'"),
        ({"references": [FIRST[:2]]}, "4 lines but .* has 2"),
        ({"references": FIRST}, "lists of texts"),
        ({"baseline": []}, "empty"),
        ({"sources": ["a"]}, "has 1"),
    ],
)
def test_senseless_arguments_are_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        score(**{"hypotheses": OURS, "references": [FIRST]} | arguments)


@pytest.mark.parametrize(
    "candidates", [OURS + FIRST, ["a cat", "the dog", "the dogs", "a cat", "a cat"], [""]]
)
def test_the_consensus_has_the_highest_total_chrf(candidates):
    totals = [sum(sacrebleu.sentence_chrf(one, [other]).score for other in candidates) for one in candidates]
    assert most_agreed(candidates) == totals.index(max(totals))
