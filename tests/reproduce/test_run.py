import csv
import json
import os
import shutil
import signal
import statistics
import subprocess
from unittest import mock

import pytest
import sacrebleu
import yaml
from sacrebleu.significance import PairedTest
from typer.testing import CliRunner

import s2sjax
from s2sjax.bench.process import Process
from s2sjax.cli.main import app
from s2sjax.demo.grammar import make_pairs
from s2sjax.documents.model import TextModel
from s2sjax.errors import UserError
from s2sjax.runs.folder import RunFolder
from s2sjax.tables import peer
from s2sjax.tables.plan import plan
from s2sjax.tables.provenance import InputHashes, commit
from s2sjax.tables.store import resumed
from s2sjax.tables.table_file import read_table
from s2sjax.training.loop import Loop
from tests import jobs
from tests.pretrained.test_bench import in_this_process
from tests.reproduce.tables import run, saved, tiny_table


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The tiny table, stopped once in the middle of a row and then run to its end."""
    commit.cache_clear()  # another test may have asked with no git on its PATH
    folder = tmp_path_factory.mktemp("table")
    path, save = saved(tiny_table(folder), folder), Loop._save

    def save_and_stop(loop):
        save(loop)
        if loop.progress.step == 20:
            signal.raise_signal(signal.SIGTERM)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Loop, "_save", save_and_stop)
        run(path, folder / "out")
    stopped = figures(folder / "out")
    assert run(path, folder / "out").failures == []
    run(path, folder / "out", pictures=True, rows=["copy"])
    return folder, stopped


@pytest.fixture
def copy(finished, tmp_path):
    """A copy to change. Its table names the same test file."""
    return shutil.copytree(finished[0], tmp_path / "copy")


def figures(out, name="toy"):
    return {
        row: each["bleu"] for row, each in json.loads((out / f"{name}.json").read_text())["figures"].items()
    }


def lines(out, row, name):
    [path] = out.glob(f"work/outputs/*-{figures(out)[row]['trials'][0]}/{name}.txt")
    return path.read_text("utf-8").splitlines()


def changed(folder, change):
    table = yaml.safe_load((folder / "toy.yaml").read_text())
    change(table)
    return saved(table, folder)


def test_a_stop_keeps_the_finished_rows_and_the_next_run_carries_on_in_mid_row(finished):
    folder, stopped = finished
    assert list(stopped) == ["copy"]
    assert list(figures(folder / "out")) == ["copy", "model", "mean", "pair"]
    # Had it started again, the last but one would be step 20.
    assert {path.name for path in folder.glob("out/work/runs/model-*/checkpoints/*")} == {"21", "40"}


def test_rows_that_share_a_model_train_it_once(finished):
    assert [path.name[:-11] for path in sorted(finished[0].glob("out/work/runs/*"))] == [
        "model-seed0",
        "pair-seed1",
    ]


def test_a_row_has_the_outputs_of_its_ensemble_or_its_mean_of_checkpoints(finished):
    out = finished[0] / "out"
    runs, sources = sorted(out.glob("work/runs/*")), lines(out, "model", "source")
    for row, model in (("pair", s2sjax.load(*runs)), ("mean", s2sjax.load(runs[0], checkpoint="last:2"))):
        assert lines(out, row, "output") == model.generate(sources, strategy="greedy", max_length=20)
        assert lines(out, row, "output") != lines(out, "model", "output")


def test_the_score_the_interval_and_the_p_value_are_sacrebleus(finished):
    out = finished[0] / "out"
    systems = [(row, lines(out, row, "output")) for row in ("copy", "model")]
    references = [lines(out, "model", "reference")]
    _, theirs = PairedTest(systems, {"bleu": sacrebleu.BLEU(force=True)}, references, test_type="bs")()
    [baseline, expected], ours = theirs["BLEU"], figures(out)["model"]
    assert ours["score"] == pytest.approx(expected.score, abs=1e-4)
    assert (ours["interval"][1] - ours["interval"][0]) / 2 == pytest.approx(expected.ci, abs=1e-3)
    assert ours["p_value"] == pytest.approx(expected.p_value, abs=1e-4)
    assert ours["over_baseline"] == pytest.approx(expected.score - baseline.score, abs=1e-4)


def test_a_band_of_lengths_is_scored_as_a_corpus_of_its_own(finished):
    out = finished[0] / "out"
    rows = zip(*(lines(out, "model", name) for name in ("source", "output", "reference")), strict=True)
    _, outputs, references = zip(*(row for row in rows if 6 <= len(row[0].split()) < 9), strict=True)
    [band] = [band for band in figures(out)["model"]["by_length"]["3"] if 6 <= band["words"] < 9]
    assert band["score"] == pytest.approx(sacrebleu.corpus_bleu(outputs, [references]).score, abs=1e-4)


def test_every_format_has_the_figures_and_none_names_a_folder_or_quotes_the_corpus(finished):
    out = finished[0] / "out"
    score = figures(out)["model"]["score"]
    for suffix in ("md", "tex"):
        text = (out / f"toy.{suffix}").read_text()
        for expected in (f"{score:.2f}", f"{score - 12.25:+.2f}", "1.50 (unchecked)", "33.30"):
            assert expected in text
    with (out / "toy.csv").open() as stream:
        cells = {line["row"]: line for line in csv.DictReader(stream)}
    assert (cells["copy"]["checked"], cells["model"]["checked"], cells["other"]["status"]) == (
        "no",
        "yes",
        "not run",
    )
    assert float(cells["model"]["ours"]) == score
    results = sorted(path for path in out.iterdir() if path.is_file())
    assert [path.name for path in results] == [
        "toy-length.png",
        *(f"toy.{s}" for s in ("csv", "json", "md", "png", "tex")),
    ]
    for private in (str(finished[0]), lines(out, "model", "reference")[0]):
        assert not any(private.encode() in path.read_bytes() for path in results)


def test_a_cell_traces_to_its_config_commit_data_and_signature(finished):
    out = finished[0] / "out"
    results, figure = json.loads((out / "toy.json").read_text()), figures(out)["mean"]
    trial = results["trials"][figure["trials"][0]]
    [key] = trial["config"]["runs"]
    [stored] = out.glob(f"work/runs/*-{key}/data.json")
    assert (trial["config"]["checkpoint"], results["runs"][key]["config"]["train"]["steps"]) == ("last:2", 40)
    assert results["runs"][key]["data"] == json.loads(stored.read_text())
    assert "tok:13a" in figure["signature"]
    head = subprocess.run(
        ["git", "rev-parse", "HEAD"], cwd=os.path.dirname(s2sjax.__file__), capture_output=True
    )
    assert trial["commit"][:12] == (head.stdout.decode()[:12] or "unknown")


def test_the_command_skips_what_is_finished_and_prints_the_table(copy, monkeypatch):
    monkeypatch.setattr("s2sjax.machine.prepare_process", lambda **_: None)
    monkeypatch.setattr("s2sjax.tables.runner.Runner._run", None)
    before = jobs.contents(copy / "out")
    arguments = ["reproduce", str(copy / "toy.yaml"), "--out", str(copy / "out"), "--row=model", "--row=copy"]
    printed = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    assert f"{figures(copy / 'out')['pair']['score']:.2f}" in printed
    assert jobs.contents(copy / "out") == before


def test_a_second_seed_reuses_the_ensembles_second_model(copy):
    first = figures(copy / "out")["model"]["score"]
    run(copy / "toy.yaml", copy / "out", rows=["model", "copy"], seeds=2)
    ours = figures(copy / "out")
    assert len(list(copy.glob("out/work/runs/*"))) == 2
    assert ours["model"]["seeds"][0] == first != ours["model"]["seeds"][1]
    assert ours["model"]["score"] == pytest.approx(sum(ours["model"]["seeds"]) / 2, abs=1e-3)
    assert len(ours["copy"]["seeds"]) == 1
    assert ours["model"]["p_over_seeds"] and "Student's t" in (copy / "out/toy.md").read_text()
    mean, deviation = ours["model"]["score"], statistics.stdev(ours["model"]["seeds"])
    assert f"{mean:.2f} ± {deviation:.2f}" in (copy / "out/toy.md").read_text("utf-8")


def test_a_row_continues_an_earlier_rows_model_and_then_needs_that_ones_folder_no_more(copy):
    recipe = {"continues": "model", "model": {"dropout": 0.1}, "train": {"steps": 2, "learning_rate": 1e-9}}
    path = changed(copy, lambda table: table["rows"].update(more={"title": "More", "recipe": recipe}))
    assert run(path, copy / "out", rows=["more"]).failures == []
    assert lines(copy / "out", "more", "output") == lines(copy / "out", "model", "output")
    results = json.loads((copy / "out/toy.json").read_text())
    first, second = results["trials"][figures(copy / "out")["more"]["trials"][0]]["config"]["runs"]
    assert [results["runs"][key]["steps"] for key in (first, second)] == [40, 2]
    assert results["runs"][second]["config"]["model"] == {"pretrained": first, "dropout": 0.1}

    moved = (copy / "out").rename(copy / "moved")
    shutil.rmtree(next(moved.glob(f"work/runs/*-{first}")))
    changed(copy, lambda table: table["rows"]["more"]["recipe"].update(test_pairs=8))
    assert run(path, moved, rows=["more"]).failures == []
    assert not list(moved.glob(f"work/runs/*-{first}"))
    assert json.loads((moved / "toy.json").read_text())["runs"] == results["runs"]


def test_a_small_run_has_files_of_its_own_with_no_published_figure(copy):
    full = figures(copy / "out")
    text = run(copy / "toy.yaml", copy / "out", "small", rows=["copy"]).text
    assert figures(copy / "out") == full and figures(copy / "out", "toy-small")["copy"]["sentences"] == 8
    for shown in (text, *((copy / f"out/toy-small.{suffix}").read_text() for suffix in ("md", "tex", "csv"))):
        assert "small" in shown.lower() and "not run" in shown
        assert not any(
            figure in shown for figure in ("12.25", "33.3", "Published", "published)", "Difference")
        )


def test_figures_outlive_the_work_folder_but_not_a_change_of_recipe(copy):
    before = figures(copy / "out")
    shutil.rmtree(copy / "out/work")
    path = changed(copy, lambda table: table["rows"]["pair"]["recipe"].update(ensemble=3))
    run(path, copy / "out", rows=["copy"])
    assert figures(copy / "out") == {row: before[row] for row in ("copy", "model", "mean")}


def test_a_row_that_fails_is_not_run_and_the_others_go_on(tmp_path):
    table = tiny_table(tmp_path, baseline=None)
    table["rows"] = {"model": table["rows"]["model"], "copy": table["rows"]["copy"]}
    (tmp_path / "train.tsv").unlink()
    text, _, [failure], _ = run(saved(table, tmp_path), tmp_path / "out")
    assert failure.startswith("row model, column bleu: train.tsv is not in")
    assert list(figures(tmp_path / "out")) == ["copy"] and "not run" in text


def test_changed_training_data_is_refused_and_a_changed_test_set_is_decoded_again(copy):
    path = changed(
        copy, lambda table: table["rows"]["copy"]["recipe"].update(data={"test": {"path": "own.tsv"}})
    )
    for target, score in (("w x y z", 0), ("a b c d", 100)):
        (copy / "own.tsv").write_text(f"source\ttarget\na b c d\t{target}\n")
        run(path, copy / "out", rows=["copy"])
        assert figures(copy / "out")["copy"]["score"] == score
    assert "p_value" not in figures(copy / "out")["model"]  # its test set is no longer the baseline's
    with (copy / "train.tsv").open("a") as stream:
        stream.write("One more .\tUn de plus .\n")
    assert "data.train have changed" in run(path, copy / "out", rows=["model"]).failures[0]


def test_a_loaded_model_is_timed_and_scored_on_prepared_text_and_again_once_it_changes(finished, tmp_path):
    trained = shutil.copytree(next(finished[0].glob("out/work/runs/model-*")), tmp_path / "run")
    pairs = [*make_pairs(1), ("I am zorp .", "Je suis zorp .")]
    table = tiny_table(tmp_path, baseline=None, rows={"model": {"title": "A model"}})
    test = jobs.write_pairs(tmp_path / "test.tsv", pairs)
    decode = {"strategy": "greedy", "max_length": 20}
    table["recipe"] = {"model": {"pretrained": str(trained)}, "data": {"test": test}, "decode": decode}
    table["columns"] = {
        "bleu": {"title": "BLEU", "recipe": {"known_words_only": True, "timed_passes": 1}},
        "speed": {
            "title": "Speed",
            "metric": "speed",
            "recipe": {"known_words_only": True, "timed_passes": 1},
        },
        "loss": {"title": "Perplexity", "metric": "perplexity", "recipe": {"prepare": {"join": [2]}}},
    }
    table["plots"] = {"speed": {"y": "bleu", "x": "speed"}}
    assert run(saved(table, tmp_path), tmp_path / "out").failures == []
    ours = json.loads((tmp_path / "out/toy.json").read_text())["figures"]["model"]
    [joined] = s2sjax.load(trained).score(*([" ".join(side)] for side in zip(*pairs, strict=True)))
    assert ours["loss"]["score"] == pytest.approx(joined["perplexity"], rel=1e-3)
    assert lines(tmp_path / "out", "model", "source") == [pairs[0].source]
    (trained / "checkpoints/note").write_text("Any change to the weights' folder counts.")
    run(tmp_path / "toy.yaml", tmp_path / "out", pictures=True, columns=["speed"])
    again = json.loads((tmp_path / "out/toy.json").read_text())["figures"]["model"]
    assert list(again) == ["bleu", "speed"]  # the perplexity was that of the earlier weights
    assert ours["speed"]["trials"] == ours["bleu"]["trials"] and (tmp_path / "out/toy-speed.png").exists()


def loading(finished, folder, **rows):
    """A table whose rows load a copy of the tiny table's model."""
    trained = shutil.copytree(next(finished[0].glob("out/work/runs/model-*")), folder / "run")
    rows = {name: {"title": name, "recipe": recipe} for name, recipe in ({"model": {}} | rows).items()}
    table = tiny_table(folder, baseline=None, rows=rows)
    kept = {"data": {"test": table["recipe"]["data"]["test"]}, "decode": table["recipe"]["decode"]}
    return saved(table | {"recipe": kept | {"model": {"pretrained": str(trained)}}}, folder)


