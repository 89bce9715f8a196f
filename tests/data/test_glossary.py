import pytest

from s2sjax.data.glossary import read_glossary
from s2sjax.errors import UserError
from s2sjax.training.run_config import RunConfig


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat\tchat\ndog chien\n", "line 2: a glossary's row is"),
        ("cat\tchat\tnoun\n", "line 1: a glossary's row is"),
        ("cat\tchat\ncat\tchat\ncat\tminet\n", "line 3: 'cat' is 'minet' here, but 'chat' above"),
        ("\n", "holds no terms"),
    ],
)
def test_a_fault_in_a_glossary_is_named_by_its_line(tmp_path, content, message):
    (tmp_path / "terms.tsv").write_text(content)
    with pytest.raises(UserError, match=message):
        read_glossary(str(tmp_path / "terms.tsv"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("terms.json", '{"dog": "chien", "cat": "chat"}'),
        ("terms.json", '[{"en": "dog", "fr": "chien"}, {"en": "cat", "fr": "chat"}]'),
        ("terms.jsonl", '{"target": "chien", "source": "dog"}\n{"source": "cat", "target": "chat"}'),
        ("terms.tsv", "Target term\tSource term\nchien\tdog\nchat\tcat"),
        ("terms.tsv", "English (US)\tFrench (CA)\ndog\tchien\ncat\tchat"),
        ("terms.csv", "Term,Translation\ndog,chien\ncat,chat"),
    ],
)
def test_a_header_is_no_term_and_may_put_the_target_first(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_glossary(str(tmp_path / name)) == {"dog": "chien", "cat": "chat"}


def test_the_remedy_for_a_glossary_with_two_possible_delimiters_works(tmp_path):
    (path := tmp_path / "terms.csv").write_text("dog,chien; toutou\n")
    with pytest.raises(UserError, match="a first line such as 'sep=,'"):
        read_glossary(str(path))
    path.write_text("sep=,\n" + path.read_text())
    assert read_glossary(str(path)) == {"dog": "chien; toutou"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("terms.csv", "english,french,notes\ndog,chien,animal\ncat,chat,\nowl,,not agreed yet"),
        ("terms.csv", "id;Comment;Source;Target\n1;a pet;dog;chien\n2;another;cat;chat"),
        ("terms.csv", "# Pets, second edition\ndog,chien\ncat,chat"),
        ("terms.csv", "Our pets,,\n\nterm_en,term_fr,Part of speech\ndog,chien,noun\ncat,chat,noun"),
        ("terms.tsv", "# Pets\ndog\tchien\n\n# The other one\ncat\tchat"),
        ("terms.tsv", "# source\ttarget\ndog\tchien\ncat\tchat"),
        ("terms.tsv", "1\tdog\tchien\n2\tcat\tchat"),
    ],
)
@pytest.mark.parametrize("languages", [{}, {"source_language": "en", "target_language": "fr"}])
def test_notes_numbers_comments_and_titles_are_no_terms(tmp_path, name, content, languages):
    (tmp_path / name).write_text(content)
    assert read_glossary(str(tmp_path / name), **languages) == {"dog": "chien", "cat": "chat"}


@pytest.mark.parametrize("first", [("#win", "#Sieg"), ("German", "Deutsch"), ("source", "Quelle")])
def test_a_first_term_that_looks_like_a_comment_or_a_header_is_kept(tmp_path, first):
    (path := tmp_path / "terms.tsv").write_text("\t".join(first) + "\ndog\tHund")
    assert read_glossary(str(path), source_language="en") == dict([first, ("dog", "Hund")])


@pytest.mark.parametrize(
    ("content", "source", "target", "terms"),
    [
        ("German,English\nHund,dog", "en", "de", {"dog": "Hund"}),
        ("German,English\nHund,dog", "eng_Latn", None, {"dog": "Hund"}),
        ("German,English\nHund,dog", None, "de_DE", {"dog": "Hund"}),
        ("German,English\nHund,dog", "en", "mul", {"dog": "Hund"}),
        ("German,English\nHund,dog", None, None, {"Hund": "dog"}),
        ("ID,Norwegian,de,fr\n1,hund,Hund,chien", "fr", "nb", {"chien": "hund"}),
        ("en-US,en-GB\ntruck,lorry", "en", "en", {"truck": "lorry"}),
    ],
)
def test_the_direction_chooses_among_columns_of_languages(tmp_path, content, source, target, terms):
    (path := tmp_path / "terms.csv").write_text(content)
    assert read_glossary(str(path), source_language=source, target_language=target) == terms


@pytest.mark.parametrize(
    ("content", "target", "message"),
    [
        ("English,French\ndog,chien", "de", "no column in German"),
        ("en,fr,de\ndog,chien,Hund", None, "head those two columns source and target"),
        ("dog\ncat", None, "line 1: a glossary's row is"),
    ],
)
def test_columns_in_doubt_are_refused_without_advice_of_a_flag(tmp_path, content, target, message):
    (path := tmp_path / "terms.csv").write_text(content)
    with pytest.raises(UserError, match=message) as caught:
        read_glossary(str(path), source_language="en", target_language=target)
    assert " --" not in str(caught.value)


@pytest.mark.parametrize(
    ("train", "decode", "turned"),
    [
        ({"path": "a.tsv"}, {"prefix": "translate English to German: "}, True),
        ({"path": "a.tsv"}, {"target_language": "de"}, True),
        ({"path": "a.csv", "columns": ["English", "de"]}, {}, True),
        ({"source": "a.de.gz", "target": "a.en.gz", "direction": "reverse"}, {}, True),
        ({"source": "a.en", "target": "a.de", "direction": "both"}, {}, False),
        ({"source": "a.src", "target": "a.tgt"}, {}, False),
    ],
)
def test_a_run_reads_its_glossary_in_the_direction_that_its_config_shows(tmp_path, train, decode, turned):
    (path := tmp_path / "terms.csv").write_text("German,English\nHund,dog")
    config = RunConfig.parse({"data": {"train": train}, "decode": decode | {"glossary": str(path)}})
    assert config.with_terms().decode["glossary"] == ({"dog": "Hund"} if turned else {"Hund": "dog"})
