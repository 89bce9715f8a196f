"""What a model that translates does with no options."""

import random
import re

import pytest

import s2sjax
from s2sjax import UserError
from s2sjax.documents.spelling import shouted
from tests.inference.test_generator import SOURCES

ODDITIES = [
    *("Łódź", "Erdoğan", "Þórður", "Dvořák", "Nguyễn", "李明", "Чехов"),
    *("−5", "1½", "10⁶", "m²", "<", "≥", "±", "₹300", "~", "→", "™"),
    *("🐶", "👍🏽", "🇩🇪", "👩‍👩‍👧", "❤️"),
    *("{name}", "%s", "%(count)d", "%owner%", "$2", "${HOME}", "https://a.org/b?c=d", "`ls -l`"),
]
FRAMES = ["The cat is watching {} .", "We are eating {} and {} .", "{} is not singing .", "A dog likes {} ."]


@pytest.fixture(scope="module")
def t5(t5_small):
    return s2sjax.load(t5_small, prefix="translate English to German: ")


@pytest.fixture(scope="module")
def ours(trained):
    return s2sjax.load(trained)


@pytest.mark.parametrize("name", ["t5", "ours"])
def test_names_signs_emoji_long_numbers_and_placeholders_all_come_out(request, name):
    draw, cases = random.Random(0), []
    for _ in range(64):
        number = draw.choice(["{}", "{:,}", "{:,}.75"]).format(
            draw.randrange(10**4, 10 ** draw.randint(5, 14))
        )
        frame = draw.choice(FRAMES)
        items = draw.sample([*ODDITIES, *[number] * 6], frame.count("{}"))
        cases.append((frame.format(*items), items, number))
    outputs = request.getfixturevalue(name).generate([source for source, *_ in cases])
    for (source, items, number), output in zip(cases, outputs, strict=True):
        written = [re.sub(r"\D", "", each) for each in re.findall(r"\d(?:[., ]?\d)*", output)]
        for item in items:
            assert re.sub(r"\D", "", item) in written if item == number else item in output, (source, output)
        assert "<unk>" not in output


T5_CASES = {
    "Open the door.": "Öffnen Sie die Tür.",
    "Austria is a small country.": "Österreich ist ein kleines Land.",
    "Egypt is hot.": "Ägypten ist heiß.",
    "It is −5 °C.": "Es ist −5 °C.",
    "Use x < 5.": "Verwenden Sie x < 5.",
    "Your balance is 1,250,000.75 euros.": "Ihr Gesamtbetrag beträgt 1.250.000,75 Euro.",
    "1. It is 10<sup>6</sup> cells.": "1. Es handelt sich um 10<sup>6</sup>-Zellen.",
    "Copyright &copy; 2001": "Copyright &copy; 2001",
    "Hello {name}": "Hallo {name}",
    "<p>A <b>dog</b> runs.</p>": "<p>Ein <b>Hund</b> läuft.</p>",
    '<a href="/">house</a><a href="/c">contact</a>': '<a href="/">Haus</a><a href="/c">Kontakt</a>',
    "We <extra_id_0> home.": "Wir <extra_id_0> zu Hause.",
    "00:00:01,000 --> 00:00:03,500": "00:00:01,000 --> 00:00:03,500",
}


def test_t5_spells_every_word_and_keeps_what_it_cannot_read(t5):
    assert t5.generate(list(T5_CASES) * 2)[: len(T5_CASES)] == list(T5_CASES.values())


def test_t5_translates_each_sentence_and_capitals_as_their_plain_form(t5):
    sentences = ["The meeting starts at nine.", "Lunch is provided.", "Do not open the cover."]
    *alone, together, loud = t5.generate(
        [*SOURCES[:15], *sentences, " ".join(sentences), sentences[2].upper()]
    )[15:]
    assert (together, loud) == (" ".join(alone), alone[2].upper())


def test_the_letters_that_t5_lacks_are_found_in_french_too_and_its_prefix_may_open_a_line(t5, t5_small):
    lines = ["Corn is yellow.", "Christmas is near.", "It is the work of a boy."]
    outputs = t5.generate(lines * 6, prefix="translate English to French: ")
    assert outputs[:3] == ["Le maïs est jaune.", "Noël est proche.", "C'est l'œuvre d'un garçon."]
    romanian = t5.generate(["The country is big."] * 18, prefix="translate English to Romanian: ")
    assert romanian[0] == "Ţara este mare."
    typed = ["translate English to German: Open the door. It is −5 °C.", "We <extra_id_0> home."]
    translated, filled, french, *_ = t5.generate(
        [*typed, "translate English to French: At nine we eat."] * 6, prefix=""
    )
    assert french.startswith("À neuf")
    assert translated == "Öffnen Sie die Tür. Es ist −5 °C." and filled.startswith("<extra_id_0> ")


