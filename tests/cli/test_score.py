import json
from pathlib import Path

import pytest
import sacrebleu
import typer
from typer.testing import CliRunner

from s2sjax.cli.score import score
from s2sjax.errors import UserError

OURS, REFERENCE = "The cat sat on the mat.", "The cat sat on a mat."


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"ours": OURS, "right": REFERENCE, "long": "a\nb\n", "blank": ""}.items():
        Path(name).write_text(text)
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
    assert lines[0].split()[:7] == ["bleu", "100.00", "baseline", "100.00", "p", "=", "1.000"]
    assert "nrefs:2|case:lc" in lines[0]
    assert lines[-1].split() == ["0-9", "1", "100.00", "83.33", "100.00"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--reference long", "ours has 1 lines but long has 2"),
        ("--reference blank", "blank is empty"),
        ("--reference right --baseline long", "long has 2"),
        ("--reference right --tokenize flores200", "tokenize.*13a"),
        ("--reference right --max-order 0", "max_order"),
    ],
)
def test_bad_input_is_named(run, options, message):
    with pytest.raises(UserError, match=message):
        run(f"--hypothesis ours {options}")
