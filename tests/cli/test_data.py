import json
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from s2sjax.cli.data import data
from s2sjax.errors import UserError


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("en,fr\n[bold]Hi.,Salut\u2028toi.\n\x1b[2JGo.,Va.\n", "utf-8")
    Path("a.en").write_text("Hi.\nGo.\n")
    Path("a.fr").write_text("Salut.\nVa.\n")
    Path("b.fr").write_text("Salut.\nAllez.\n")
    Path("short.fr").write_text("Salut.\n")
    app = typer.Typer()
    app.command()(data)
    return lambda line: CliRunner().invoke(app, line)


def test_dump_prints_one_json_line_for_each_pair(run):
    records = [json.loads(line) for line in run("a.csv --columns fr,en --dump").stdout.splitlines()]
    assert records == [
        {"source": "Salut\u2028toi.", "target": "[bold]Hi."},
        {"source": "Va.", "target": "\x1b[2JGo."},
    ]


def test_dump_prints_nothing_of_misaligned_files(run):
    result = run("a.en short.fr --dump")
    assert isinstance(result.exception, UserError)
    assert result.stdout == ""


def test_samples_are_shown_as_plain_text(run):
    report = run("a.csv").stdout
    assert report.startswith("2 pairs")
    assert "[bold]Hi." in report
    assert r"\x1b[2JGo." in report


def test_a_parallel_test_set_is_given_as_two_files(run):
    assert "same pair 1 50.0%" in " ".join(run("a.en a.fr --test a.en --test b.fr").stdout.split())
    assert "--test TARGET_FILE" in str(run("a.en a.fr --test a.en").exception)
