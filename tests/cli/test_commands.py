import json
import subprocess
import sys

import pytest
import sacrebleu

import s2sjax
from s2sjax.demo.grammar import make_pairs
from tests.jobs import run, start

SOURCES, TARGETS = map(list, zip(*make_pairs(20, seed=1), strict=True))


@pytest.fixture(scope="module")
def expected(trained):
    return s2sjax.load(trained).generate(SOURCES)


@pytest.mark.parametrize("devices", [1, 4])
def test_generate_writes_a_line_for_each_line_on_any_number_of_devices(trained, expected, devices):
    out, err = run("generate", trained, stdin="\ufeff\r\n" + "\r\n".join(SOURCES), devices=devices)
    assert out.split("\n") == ["", *expected, ""]
    assert all(note.startswith("Outputs that reached the length limit") for note in err.splitlines())


def test_evaluate_agrees_with_sacrebleu(trained, expected, tmp_path):
    for name, lines in (("source", SOURCES), ("reference", TARGETS)):
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
    files = ["--source", "source", "--reference", "reference", "--output", "output"]
    scores = json.loads(run("evaluate", trained, *files, "--perplexity", "--json", cwd=tmp_path)[0])
    assert scores["bleu"]["score"] == sacrebleu.corpus_bleu(expected, [TARGETS]).score
    assert 1 < scores["perplexity"]["score"] < 10
    assert (tmp_path / "output").read_text("utf-8").splitlines() == expected


def test_jsonl_holds_the_n_best(trained, expected):
    out, _ = run("generate", trained, "--format", "jsonl", "--n-best", "3", stdin=f"{SOURCES[0]}\n\n")
    first, blank = map(json.loads, out.splitlines())
    assert first["text"] == expected[0] and len(first["hypotheses"]) == 3 and blank["hypotheses"] == []


def test_chat_answers_each_line_before_the_next_is_written(trained, expected):
    with start("chat", trained) as process:
        for source, output in zip(SOURCES[:2], expected, strict=False):
            print(source, file=process.stdin, flush=True)
            assert process.stdout.readline() == output + "\n"
    assert process.returncode == 0


def test_a_fault_gives_one_line_and_leaves_the_old_output(trained, tmp_path):
    (tmp_path / "out").write_text("good")
    _, err = run("generate", trained, "--output", tmp_path / "out", stdin="a\n" + "cat " * 3000, status=2)
    assert err.startswith("s2sjax: line 2 has") and err.count("\n") == 1
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "good")]


def test_an_input_is_never_overwritten_and_a_full_disk_gives_one_line(trained, tmp_path):
    text = tmp_path / "text"
    text.write_text("They are watching .\n")
    for command in (["generate", "--input", text], ["evaluate", "--source", text, "--reference", text]):
        assert "is also an input" in run(*command, trained, "--output", text, status=2)[1]
    assert text.read_text() == "They are watching .\n"
    with open("/dev/full", "w") as full:
        _, err = run("generate", trained, "--input", text, "--target", text, stdout=full, status=2)
    assert err == "s2sjax: [Errno 28] No space left on device\n"


def test_help_does_not_import_jax():
    check = "import sys, s2sjax.cli.main; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
    assert "--beam-size" in run("generate", "--help")[0]
