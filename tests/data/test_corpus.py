import csv
import datetime
import gzip
import io
import json
import os
import re
import zipfile
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from s2sjax.data.corpus import CorpusConfig, read_pairs
from s2sjax.data.locator import Locator
from s2sjax.errors import UserError

PAIRS = [
    ("Good morning, Tom.", "Bonjour, Tom."),
    ('"Stop, he said.', "Arrête ; vite."),
    ("NA", "007"),
    ("Wait\x85 now.", 'Attends\u2028donc."'),
    ("No answer.", ""),
]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)
SENTENCES = "".join(f"It is {n} now.\tIl est {n} heures.\n" for n in range(6))


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def as_jsonl(records, **layout):
    return "\n".join(json.dumps(record, ensure_ascii=False, **layout) for record in records)


def as_xlsx(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def as_zip(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return content.getvalue()


def as_parquet(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), content := io.BytesIO())
    return content.getvalue()


def as_tmx(pairs):
    units = "".join(
        f'<tu><prop>note</prop><tuv xml:lang="fr-FR"><seg>{target}</seg></tuv>'
        f'<tuv xml:lang="EN"><seg><bpt>{{b}}</bpt><hi>{source}</hi></seg></tuv></tu>'
        for source, target in pairs
    )
    return f'<tmx><header srclang="en"/><body>{units}</body></tmx>'


@pytest.fixture(params=["in memory", "on disk"])
def read(tmp_path, request):
    if request.param == "on disk":
        request.getfixturevalue("as_if_large")

    def write_and_read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_pairs(CorpusConfig.parse({"path": tmp_path / name, **options})))

    return write_and_read


HEADED = [("source", "target"), *PAIRS]
NESTED = [{"translation": {"en": source, "fr": target}} for source, target in PAIRS]
FLAT = [{"id": 1, "target": target, "source": source} for source, target in PAIRS]
ENGLISH, FRENCH = ("".join(f"{text}\n" for text in side) for side in zip(*PAIRS, strict=True))
SAME_PAIRS = {
    "en-fr.txt.zip": as_zip({"README": "", "T.en-fr.fr": FRENCH, "T.en-fr.en": ENGLISH, "T.en-fr.xml": ""}),
    "table.zip": as_zip({"a/": "", "a/b.csv": as_csv(HEADED), "__MACOSX/a/._b.csv": "", "_about.txt": ""}),
    "plain.tsv": TSV,
    "windows.txt": "\ufeff" + TSV.replace("\n", "\r\n").rstrip("\r\n"),
    "blank-rows.tsv": "\n" + TSV.replace("\n", "\n\t\n\n"),
    "trailing-tabs.tsv": TSV.replace("\n", "\t\n"),
    "titled.tsv": "My phrases\n\n ENGLISH\tFrench \n" + TSV,
    "titled-bare.tsv": "My phrases\t\n\t\n" + TSV,
    "attribution.txt": TSV.replace("\n", "\tCC-BY 2.0 (France)\n"),
    "from-pandas.tsv": as_csv(HEADED, delimiter="\t"),
    "all-quoted.tsv": as_csv(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "headed.csv": as_csv(HEADED),
    "bare.csv": as_csv(PAIRS),
    "semicolons.csv": as_csv(HEADED, delimiter=";"),
    "declared.csv": "sep=|\n" + as_csv(HEADED, delimiter="|"),
    "swapped.csv": as_csv(row[::-1] for row in HEADED),
    "indexed.csv": as_csv([("", "ours", "theirs"), *((n, *pair) for n, pair in enumerate(PAIRS))]),
    "packed.CSV.gz": gzip.compress(as_csv(HEADED).encode()),
    "flat.jsonl": as_jsonl(FLAT),
    "nested.json": as_jsonl(NESTED),
    "pretty.json": as_jsonl(NESTED, indent=2),
    "array.json": json.dumps(FLAT),
    "wrapped.json": json.dumps({"version": 1, "data": FLAT}),
    "lists.json": json.dumps(PAIRS),
    "book.xlsx": as_xlsx(notes=[["Read me"]], pairs=[["Title"], [], *HEADED]),
    "nested.parquet": as_parquet(NESTED),
    "memory.tmx": as_tmx(PAIRS),
    "memory.tmx.gz": gzip.compress(as_tmx(PAIRS).encode()),
}


@pytest.mark.parametrize("name", SAME_PAIRS)
def test_every_way_of_saving_gives_the_same_pairs(read, name):
    assert read(name, SAME_PAIRS[name]) == PAIRS


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("headed.csv", "TARGET, Source"),
        ("headed.csv", [2, 1]),
        ("plain.tsv", "2,1"),
        ("nested.json", "fr,translation.en"),
        ("memory.tmx", "fr,en"),
        ("en-fr.txt.zip", "fr,en"),
        ("titled.tsv", "fra,Englisch"),
    ],
)
def test_columns_are_chosen_by_name_or_position(read, name, columns):
    assert read(name, SAME_PAIRS[name], columns=columns) == [pair[::-1] for pair in PAIRS]


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_a_quoted_cell_may_span_lines(read, name, delimiter):
    pairs = [("One.\nTwo.", "Un.\tDeux."), ("Three.", "Trois.")]
    assert read(name, as_csv(pairs, delimiter=delimiter)) == pairs


