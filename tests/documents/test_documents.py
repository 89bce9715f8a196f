import itertools
import json
import random
import re

import numpy as np
import pytest

import s2sjax
from s2sjax import UserError
from s2sjax.cli.generate import generate
from s2sjax.data.sentences import split
from s2sjax.documents import markup
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.engine import Engine
from tests.documents.test_markup import assert_keeps, random_text
from tests.inference.test_generator import SOURCES


@pytest.fixture(scope="module")
def model(trained):
    return s2sjax.load(trained)


@pytest.mark.parametrize(
    ("sentences", "language"),
    [
        (["Mr. Doe paid 3.5 dollars, e.g. in the U.S. market.", "Why?", '"Why?" he asked.'], None),
        (['"The dog sleeps.', "We bake bread.", 'It rains."'], None),
        (
            [
                "He said no.",
                "Bring pens, etc.",
                "Lunch is at Acme Inc.",
                "Parking is free…",
                "See no. 5 vs. Bo.",
            ],
            None,
        ),
        (["1. First item.", "2. Second item."], None),
        (["Am 3. Mai kam er z.B. spät.", "Dann ging er."], "de-AT"),
        (
            ["Am 20. Dezember begann das 6. Treffen im 19. und 20. Jahrhundert.", "Er wurde 100.", "Gut."],
            "de",
        ),
        (['It is 6" long.', '"For now," he said.', 'They "trample the law."', "His men agree."], None),
        (['"Where are you going?" Anna asked.', '"Home!" the old man said.', '"Why?"', "He left."], None),
        (["नमस्ते दुनिया।", "आप कैसे हैं?"], None),
    ],
)
def test_sentences_are_found_in_quotations_too_but_not_after_abbreviations(sentences, language):
    assert split(" ".join(sentences), language).sentences == sentences


def test_a_long_text_is_split_as_a_short_one_is():
    sentences = [f"Mr. Doe paid {number}.5 dollars." for number in range(600)]
    assert split(" ".join(sentences)).sentences == sentences


def test_splitting_loses_no_character():
    draw = random.Random(0)
    parts = [
        "A dog",
        "é😀",
        "𝒜",
        ". ",
        "! ",
        "...",
        '"',
        "(",
        ") ",
        "  ",
        "\t",
        "\n",
        "\r\n",
        "\xa0",
        "1",
        "\x1c",
    ]
    for text in ("".join(draw.choices(parts, k=12)) for _ in range(500)):
        _, sentences, gaps = split(text)
        assert "".join(map("".join, zip(gaps, [*sentences, ""], strict=True))) == text
        assert all(each and each == each.strip() for each in sentences) and not "".join(gaps).strip()


def test_outputs_get_a_space_between_them_only_if_their_script_has_spaces():
    assert split("你好。再见！").joined(["Hello.", "Bye!"]) == "Hello. Bye!"
    assert split("你好。再见！").joined(["こんにちは。", "またね！"]) == "こんにちは。またね！"
    assert split("Hi. Bye.\tGo.").joined(["你好。", "再见。", "走。"]) == "你好。再见。\t走。"
    assert split("你好。再见！").joined(["안녕.", "잘 가!"]) == "안녕. 잘 가!"


def test_each_sentence_is_decoded_alone_and_lines_and_spacing_are_kept(model):
    layouts = ["  {} {}   {} ", "", "{}", "{}\n\n{}\t{}"]
    texts = [layout.format(*SOURCES) for layout in layouts]
    expected = [layout.format(*model.generate(SOURCES)) for layout in layouts]
    texts, expected = texts * 6, expected * 6  # a whole batch, which other tests have compiled
    assert model.generate(texts, split_sentences=True) == expected
    assert list(itertools.islice(model.stream(itertools.cycle(texts), split_sentences=True), 2)) == [
        expected[:1],
        [],
    ]
    record = next(model.records(texts, split_sentences=True))
    assert (record["source"], record["text"]) == (texts[0], expected[0])
    assert [each["source"] for each in record["sentences"]] == SOURCES[:3]


