import importlib.util
import itertools
import json
import math
import random
import tracemalloc
import unicodedata

import numpy as np
import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.significance import PairedTest

from s2sjax.data.corpus import Direction, Pair
from s2sjax.data.pairs import Part
from s2sjax.errors import UserError
from s2sjax.metrics.ngrams import tokenizer
from s2sjax.metrics.pairwise import pairwise_bleu, pairwise_chrf
from s2sjax.metrics.scoring import METRICS, ScoreOptions, measure, score
from s2sjax.training.run_config import RunConfig
from s2sjax.training.validation import HeldOut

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


@pytest.mark.parametrize(
    ("key", "oracle"),
    [
        ("bleu", sacrebleu.BLEU()),
        ("chrf", sacrebleu.CHRF()),
        ("chrf++", sacrebleu.CHRF(word_order=2)),
        ("ter", sacrebleu.TER()),
    ],
)
@pytest.mark.parametrize("blank", [None, "", " \t"])
def test_scores_and_signatures_are_sacrebleus_with_a_blank_reference_as_a_missing_one(key, oracle, blank):
    ours, theirs = (SECOND if blank is None else [*SECOND[:2], gap, gap] for gap in (blank, None))
    result = score(OURS, [FIRST, ours], [key])[key]
    assert result["score"] == oracle.corpus_score(OURS, [FIRST, theirs]).score
    assert result["signature"] == str(oracle.get_signature())


@pytest.mark.parametrize(
    ("reference", "language", "tokenize"),
    [
        ("巨大蓝色大狗蓝色吃饭", None, "zh"),
        ("我喜欢用 Python 和 JAX 写代码。", None, "zh"),
        ("我 喜欢 吃 新鲜 的 西红柿", None, "13a"),
        ("我 喜欢 吃 新鲜 的 西红柿", "zho_Hant", "zh"),
        ("He lives in 北京市 with his dog", None, "13a"),
        ("Er wohnt mit seinem Hund in Wien", "zh", "13a"),
        ("猫がマットの上に座った", None, "char"),
        ("แมวนั่งบนเสื่อ", "th", "char"),
        ("ແມວນັ່ງຢູ່ເທິງເສື່ອ", None, "char"),
        ("ឆ្មាអង្គុយលើកន្ទេល", None, "char"),
        ("ကြောင်ဖျာပေါ်မှာထိုင်တယ်", None, "char"),
        ("ཞི་མི་གདན་ཐོག་ཏུ་བསྡད", None, "char"),
        ("고양이가 매트 위에 조용히 앉아 있었다", None, "13a"),
    ],
)
def test_the_tokenizer_fits_the_language_or_the_script(reference, language, tokenize):
    scores = score([reference[:-1]], [[reference]], ["bleu", "ter"], ScoreOptions(target_language=language))
    oracle = sacrebleu.corpus_bleu([reference[:-1]], [[reference]], tokenize=tokenize)
    assert scores["bleu"]["score"] == oracle.score > 50 and f"tok:{tokenize}|" in scores["bleu"]["signature"]
    assert 0 < scores["ter"]["score"] < 20


@pytest.mark.parametrize(("language", "module"), [("ja-JP", "MeCab"), ("ko", "mecab_ko")])
def test_japanese_and_korean_get_mecab_or_the_name_of_its_extra(language, module, monkeypatch):
    def bleu():
        return score(["猫が座った"], [["猫が座った"]], ["bleu"], ScoreOptions(target_language=language))[
            "bleu"
        ]

    tokenizer.cache_clear()
    with monkeypatch.context() as patch, pytest.raises(UserError, match=rf"s2sjax\[{language[:2]}\]"):
        patch.setattr(f"sacrebleu.tokenizers.tokenizer_{language[:2]}_mecab.MeCab", None)
        bleu()
    if importlib.util.find_spec(module):
        assert f"tok:{language[:2]}-mecab" in bleu()["signature"]