def test_quotes_around_speech_in_a_tsv_are_text(read):
    assert read("a.tsv", '"Go."\t"Va."\nYes.\tOui.\n')[0] == ('"Go."', '"Va."')


def test_a_word_list_keeps_its_first_row(read):
    assert len(read("a.tsv", "question\tFrage\n" + "dog\tHund\n" * 6)) == 7


@pytest.mark.parametrize(
    "header",
    [
        "en-US,de-DE",
        "eng_Latn,zh-Hant-TW",
        "Englisch,Deutsch",
        "anglais (USA),हिन्दी",
        "英語,日本語",
        "text_ceb,Source Text",
        "Quelle,Ziel",
    ],
)
def test_languages_head_a_table_by_any_tag_or_name(read, header):
    assert read("a.csv", f"{header}\nYes.,Ja.\n") == [("Yes.", "Ja.")]


@pytest.mark.parametrize("row", ["the,der", "Germany,Deutschland", "it is,es ist", "to be,zu sein"])
def test_words_that_only_resemble_languages_are_a_pair(read, row):
    assert len(read("a.csv", f"{row}\ndog,Hund\n")) == 2


def test_a_workbook_gives_numbers_as_shown_and_a_formatted_corner_adds_nothing(read):
    book = openpyxl.Workbook()
    shown = [(7, "000", "007"), (1.5, "0.00", "1.50"), (0.07, "0%", "7%"), (0.125, "0.0", "0.125")]
    for row, (value, number_format, text) in enumerate(shown, start=1):
        book.active.cell(row, 1, f"It is {text}.")
        book.active.cell(row, 2, value).number_format = number_format
    book.active["XFD100000"].number_format = "0"
    book.save(content := io.BytesIO())
    assert read("a.xlsx", content.getvalue()) == [(f"It is {text}.", text) for *_, text in shown]


def test_a_direction_that_only_the_order_of_keys_gives_is_announced(read, caplog):
    assert read("a.jsonl", '{"source": "a", "target": "b"}') and not caplog.text
    assert read("a.jsonl", '{"de": "Ja.", "en": "Yes."}') == [("Ja.", "Yes.")]
    assert "reading columns 1 'de', 2 'en'" in caplog.text


def test_two_languages_are_preferred_to_a_column_of_remarks(read):
    assert read("a.csv", "id,en,Remarks,de\nx1,Yes.,Check it.,Ja.\n") == [("Yes.", "Ja.")]


