import re

import pytest

import s2sjax
from s2sjax import UserError
from s2sjax.data.tokenizers.subwords import SubwordTokenizer
from s2sjax.documents.terms import Glossary
from s2sjax.inference import engine
from s2sjax.inference.phrases import joining_tokens, phrase_ids
from tests.inference.test_generator import SOURCES, TARGETS
from tests.jobs import run

TERMS = {"cat": "vache", "the queen": "le petit roi", "dog": "jardin", "not": "table", "are": "train"}


@pytest.fixture(scope="module")
def model(trained):
    return s2sjax.load(trained)


@pytest.fixture(scope="module")
def letters():
    return SubwordTokenizer.train(["abcdefgh ijk 0, 猫が犬 l'é"], "char", 100)


def count(phrase, text):
    return len(re.findall(rf"\b{phrase}\b", text, re.IGNORECASE))


def test_terms_prefixes_and_banned_phrases_hold_together_and_new_ones_compile_nothing(model, monkeypatch):
    written = [" ".join(output.split()[1:3]) for output in model.generate(SOURCES)[:3]]
    many = TERMS | {f"word{number}": "la grande maison" for number in range(3000)}
    for terms, opening, banned in (
        ({"is": "porte"}, "Le", written[:1]),
        (many, "La reine", [*written, "pas"]),
    ):
        prefixes = [opening * (number % 2) for number in range(len(SOURCES))]
        outputs = model.generate(SOURCES, glossary=terms, target_prefixes=prefixes, banned_words=banned)
        assert sum(count(term, source) for source in SOURCES for term in TERMS) > 20
        for source, prefix, output in zip(SOURCES, prefixes, outputs, strict=True):
            assert all(count(terms[term], output) >= count(term, source) for term in list(terms)[:5])
            assert output and output.startswith(prefix)
            assert not any(count(phrase, output) for phrase in banned)
        monkeypatch.setattr(engine, "on_mesh", None)  # which tracing would call


def test_the_commands_take_files_as_windows_saves_them(model, trained, tmp_path):
    prefixes = ["", *(target.split()[0] for target in TARGETS[:0:-1])]
    rows = ["English\tFrançais", "", *(f"{source}\t{target}\t" for source, target in TERMS.items())]
    for name, lines in {"en": SOURCES, "fr": TARGETS, "terms.tsv": rows, "starts": prefixes}.items():
        (tmp_path / name).write_text("\r\n".join(lines), "utf-16")
    expected = model.generate(
        SOURCES, glossary=TERMS, target_prefixes=iter(prefixes), banned_words=["ne sont"]
    )
    shared = [trained, "--glossary", "terms.tsv", "--target-prefixes", "starts", "--encoding", "utf-16"]
    shared += ["--banned-words", "ne sont"]
    out, err = run("generate", *shared, "--input", "en", cwd=tmp_path)
    assert out.splitlines() == expected and "taking 'English', 'Français' as the header" in err
    run("evaluate", *shared, "--source", "en", "--reference", "fr", "--output", "out", cwd=tmp_path)
    assert (tmp_path / "out").read_text("utf-8").splitlines() == expected


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        ("A Dog, a  hot dog and dogs", ["a", "b"]),
        ("hot dog stands hot dog stand", ["b", "c"]),
        ("US us Us", ["d", "e", "e"]),
        ("Apple apple", ["f"]),
        ("cafe\u0301 owner’s", ["g", "h"]),
        ("私の猫dog", ["犬", "a"]),
    ],
)
def test_the_longest_whole_term_is_found_and_capitals_in_it_count(text, targets):
    terms = {"dog": "a", "hot dog": "b", "hot dog stand": "c", "US": "d", "us": "e", "Apple": "f"}
    glossary = Glossary((terms | {"café": "g", "owner's": "h", "猫": "犬"}).items())
    assert [target for _, _, target in glossary.find(text)] == targets


def test_a_term_is_a_word_of_its_own_only_in_scripts_that_have_spaces(letters):
    terms = [phrase_ids(letters, term, mid_sentence=True) for term in ("ab", "猫が")]
    assert list(map(letters.pieces, terms)) == [["▁", "a", "b"], ["猫", "が"]]
    assert set(letters.pieces(joining_tokens(letters).nonzero()[0].tolist())) == set("abcdefghijkl0é")


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("options", [{"banned_words": ["petit"]}, {"max_length": 2}])
def test_a_term_that_cannot_be_written_is_named_by_its_line_before_decoding(
    model, monkeypatch, split, options
):
    monkeypatch.setattr("s2sjax.inference.scheduler.Scheduler.submit", None)
    lines = ["We sing. We dance.", "The queen sings."]
    with pytest.raises(UserError, match="line 2: "):
        model.generate(lines, glossary=TERMS, split_sentences=split, **options)


def test_a_glossary_asks_for_beam_search_and_a_later_strategy_sets_it_aside_aloud(trained, caplog):
    model = s2sjax.load(trained, glossary=TERMS)
    assert model.generate([], strategy="greedy") == [] and "The glossary is set aside" in caplog.text