GERMAN = ["Der große Hund läuft schnell nach Hause.", "Zwei Kinder spielen im Garten, ohne Ball."]
CHINESE = ["两个孩子在花园里玩耍。", "那只大狗很快地跑回家。"]
THAI = ["แมวนั่งบนเสื่อสีแดง", "เด็กสองคนเล่นในสวน"]


@pytest.mark.parametrize(
    "sets",
    [
        {"13a": GERMAN, "zh": CHINESE},
        {"13a": GERMAN * 30, "zh": CHINESE},
        {"13a": GERMAN * 2, "zh": CHINESE, "char": THAI},
        {"char": THAI * 2, "13a": GERMAN},
        {"zh": CHINESE * 3, "13a": GERMAN, "char": THAI},
    ],
    ids="+".join,
)
def test_references_in_several_scripts_are_each_cut_by_their_own_tokenizer(sets):
    references = [text for texts in sets.values() for text in texts]
    outputs = [text[1:] for text in references]
    ours, theirs = (
        [sacrebleu.BLEU(tokenize=name).tokenizer(text[start:]) for name in sets for text in sets[name]]
        for start in (1, 0)
    )
    scores = score(outputs, [references], ["bleu", "ter", "distinct"])
    assert scores["bleu"]["score"] == sacrebleu.corpus_bleu(ours, [theirs], tokenize="none", force=True).score
    assert f"tok:{'+'.join(sets)}|" in scores["bleu"]["signature"] and scores["ter"]["score"] < 20
    for options, name in (({"tokenize": "intl"}, "intl"), ({"by_script": False}, next(iter(sets)))):
        oracle = sacrebleu.corpus_bleu(outputs, [references], tokenize=name)
        assert value("bleu", outputs, [references], **options) == oracle.score


def test_chinese_that_is_already_cut_into_words_keeps_them_in_a_line_of_long_ones():
    references = ["我 喜欢 吃 新鲜 的 西红柿", "他 在 家 看 书", "中华人民共和国 成立"]
    assert "tok:13a|" in score(references, [references])["bleu"]["signature"]


@pytest.mark.parametrize("decomposed", ["hypotheses", "references", "baseline"])
def test_every_metric_scores_composed_text_and_says_so_unless_asked_for_the_raw_figure(decomposed):
    right = ["le thé est prêt à côté", "고양이가 매트 위에 앉아 있었다"]
    clean = {"hypotheses": ["le thé est déjà prêt", right[1]], "references": right, "baseline": right}
    given = clean | {decomposed: [unicodedata.normalize("NFD", text) for text in clean[decomposed]]}
    expected, found = (
        score(texts["hypotheses"], [texts["references"]], list(METRICS), baseline=texts["baseline"])
        for texts in (clean, given)
    )
    assert found == {
        key: entry | {"signature": entry["signature"] + "|unicode:nfc"} for key, entry in expected.items()
    }
    pair = given["hypotheses"], [given["references"]]
    raw = score(*pair, ["chrf"], ScoreOptions(normalize=False))["chrf"]
    assert raw["score"] == sacrebleu.corpus_chrf(*pair).score and "nfc" not in raw["signature"]


@pytest.mark.parametrize(
    ("name", "language", "text", "tokens"),
    [
        ("moses", "fr", "L'homme a vu M. Roy, dit-il.", "L' homme a vu M. Roy , dit-il ."),
        ("moses", "de", "Am 3. Mai kam z.B. E-Mail.", "Am 3. Mai kam z.B. E-Mail ."),
        ("moses-compounds", "de", "„Die E-Mail“ - 3,5 %.", '" Die E ##AT##-##AT## Mail " - 3,5 % .'),
    ],
)
def test_bleu_on_moses_tokens_is_unsmoothed_bleu_of_the_text_as_the_perl_scripts_cut_it(
    name, language, text, tokens
):
    options = ScoreOptions(tokenize=name, target_language=language)
    found = score([f"x {text}"], [[f"y {text}"]], ["bleu"], options)["bleu"]
    oracle = sacrebleu.corpus_bleu([f"x {tokens}"], [[f"y {tokens}"]], tokenize="none")
    assert (found["score"], found["reference_length"]) == (oracle.score, oracle.ref_len)
    assert f"tok:{name}-{language}|smooth:none" in found["signature"]