@pytest.mark.parametrize("options", [{"split_sentences": True}, {"split_sentences": False, "n_best": 2}])
def test_a_model_that_can_spell_no_markup_keeps_it_all(model, options):
    draw = random.Random(0)
    cases = [random_text(draw, ["The cat", "is singing", "a dog.", "We"]) for _ in range(40)]
    found = model.stream((line for line, _ in cases), keep_markup=True, truncate=True, **options)
    for (line, pieces), outputs in zip(cases, found, strict=True):
        assert len(outputs) == options.get("n_best", 1)
        for output in outputs:
            assert_keeps(line, output, pieces)


def test_markup_changes_no_word_and_what_is_not_prose_stays_as_it_is(model):
    layouts = [
        "  <ul><li>{}</li>\t<li><b>{}</b> <i>{}</i></li>",
        "</ul>",
        "",
        "<td>42</td><td>{{n}}: %s</td>",
    ]
    layouts += ["<em>{} {}</em><!-- Why. Not? --> <br>{}", "<name>{}</name><note>{}</note>", "{}\\n{}"]
    texts, expected = (
        [each.format(*side) for each in layouts] * 4 for side in (SOURCES, model.generate(SOURCES))
    )
    assert model.generate(texts, keep_markup=True, split_sentences=True) == expected


def test_the_alignments_of_a_line_count_its_words_and_not_its_tags(model):
    alone = list(model.records(SOURCES, alignments=True))
    line = f"<p><b>{SOURCES[0]}</b> {SOURCES[1][:-1]} {{n}} .</p>"
    options = {"alignments": True, "keep_markup": True, "split_sentences": True}
    record, blank, *_ = model.records([line, "", *SOURCES], **options)
    assert record["source_words"] == re.sub("<.*?>", "", line).split()
    assert "".join(record["words"]) == re.sub("<.*?>| ", "", record["text"])
    links = [(record["source_words"][i], record["words"][j]) for i, j in record["alignments"]]
    expected = [
        (each["source_words"][i], each["words"][j]) for each in alone[:2] for i, j in each["alignments"]
    ]
    assert [link for link in links if link != ("{n}", "{n}")] == expected and len(links) == len(expected) + 1
    assert record["word_confidences"][record["words"].index("{n}")] == 0  # the model did not write it
    assert record["hypotheses"][0]["log_prob"] == pytest.approx(
        sum(each["hypotheses"][0]["log_prob"] for each in alone[:2]), abs=1e-3
    )
    assert (blank["text"], blank["hypotheses"], blank["alignments"]) == ("", [], [])


def test_a_tag_for_the_model_opens_each_sentence_and_is_no_word(trained, monkeypatch):
    model = s2sjax.load(trained, split_sentences=True, keep_markup=True, alignments=True)
    monkeypatch.setattr(model._generator.bundle.tokenizer, "tags", ("<formal>",))
    record, *_ = model.records([f"<formal> {SOURCES[0]} {SOURCES[1]}", *SOURCES], attention=True)
    assert [each["source_tokens"][1] for each in record["sentences"]] == ["formal"] * 2
    assert record["source_words"] == f"{SOURCES[0]} {SOURCES[1]}".split() and "<" not in record["text"]


@pytest.mark.parametrize(("likely", "read"), [(0.2, "The cat ."), (0.0, "The X cat .")])
def test_only_a_model_that_copies_letters_reads_one_for_a_placeholder(model, monkeypatch, likely, read):
    monkeypatch.setattr(model._generator.bundle.tokenizer, "lacking", lambda *_, **__: [])
    monkeypatch.setattr("s2sjax.documents.spelling._LIKELY", likely)
    record, *_ = model.records(["The {kind} cat .", *SOURCES], keep_markup=True, attention=True)
    assert record["sentences"][0]["source_tokens"][:-1] == read.split() and "{kind}" in record["text"]