def test_a_stopped_search_carries_on_only_with_the_model_that_it_began_with(finished, tmp_path, monkeypatch):
    path, out = loading(finished, tmp_path), tmp_path / "out"

    def stop():
        def stream(generator, sources):
            yield ["Before the stop"]
            raise KeyboardInterrupt

        shutil.rmtree(out, ignore_errors=True)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(TextModel, "stream", stream)
            run(path, out)

    stop()
    run(path, out)
    assert lines(out, "model", "output")[0] == "Before the stop"
    stop()
    shutil.rmtree(tmp_path / "run")
    other = shutil.copytree(next(finished[0].glob("out/work/runs/pair-*")), tmp_path / "run")
    run(path, out)
    expected = s2sjax.load(other).generate(lines(out, "model", "source"), strategy="greedy", max_length=20)
    assert lines(out, "model", "output") == expected and not list(out.rglob("*.partial"))


def test_an_edited_run_or_glossary_withdraws_the_figures_that_came_from_it(finished, tmp_path, monkeypatch):
    searched = []

    def stream(generator, sources):
        searched.append(generator)
        return ([source] for source in sources)

    monkeypatch.setattr(TextModel, "stream", stream)
    (glossary := tmp_path / "terms.tsv").write_text("I\tJe\n")
    path = loading(finished, tmp_path, terms={"decode": {"glossary": str(glossary), "alpha": 2}})
    out = tmp_path / "out"
    run(path, out)
    text = run(path, out).text
    assert len(searched) == 2 and "Search of model: greedy search, raw." in text
    assert "Search of terms: beam search of width 4, ranked by log P / tokens^2, raw." in text
    assert not any(str(tmp_path) in each.read_text() for each in out.glob("toy.*"))

    glossary.write_text("You\tJe\n")
    run(path, out, rows=["model"])
    assert list(figures(out)) == ["model"] and len(searched) == 2
    run(path, out)
    assert len(searched) == 3
    folder = RunFolder(tmp_path / "run")
    folder.write_config(folder.read_config() | {"decode": {"no_repeat_ngram": 2}})
    assert "greedy search, no_repeat_ngram 2, raw" in run(path, out, rows=["model"]).text
    assert list(figures(out)) == ["model"] and len(searched) == 4