def test_rouge_keeps_the_accented_words_of_other_languages_whole():
    pair = ["été chaud"], [["tôt chaud"]]
    found = score(*pair, ["rouge"])["rouge1"]
    assert found["score"] == 50 and "accents:kept" in found["signature"]
    theirs = RougeScorer(["rouge1"]).score("tôt chaud", "été chaud")["rouge1"].fmeasure
    assert value("rouge1", *pair, "rouge", target_language="en") == pytest.approx(100 * theirs)


def test_memory_does_not_grow_with_the_corpus():
    def peak(count):
        lines = [f"{number} {'long' * 10}" for number in range(count)]
        tracemalloc.start()
        try:
            score(lines, [lines], sources=lines)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(300) < peak(30) + 20_000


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


@pytest.mark.parametrize("stem", [False, True])
def test_rouge_lsum_is_rouge_scores_on_a_sentence_a_line(stem):
    ours, theirs = ["Dogs were barking.", "Mr. Doe runs home ."], ["mr. doe ran home fast .", "A dog barked!"]
    oracle = RougeScorer(["rougeLsum"], use_stemmer=stem).score("\n".join(theirs), "\n".join(ours))
    found = value("rougeLsum", [" ".join(ours)], [[" ".join(theirs)]], "rouge", stem=stem)
    assert found == pytest.approx(100 * oracle["rougeLsum"].fmeasure)
    assert value("rougeLsum", ["你好。再见！"], [["再见！你好。"]], "rouge", stem=stem) == 100


def test_distinct_ngrams_are_counted_exactly_when_they_no_longer_fit_one_set(monkeypatch):
    monkeypatch.setattr("s2sjax.metrics.ngrams._MOST_RECENT", 20)
    draw = random.Random(0)
    lines = [draw.choices("abcdefghijklmnopqrst", k=6) for _ in range(100)]
    bigrams = {bigram for line in lines for bigram in itertools.pairwise(line)}
    texts = list(map(" ".join, lines))
    assert value("distinct-2", texts, [texts], "distinct") == pytest.approx(100 * len(bigrams) / 500)


def test_a_line_with_counts_past_a_byte_is_resampled_whole():
    ours, references = [*OURS, "very long " * 200], [*FIRST, "very long " * 300]
    result = measure("bleu", ours, [references], ScoreOptions(), keep_stats=True)["bleu"]
    assert result.stats.score() == sacrebleu.corpus_bleu(ours, [references]).score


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
    scores = {key: entry["score"] for key, entry in score([""], [["a"]], list(METRICS)).items()}
    assert scores.pop("ter") == 100 and set(scores.values()) == {0}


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
    "candidates", [OURS + FIRST, ["a cat", "the dog", "the dogs", "a a cat a cat"], [""]]
)
def test_pairwise_scores_equal_sacrebleus_for_each_pair(candidates):
    references = [*candidates[::2], "a a a cat, the the dog dogs", "a"]
    for ours, theirs in (pairwise_chrf, sacrebleu.sentence_chrf), (pairwise_bleu, sacrebleu.sentence_bleu):
        expected = [[theirs(one, [other]).score for other in references] for one in candidates]
        assert ours(candidates, references) == pytest.approx(np.array(expected))


def test_a_runs_chinese_set_gets_its_tokenizer_alone_and_in_the_score_of_all_its_sets():
    references = [*GERMAN, *GERMAN, *CHINESE]
    parts = [Part(Direction("de", "<2de>"), 4), Part(Direction("zh", "<2zh>"), 2)]
    config = RunConfig.parse({"data": {"train": {"path": "pairs.tsv"}}})
    held_out = HeldOut("test", [[Pair("source", text) for text in references]], config, parts)
    half_right = [*["x y z w"] * 4, *CHINESE]
    sets = held_out.score_sets(half_right)
    assert [round(own["bleu"]["score"]) for own in sets.values()] == [0, 100]
    assert held_out.score(half_right)["bleu"]["score"] > 20