def test_files_inside_a_zip_can_be_named(tmp_path):
    (tmp_path / "all.zip").write_bytes(as_zip({"a/one": ENGLISH, "a/two": FRENCH, "three": ""}))
    corpus = Locator(tmp_path).located(CorpusConfig(source="all.zip/a/one", target="all.zip/a/two"))
    assert list(read_pairs(corpus)) == PAIRS


def test_a_title_of_two_cells_is_pointed_out_since_it_may_be_a_pair(read, caplog):
    assert len(read("a.csv", '"One.\nTwo.",Un.\nThree.,Trois.\n')) == 2 and not caplog.text
    titled = "Phrases for my trip\tMay 2020\n\n" + SENTENCES
    assert len(read("a.tsv", titled)) == 7 and "line 1 stands apart" in caplog.text
    assert len(read("a.tsv", titled, header=True)) == 6


def test_a_guessed_header_is_announced_and_can_be_overruled(read, caplog):
    assert read("a.tsv", "text\tsummary\na\tb\n") == [("a", "b")]
    assert "--no-header" in caplog.text
    assert len(read("a.tsv", "text\tsummary\na\tb\n", header=False)) == 2


@pytest.mark.parametrize(
    ("name", "content", "option", "value", "count"),
    [
        ("a.tsv", "Klingon\tElvish\n" + SENTENCES, "header", True, 6),
        ("a.tsv", "Hello\tSalut\n" + SENTENCES, "header", False, 7),
        ("a.tsv", "One.\tUn.\tEins.\n", "columns", "1,3", 1),
        ("a.csv", "Yes, sir.;Oui.\nNo, sir.;Non.\n", "delimiter", ";", 2),
        ("a.txt", "Yes.,Oui.\n", "delimiter", ",", 1),
        ("a.xlsx", as_xlsx(one=HEADED, two=HEADED[:2]), "sheet", "two", 1),
    ],
    ids=["header", "no-header", "columns", "two-delimiters", "no-delimiter", "sheet"],
)
def test_a_doubt_names_the_option_that_settles_it(read, name, content, option, value, count):
    with pytest.raises(UserError, match=f"--{option}"):
        read(name, content)
    assert len(read(name, content, **{option: value})) == count