def test_terms_reach_every_sentence_and_a_lines_prefix_its_first(model):
    lines, prefixes = ["<p>The <b>cat</b> is singing . A cat is dancing .</p>"] * 20, ["Une", ""] * 10
    options = {"keep_markup": True, "split_sentences": True, "glossary": {"cat": "lapin"}}
    prefixed, free, *_ = model.records(lines, target_prefixes=prefixes, **options)
    assert [each["text"].count("lapin") for each in free["sentences"]] == [1, 1]
    assert re.sub("<.*?>", "", prefixed["text"]).startswith("Une ") and "Une" not in free["text"]
    assert prefixed["sentences"][1] == free["sentences"][1]
    assert_keeps(lines[0], prefixed["text"], ["<p>", "<b>", "</b>", "</p>"])
    for line, prefix, message in ("<br>", "Une", "line 1 has no words"), ("A cat", "<b>Un", "leave it out"):
        with pytest.raises(UserError, match=message):
            model.generate([line], target_prefixes=[prefix], keep_markup=True)


def test_the_command_writes_alignments_as_jsonl(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("s2sjax.machine.prepare_process", lambda **_: None)
    (tmp_path / "in").write_text("".join(f"<b>{source}</b>\n" for source in SOURCES))
    generate(
        models=[str(trained)],
        source=str(tmp_path / "in"),
        output=str(tmp_path / "out"),
        alignments=True,
        keep_markup=True,
    )
    records = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert [record["source_words"] for record in records] == [source.split() for source in SOURCES]
    with pytest.raises(UserError, match="--alignments writes jsonl"):
        generate(models=[str(trained)], layout="text", alignments=True)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("A dog.", {"alignments": True}, "ask records for them"),
        ("A dog.", {"keep_markup": True, "keep_special_tokens": True}, "drop keep_special_tokens"),
        ("A <b>dog " * 401, {"keep_markup": True}, "line 1 has more than 400 tags"),
    ],
)
def test_what_cannot_be_done_is_refused(model, text, options, message):
    with pytest.raises(UserError, match=message):
        model.generate([text], **options)


def test_a_sentence_that_is_too_long_is_named_by_its_line(model):
    with pytest.raises(UserError, match="line 2 has 3,001 tokens"):
        model.generate(["One. Two. Three.", "Four. " + "The " * 3000], split_sentences=True)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["A dog.", None], r"texts\[1\] is None"),
        ([float("nan")], r"texts\[0\] is nan"),
        (np.array(["a", 3], object), r"texts\[1\] is 3"),
        (iter([b"a"]), r"texts\[0\] is b'a'"),
        (["caf\udce9"], r"texts\[0\] holds a lone surrogate"),
        (None, "not this NoneType"),
        ({"text": "A dog."}, "not this dict"),
    ],
)
def test_what_is_no_text_is_named(model, texts, message):
    with pytest.raises(UserError, match=message):
        model.generate(texts)


def test_a_target_that_is_no_text_is_named(model):
    with pytest.raises(UserError, match=r"targets\[0\] is None"):
        model.score(["A dog."], [None])


def test_a_model_with_no_attention_places_markup_by_word_order_and_gives_no_alignments(model, monkeypatch):
    rescore = Engine.rescore
    monkeypatch.setattr(Engine, "rescore", lambda *arguments: rescore(*arguments)._replace(attention=None))
    monkeypatch.setattr(Bundle, "has_attention", False)
    plain, marked, *_ = model.generate(
        ["The cat is a dog .", "<b>The</b> cat is a dog .", *SOURCES], keep_markup=True
    )
    assert marked == "<b>" + plain.replace(" ", "</b> ", 1)
    with pytest.raises(UserError, match="no attention to align words by"):
        model.records(SOURCES, alignments=True)


def test_what_is_taken_for_plain_prose_at_a_glance_holds_no_markup():
    draw, words = (
        random.Random(0),
        ["www", "a", "Com", "com", "1", "é", "py", "mailto", " ", " ", *".-,;'\"?!_/"],
    )
    lines = ["".join(draw.choices(words, k=draw.randint(1, 7))) for _ in range(20_000)]
    prose = list(filter(markup._PROSE.fullmatch, lines))
    assert len(prose) > 2000 and not list(filter(markup._MARKUP.search, prose))