def test_raw_gives_the_models_own_output_and_each_record_says_what_it_lost(t5):
    lines = ["Open the door.", "It is −5 °C.", "A dog runs."] * 6
    raw, mended = (list(t5.records(lines, raw=raw))[:3] for raw in (True, False))
    assert [record["text"] for record in raw[:2]] == ["ffnen Sie die Tür.", "Es ist 5 °C."]
    assert [[(loss["where"], loss["kind"]) for loss in record["lost"]][:1] for record in raw] == [
        [("output", "special")],
        [("source", "unknown")],
        [],
    ]
    assert [record["lost"] for record in mended] == [[]] * 3
    scored, *_ = t5.score(lines, [mended[0]["text"]] * len(lines))
    assert scored["log_prob"] == pytest.approx(mended[0]["hypotheses"][0]["log_prob"], abs=1e-3)
    assert t5.generate(lines, raw=True, replace_unknown=True)[1] == "Es ist −5 °C."


def test_a_term_takes_the_place_of_t5s_own_word(t5):
    terms = {"elevator": "Lift", "dog": "Vierbeiner", "X": "Twitter", "Lodz": "Łódź"}
    lines = ["The elevator is broken.", "A dog runs in Lodz.", "Hello {name}, welcome."]
    lift, dog, hello, *_ = t5.generate(lines * 6, glossary=terms)
    assert lift.startswith("Der Lift ist") and len(lift.split()) == 4
    assert re.fullmatch(r"Ein Vierbeiner \w+ in Łódź\.", dog) and hello == "Hallo {name}, willkommen."


def test_a_term_is_written_as_it_is_given_and_stays_text_in_a_page(t5):
    lines = ["<p>R&amp;D is good.</p>", "R&D is good.", "MY PHONE IS BROKEN."]
    page, plain, loud, *_ = t5.generate(lines * 6, glossary={"R&D": "F&E", "phone": "iPhone"})
    assert (page, plain) == ("<p>F&amp;E ist gut.</p>", "F&E ist gut.") and " iPhone IST " in loud


def test_a_term_takes_the_place_of_the_word_of_a_model_that_cannot_copy(ours):
    plain, termed = (
        ours.generate(SOURCES, glossary=terms) for terms in (None, {"cat": "Zork", "dog": "jardin"})
    )
    expected = [re.sub(r"\bchat\b", "Zork", re.sub(r"\bchien\b", "jardin", output)) for output in plain]
    assert termed == expected != plain


def test_a_line_with_no_letters_is_copied_and_other_models_get_their_line_whole(ours):
    lines = ["42", " --- ", "00:00:01,000 --> 00:00:03,500", f"{SOURCES[0]} {SOURCES[1]}", *SOURCES]
    outputs = ours.generate(lines)
    assert outputs[:4] == [*lines[:3], " ".join(outputs[4:6])]
    figures = ["-5000", "10:30", "1990s", "1 250 000"]
    outputs_with = ours.generate([f"The cat is {figure} ." for figure in figures] * 5)
    assert all(figure in output for figure, output in zip(figures, outputs_with, strict=False))
    foreign, *_ = ours.records(["Привет, мир", *SOURCES])
    assert (foreign["text"], foreign["lost"][0]["kind"]) == ("Привет, мир", "copied")
    whole = ours.generate(lines, raw=True)
    assert whole == ours.generate(lines, translation=False) and whole[3] != outputs[3]


def test_a_translator_writes_no_unknown_token_unless_it_is_asked_for(ours):
    unknown = ours.specials.unknown
    options = [{}, {"raw": True}, {"replace_unknown": True}, {"prefix": "summarize: "}]
    assert [unknown in ours._task(each).search.banned_tokens for each in options] == [
        True,
        False,
        False,
        False,
    ]


def test_the_attention_of_a_line_is_that_of_its_sentences(ours):
    both, first, second, *_ = ours.records([f"{SOURCES[0]} {SOURCES[1]}", *SOURCES], attention=True)
    assert both["source_tokens"] == first["source_tokens"] + second["source_tokens"]
    row = first["hypotheses"][0]["attention"][0] + [0] * len(second["source_tokens"])
    assert both["hypotheses"][0]["attention"][0] == pytest.approx(row, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "loud"),
    [
        ("WARNING", ["WARNING"]),
        ("Please DO NOT open it, or I WILL BE CROSS.", ["DO NOT", "I WILL BE CROSS"]),
        ("WARNING: DO NOT TOUCH THE iPHONE SCREEN.", ["WARNING: DO NOT TOUCH THE iPHONE SCREEN."]),
        ("FBI", []),
        ("The US NSA, NATO HQ and the UN, EU, WHO met.", []),
    ],
)
def test_capitals_for_emphasis_are_told_from_acronyms(text, loud):
    assert [text[start:end] for start, end in shouted(text)] == loud


def test_an_option_of_beam_search_chooses_it_or_is_refused(t5):
    assert [t5._task(each).search.strategy for each in ({}, {"alpha": 2}, {"length_penalty": "gnmt"})] == [
        "greedy",
        "beam",
        "beam",
    ]
    for options in ({"strategy": "greedy"}, {"top_p": 0.5}, {"length_penalty": "none"}, {"beam_size": 1}):
        with pytest.raises(UserError, match="alpha"):
            t5.generate([], alpha=2, **options)