def test_a_row_that_fine_tunes_a_replaced_model_gets_a_new_run_and_leaves_the_old(finished, tmp_path):
    trained = {}

    def train(config, folder, beside):
        trained[folder.path] = config
        raise UserError("enough")

    path = loading(finished, tmp_path, tuned={"data": {"train": {"path": "train.tsv"}}})
    with mock.patch("s2sjax.training.job.train", train):
        for count in (1, 1, 2, 2):
            if count == 2:
                (tmp_path / "run/checkpoints/other").write_text("weights")
            run(path, tmp_path / "out", rows=["tuned"])
            assert len(trained) == count and all(folder.exists() for folder in trained)


@pytest.mark.parametrize(
    "name",
    [
        "pytorch_model.bin",
        "shard-2.bin",
        "generation_config.json",
        "tokenizer.json",
        "source.spm",
        "README.md",
    ],
)
def test_a_hugging_face_folder_is_known_by_every_file_that_decides_its_outputs(name, tmp_path):
    index = {"weight_map": {"a": "shard-1.bin", "b": "shard-2.bin"}}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    for each in {"config.json", "shard-1.bin", "shard-2.bin", name}:
        (tmp_path / each).write_text("{}")
    before = InputHashes().model(str(tmp_path))
    (tmp_path / name).write_text("[]")
    assert (InputHashes().model(str(tmp_path)) == before) == (name == "README.md")