FAULTS = {
    "extra-tab.tsv": ("a\tb\nc\td\te\n", "line 2 has 3 cell"),
    "no-tab.tsv": ("a\tb\n\nc\n", "line 3 has 1 cell"),
    "unquoted-comma.csv": ("source,target\nYes, sir.,Oui.\n", "line 2 has 3 cell"),
    "open-quote.csv": ('a,b\n"c,d\ne,f\n', "line 2: a quoted cell"),
    "header-only.csv": ("source,target\n", "no pairs"),
    "empty.tsv": ("", "no pairs"),
    "empty.json": ("[]", "no pairs"),
    "cut.jsonl": ('{"a": "b", "c": "d"}\n{"a": "b', "line 2: not valid JSON"),
    "open.json": ('[\n{"a": "b",\n"c": "d"}\n', "line 3: not valid JSON"),
    "late.jsonl": ('{"a": "b", "c": "d"}\n' * 7 + "{a}\n{}\n", "line 8: not valid JSON"),
    "missing-key.jsonl": ('{"a": "b", "c": "d"}\n{"a": "b"}', "record 2: column 2 'c' is missing"),
    "list.jsonl": ('{"a": "b", "c": ["d"]}', "not text"),
    "half-emoji.jsonl": ('{"a": "b", "c": "\\ud83d"}', "not text"),
    "two-keys.jsonl": ('{"a": "b", "a": "c"}', "repeats a key"),
    "date.xlsx": (as_xlsx(pairs=[*HEADED, ("May Day", datetime.date(2020, 5, 1))]), "row 7.*not text"),
    "text.xlsx": ("a,b", "not a readable xlsx"),
    "text.parquet": ("a,b", "not a readable Parquet"),
    "cut.tmx": (as_tmx(PAIRS)[:-9], "not a readable TMX"),
    "deep.jsonl": ('{"a": "b", "c": "d"}\n' + '{"a":' * 5000 + "1" + "}" * 5000, "line 2: .* nested"),
    "deep.json": ('{"a": "b", "c": ' + "[" * 150 + "]" * 150 + "}", "line 1: .* nested"),
    "deep.tmx": (as_tmx([("<hi>" * 2000 + "</hi>" * 2000, "b")]), "unit 1 is nested"),
    "many.zip": (as_zip({"a.csv": "", "b.csv": ""}), "but a.csv, b.csv; name a file inside"),
    "uneven.zip": (as_zip({"a.en": "one\ntwo\n", "a.fr": "un\n"}), "has 2 lines but"),
    "cut.zip": (SAME_PAIRS["table.zip"][:-30], "cannot be read"),
    "old.xls": ("", "save it as xlsx"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_reported_with_its_place(read, name):
    content, message = FAULTS[name]
    with pytest.raises(UserError, match=f"{re.escape(name)}.*{message}"):
        read(name, content)


def test_an_unknown_column_is_answered_with_the_real_ones(read):
    with pytest.raises(UserError, match=r"no column 'de'.*1 'source', 2 'target'"):
        read("a.csv", as_csv(HEADED), columns="source,de")


def test_parallel_files_must_have_as_many_lines(tmp_path):
    corpus = CorpusConfig(source=tmp_path / "a.en", target=tmp_path / "a.fr")
    (tmp_path / "a.en").write_text("one\n\nthree\n")
    (tmp_path / "a.fr").write_text("un\ndeux\ntrois")
    assert list(read_pairs(corpus)) == [("one", "un"), ("", "deux"), ("three", "trois")]
    (tmp_path / "a.fr").write_text("un\n")
    with pytest.raises(UserError, match=r"a\.en has 3 lines but .*a\.fr has 1"):
        list(read_pairs(corpus))


def test_blank_lines_at_the_end_of_one_parallel_file_pass_unless_they_could_hide_a_shift(tmp_path):
    corpus = CorpusConfig(source=tmp_path / "a.en", target=tmp_path / "a.fr")
    (tmp_path / "a.en").write_text("one\ntwo\n\n \n")
    (tmp_path / "a.fr").write_text("un\ndeux\n")
    assert list(read_pairs(corpus)) == [("one", "un"), ("two", "deux")]
    (tmp_path / "a.fr").write_text("deux\n\n\n")
    with pytest.raises(UserError, match="line by line"):
        list(read_pairs(corpus))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"source": "a"}, "either"),
        ({"source": "a", "target": "b", "path": "c"}, "either"),
        ({"source": "a", "target": "b", "columns": "1,2"}, "applies to path"),
        ({"path": "a", "columns": "en"}, "two names"),
        ({"path": "a", "columns": "0,1"}, "from 1"),
        ({"path": "a", "columns": ["en", False]}, "in quotes"),
    ],
)
def test_a_senseless_corpus_config_is_refused(values, message):
    with pytest.raises(UserError, match=message):
        CorpusConfig.parse(values)


def test_real_messy_files_give_their_known_number_of_pairs():
    folder = Path(os.environ.get("S2SJAX_DATA", "absent")) / "messy"
    if not folder.is_dir():
        pytest.skip("S2SJAX_DATA has no messy/ folder")
    for case in csv.DictReader((folder / "expected.tsv").read_text("utf-8").split("\n"), delimiter="\t"):
        files = [folder / name for name in case["files"].split()]
        positions = re.findall(r"column (\d)", case["source"] + case["target"])
        corpus = CorpusConfig(
            **({"path": files[0]} if len(files) == 1 else {"source": files[0], "target": files[1]}),
            columns=positions or None,
            encoding="cp1252" if "1252" in case["files"] else "utf-8",
        )
        if case["pairs"] == "error":
            with pytest.raises(UserError, match="line by line"):
                list(read_pairs(corpus))
        else:
            assert len(list(read_pairs(corpus))) == int(case["pairs"]), case["files"]
