"""Missing values, Parquet's types, and XLIFF."""

import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from s2sjax import UserError
from s2sjax.data.corpus import CorpusConfig, read_pairs
from s2sjax.data.glossary import read_glossary


def read(path, **keys):
    return list(read_pairs(CorpusConfig.parse({"path": path, **keys})))


@pytest.mark.parametrize("missing", [None, float("nan"), float("inf"), float("-inf")])
def test_a_missing_value_is_an_empty_side_and_the_word_nan_is_not(tmp_path, missing):
    rows, expected = [("bread", "nan"), ("lost", missing)], [("bread", "nan"), ("lost", "")]
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"source": s, "target": t}) for s, t in rows))
    (tmp_path / "a.json").write_text(json.dumps(rows))
    assert read(tmp_path / "a.jsonl") == read(tmp_path / "a.json") == expected
    table = pyarrow.table({"source": ["half", "lost"], "target": [0.5, missing]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet") == [("half", "0.5"), ("lost", "")]


@pytest.mark.parametrize("error", ["#N/A", "#VALUE!", "#DIV/0!"])
def test_a_failed_formula_is_an_empty_side(tmp_path, error):
    rows = [("source", "target"), ("None", "NA"), ("lost", error)]
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text("\n".join(map(",".join, rows)))
    assert read(tmp_path / "a.xlsx") == read(tmp_path / "a.csv") == [("None", "NA"), ("lost", "")]


@pytest.mark.parametrize("keys", [{}, {"columns": "en,de"}])
def test_a_parquet_column_that_python_cannot_hold_is_no_obstacle_unless_it_is_chosen(tmp_path, keys):
    columns = {
        "saved": pyarrow.array([1_700_000_000_000_000_001, None], pyarrow.timestamp("ns", "Mars/Olympus")),
        "log": pyarrow.array([[1], []], pyarrow.list_(pyarrow.duration("ns"))),
        "note": pyarrow.array([b"\xff", b""]).view(pyarrow.string()),
        "translation": [{"en": "Yes.", "de": "Ja."}, None],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), path := tmp_path / "a.parquet")
    assert read(path, **keys) == [("Yes.", "Ja."), ("", "")]
    with pytest.raises(UserError, match="row 1: column 1 'saved' is missing or is not text"):
        read(path, columns="en,saved")


XLIFF_1 = """<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file source-language="fr-CA" target-language="en"><body><group>
<trans-unit id="1"><source>Un <bpt id="1">&lt;b></bpt>chat<ept id="1">&lt;/b></ept> &amp; moi</source>
<target state="new">A <g id="1">cat</g> &amp; I</target><note>Pets</note></trans-unit>
<trans-unit id="2"><source>Salut<x ctype="lb"/><x equiv-text="{name}"/></source>
<target>Hi<x ctype="lb"/><x equiv-text="{name}"/></target></trans-unit></group>
<trans-unit id="3"><source>Oui</source><target state="needs-translation">Oui</target>
<alt-trans><source>Oui !</source><target>Yes!</target></alt-trans></trans-unit>
</body></file></xliff>"""
XLIFF_2 = """<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="fr-CA" trgLang="en">
<file id="f"><unit id="1"><notes><note>Pets</note></notes>
<segment><source>Un <pc id="1">chat</pc> &amp; moi</source><target>A <mrk>cat</mrk> &amp; I</target></segment>
<ignorable><source> </source></ignorable>
<segment><source>Salut<cp hex="000A"/><ph equiv="{name}"/></source>
<target>Hi<ph subType="xlf:lb"/><ph equiv="{name}"/></target></segment></unit>
<group><unit id="2"><segment><source>Oui</source></segment></unit></group></file></xliff>"""


@pytest.mark.parametrize("content", [XLIFF_1, XLIFF_2], ids=["1.2", "2.0"])
def test_xliff_gives_the_words_of_each_segment(tmp_path, content):
    (path := tmp_path / "app.xlf").write_text(content, "utf-16")
    pairs = [("Un chat & moi", "A cat & I"), ("Salut\n{name}", "Hi\n{name}"), ("Oui", "")]
    assert read(path) == pairs and read(path, columns="en,fr") == [pair[::-1] for pair in pairs]
    path.write_text(content[:-9])
    with pytest.raises(UserError, match="not a readable XLIFF file"):
        read(path)


def test_only_a_corpus_is_told_of_the_option_that_settles_a_doubt(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet()):
        sheet.append(["dog", "chien"])
    book.save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text("dog,chien; toutou")
    for name, flag in (("a.xlsx", "--sheet"), ("a.csv", "--delimiter")):
        with pytest.raises(UserError, match=flag):
            read(tmp_path / name)
        with pytest.raises(UserError) as caught:
            read_glossary(str(tmp_path / name))
        assert flag not in str(caught.value)