def test_a_training_is_known_by_the_contents_of_its_tokenizers_file(tmp_path):
    table = tiny_table(tmp_path)
    table["recipe"]["tokenizer"] = {"file": "own.model"}
    [training] = plan(read_table(saved(table, tmp_path), "full"))[1].trial(0).trainings
    starts = []
    for content in ("one", "another", "one"):
        (tmp_path / "own.model").write_text(content)
        starts.append(InputHashes(tmp_path).start(training))
    assert starts[0] == starts[2] != starts[1]


def test_a_transformers_row_has_its_outputs_at_the_rows_settings(tmp_path, monkeypatch):
    def process(name, target, *arguments, python):
        """The peer's process gives the versions. It would take ten seconds to import PyTorch again."""
        return (in_this_process if arguments else Process)(name, target, *arguments, python=python)

    pytest.importorskip("torch")
    monkeypatch.setattr(peer, "Process", process)
    from tests.pretrained.checkpoints import SOURCES, make_checkpoint, their_outputs

    (folder := tmp_path / "model").mkdir()
    model, tokenizer = make_checkpoint("t5", folder)
    found = their_outputs(model, tokenizer, SOURCES[:6], num_beams=2, max_new_tokens=8, length_penalty=0.6)
    expected = [text.strip() for text in tokenizer.batch_decode(found, skip_special_tokens=True)]
    rows = {"theirs": {"title": "Theirs", "recipe": {"system": "transformers"}}}
    table = tiny_table(tmp_path, baseline="theirs", rows=rows)
    table["recipe"] = {
        "model": {"pretrained": str(folder)},
        "data": {"test": jobs.write_pairs(tmp_path / "test.tsv", zip(SOURCES[:6], SOURCES[:6], strict=True))},
        "decode": {"beam_size": 2, "alpha": 0.6, "max_length": 8, "batch_size": 4},
    }
    assert run(saved(table, tmp_path), tmp_path / "out").failures == []
    assert lines(tmp_path / "out", "theirs", "output") == expected
    assert str(tmp_path) not in (tmp_path / "out/toy.json").read_text()


def test_decoding_carries_on_from_the_last_whole_line(tmp_path):
    def stopping(sources):
        yield from (source.upper() for source in sources[:2])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        resumed(tmp_path / "notes", "abcd", stopping)
    with (tmp_path / "notes").open("a") as stream:
        stream.write('["C", 0.')
    assert resumed(tmp_path / "notes", "abcd", iter)[0] == ["A", "B", "c", "d"]


def test_a_folder_with_other_files_of_the_same_names_is_refused(copy, tmp_path):
    (tmp_path / "toy.csv").write_text("mine")
    with pytest.raises(UserError, match=r"toy\.csv would be replaced"):
        run(copy / "toy.yaml", tmp_path)
    with pytest.raises(UserError, match="holds the results of A toy"):
        run(saved(tiny_table(tmp_path, title="Another", paper="Another"), tmp_path), copy / "out")
    assert (tmp_path / "toy.csv").read_text() == "mine"
