import json
from pathlib import Path

import pytest
import sacrebleu
import typer
from typer.testing import CliRunner

from s2sjax.cli import main
from s2sjax.cli.score import score
from s2sjax.errors import UserError
from s2sjax.metrics.display import format_scores

OURS, REFERENCE = "The cat sat on the mat.", "The cat sat on a mat."
FILES = {
    "ours": OURS,
    "right": REFERENCE,
    "long": "a\nb\n",
    "blank": "",
    "gap": "\n",
    "padded": REFERENCE + "\n\n \n",
    "huge": "word " * 30_000,
    "wordy": "a " * 1001,
    "short": "The cat",
    "zh": "巨大蓝色大狗蓝色吃饭",
    "nfc": "le th\xe9 est l\xe0",
    "nfd": "le the\u0301 est la\u0300",
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text, "utf-8")
    app = typer.Typer()
    app.command()(score)
    return lambda line, **keys: CliRunner().invoke(app, line, catch_exceptions=False, **keys).stdout


def test_json_holds_bleu_and_chrf_by_default(run):
    scores = json.loads(run("--hypothesis - --reference right --json", input=OURS))
    assert list(scores) == ["bleu", "chrf"]
    assert scores["bleu"]["score"] == sacrebleu.corpus_bleu([OURS], [[REFERENCE]]).score


def test_the_table_shows_the_baseline_the_signature_and_the_lengths(run):
    lines = run(
        "--hypothesis ours --reference right --reference ours --metric bleu --metric distinct "
        "--baseline ours --source right --lowercase"
    ).splitlines()
    assert lines[0].split() == [
        "bleu",
        "100.00",
        "baseline",
        "100.00",
        "nrefs:2|case:lc|eff:no|tok:13a|smooth:exp|version:" + sacrebleu.__version__,
    ]
    assert "p = 1.000" in run("--hypothesis long --reference long --baseline long")  # one line has no p
    assert lines[-1].split() == ["0-9", "1", "100.00", "83.33", "100.00"]


def test_a_perplexity_has_blank_columns_where_the_other_scores_have_a_baseline():
    bleu = {"score": 30, "signature": "a", "baseline": {"score": 20, "p_value": 0.5}}
    assert format_scores({"bleu": bleu, "perplexity": {"score": 4, "signature": "b"}}).splitlines() == [
        "bleu        30.00  baseline  20.00  p = 0.500  a",
        "perplexity   4.00                              b",
    ]


@pytest.mark.parametrize(
    ("options", "bleu", "note"),
    [
        ("right --reference right --reference gap", 100, "each taken as a missing one: 1, from line 1"),
        ("right --reference gap", 0, "blank for their only reference"),
        ("right --reference padded", 100, "at the end of padded: 2"),
        ("zh --reference zh", 100, "the tokenizer is zh"),
        ("zh --reference zh --tokenize 13a", 0, "Choose zh, ja-mecab or char with --tokenize"),
        ("short --reference short", 0, "--max-order"),
        ("nfc --reference nfd --max-order 1 --no-normalize", 50, None),
        ("nfc --reference nfd --normalize", 100, None),
        ("nfc --reference nfd", 100, None),
        ("nfd --reference nfd", 100, None),
        ("zh --reference zh --target-language zh", 100, None),
    ],
)
def test_whatever_could_mislead_gets_one_note(run, caplog, options, bleu, note):
    caplog.set_level("INFO", "s2sjax")
    assert json.loads(run(f"--json --hypothesis {options}"))["bleu"]["score"] == pytest.approx(bleu)
    assert [note in message for message in caplog.messages] == [True] * bool(note)


@pytest.mark.parametrize(
    ("option", "ours"),
    [
        ("--num-beams=4", "--beam-size"),
        ("--max_new_tokens", "--max-length"),
        ("--force-words", "--target-prefix"),
    ],
)
def test_transformers_options_lead_to_ours(option, ours):
    with pytest.raises(UserError, match=ours):
        CliRunner().invoke(main.app, ["evaluate", "model", option], catch_exceptions=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--reference long", "ours has 1 lines but long has 2"),
        ("--reference blank", "blank is empty"),
        ("--reference right --baseline long", "long has 2"),
        ("--reference right --tokenize flores200", "tokenize.*13a"),
        ("--reference right --tokenize moses", "needs --target-language"),
        ("--reference right --max-order 0", "max_order"),
        ("--reference right --target-language Japanese", "such as de, "),
        ("--reference huge", "huge, line 1 has over 100,000 characters"),
        ("--reference wordy --metric ter", "1,001 words, and ter takes at most 1,000"),
        ("--reference - --baseline -", "only one of the files"),
    ],
)
def test_bad_input_is_named(run, options, message):
    with pytest.raises(UserError, match=message):
        run(f"--hypothesis ours {options}")
