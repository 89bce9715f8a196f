"""Tables with the caller's code, files of outputs, sweeps and the columns that study a search."""

import json
import re
import statistics
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import sacrebleu

import s2sjax
from s2sjax.demo.grammar import make_pairs
from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig
from s2sjax.tables import plots
from s2sjax.tables.measures import search_errors
from s2sjax.tables.plan import plan
from s2sjax.tables.results import Results
from s2sjax.tables.store import ModelScores
from s2sjax.tables.table_file import read_table
from tests.jobs import write_pairs
from tests.reproduce.tables import run, saved, tiny_table

PAIRS, VALID = make_pairs(12, seed=1), make_pairs(12, seed=2)
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
ANSWERS = dict([*PAIRS, *VALID])
BLEU = {"bleu": {"title": "BLEU"}}


@pytest.fixture(autouse=True)
def quick():
    with mock.patch("s2sjax.tables.runner._free_memory"), mock.patch.object(plots, "_overview") as overview:
        overview.return_value.get_figwidth.return_value = 8
        yield


def table(folder, rows, columns=BLEU, recipe=(), **rest):
    data = {
        "valid": write_pairs(folder / "valid.tsv", VALID),
        "test": write_pairs(folder / "test.tsv", PAIRS),
    }
    rows = {name: {"title": name} | row for name, row in rows.items()}
    values = {"title": "A", "paper": "B", "recipe": {"data": data, **dict(recipe)}, "columns": columns}
    return saved(values | {"rows": rows} | rest, folder)


def scores(results, column="bleu"):
    return {row: figures[column]["score"] for row, figures in results["figures"].items() if column in figures}


def stored(out):
    return json.loads((out / "toy.json").read_text())


def bleu(outputs, references=TARGETS):
    return pytest.approx(sacrebleu.corpus_bleu(outputs, [references], force=True).score, abs=1e-4)


def first_words(model, sources, words=99):
    return [" ".join(ANSWERS[source].split()[:words]) for source in sources]


def test_a_callers_system_and_metrics_join_a_table_that_does_not_name_them(tmp_path):
    def spaces(outputs, references, sources):
        assert (references, sources) == (TARGETS, SOURCES)
        return [-text.count(" ") for text in outputs]

    path = table(tmp_path, {"copy": {"recipe": {"system": "lead"}}}, baseline="copy")
    metrics = {"spaces": spaces, "longest": lambda outputs, *_: max(map(len, outputs))}
    results = s2sjax.reproduce(path, tmp_path / "out", systems={"mine": first_words}, metrics=metrics)
    assert results == stored(tmp_path / "out") and scores(results) == {"copy": bleu(SOURCES), "mine": 100}
    mine = results["figures"]["mine"]
    assert mine["spaces"]["score"] == pytest.approx(
        statistics.fmean(spaces(TARGETS, TARGETS, SOURCES)), abs=1e-4
    )
    assert mine["spaces"]["interval"][0] < mine["spaces"]["score"] < mine["spaces"]["interval"][1] < 0
    assert "p_value" in mine["spaces"]
    assert mine["longest"]["score"] == max(map(len, TARGETS)) and "interval" not in mine["longest"]


def test_edited_code_takes_effect_and_its_figures_stay_when_the_command_runs_other_rows(tmp_path):
    rows = {"copy": {"recipe": {"system": "lead"}}, "own": {"recipe": {"system": "mine"}}}
    path, out = table(tmp_path, rows, BLEU | {"own": {"title": "COMET", "metric": "comet"}}), tmp_path / "out"
    for outputs, score in (TARGETS, 1), (SOURCES, 2):
        own = {"systems": {"mine": lambda *_, o=outputs: o}, "metrics": {"comet": lambda *_, s=score: s}}
        results = s2sjax.reproduce(path, out, **own)
        assert (scores(results)["own"], scores(results, "own")) == (
            bleu(outputs),
            {"copy": score, "own": score},
        )
    with pytest.raises(UserError, match=r"no metric is called 'comet'.*metrics="):
        run(path, out)
    run(path, out, rows=["copy"], columns=["bleu"])
    assert stored(out) == results
    s2sjax.reproduce(path, out, systems={"mine": first_words}, columns="bleu")
    assert scores(stored(out), "own") == {"copy": 2}  # the other was of outputs that are gone


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"systems": {"mine": lambda *_: ["one"]}}, "one string for each of 12 sources"),
        ({"systems": {"mine": lambda _, sources: [None] * len(sources)}}, "one string for each"),
        ({"metrics": {"mine": lambda *_: [1, 2]}}, "one for each of 12 outputs"),
        ({"metrics": {"mine": lambda *_: {"score": 1}}}, "one finite number"),
        ({"metrics": {"mine": lambda *_: float("nan")}}, "one finite number"),
        ({"metrics": {"bleu": len}}, "bleu is built in"),
        ({"systems": {"../up": len}}, "a name is"),
        ({"systems": [len]}, "dictionary from names to functions"),
    ],
)
def test_a_callers_function_that_gives_the_wrong_thing_is_named(own, message, tmp_path):
    with pytest.raises(UserError, match=message):
        s2sjax.reproduce(table(tmp_path, {"copy": {"recipe": {"system": "lead"}}}), tmp_path / "out", **own)


def test_code_that_fails_loses_its_earlier_figures_and_stops_no_other_cell(tmp_path):
    rows = {"own": {"recipe": {"system": "mine"}}, "copy": {"recipe": {"system": "lead"}}}
    path, out = table(tmp_path, rows), tmp_path / "out"
    s2sjax.reproduce(path, out, systems={"mine": first_words}, metrics={"one": lambda *_: 1})
    with pytest.raises(UserError, match="the metric one should"):
        s2sjax.reproduce(path, out, systems={"mine": lambda *_: SOURCES}, metrics={"one": lambda *_: [1, 2]})
    assert scores(stored(out)) == {"own": bleu(SOURCES), "copy": bleu(SOURCES)}
    assert not scores(stored(out), "one")
    with pytest.raises(UserError, match="the system mine should"):
        s2sjax.reproduce(path, out, systems={"mine": lambda *_: ["one"]})
    assert scores(stored(out)) == {"copy": bleu(SOURCES)}


def test_an_added_metric_skips_the_sets_that_a_row_skips(tmp_path):
    other = {"title": "BLEU", "recipe": {"data": {"test": write_pairs(tmp_path / "other.tsv", VALID)}}}
    path = table(tmp_path, {"a": {"recipe": {"system": "lead"}, "skip": ["other"]}}, BLEU | {"other": other})
    results = s2sjax.reproduce(path, tmp_path / "out", metrics={"one": lambda *_: 1})
    assert list(results["figures"]["a"]) == ["bleu", "one-bleu"]


def test_a_file_of_outputs_is_scored_as_saved_and_again_once_it_changes(tmp_path):
    columns = BLEU | {"ratio": {"title": "Length ratio"}, "empty": {"title": "Empty (%)"}}
    path = table(tmp_path, {"theirs": {"recipe": {"outputs": "theirs.txt"}}}, columns)
    for outputs in (SOURCES, ["", *TARGETS[1:10], "", ""]):
        (tmp_path / "theirs.txt").write_bytes("\r\n".join([*outputs, "", ""]).encode("utf-8-sig"))
        figures = s2sjax.reproduce(path, tmp_path / "out")["figures"]["theirs"]
        ratio = sacrebleu.corpus_bleu(outputs, [TARGETS], force=True).ratio
        expected = [bleu(outputs), pytest.approx(ratio, abs=1e-4), 100 * outputs.count("") / 12]
        assert [figures[column]["score"] for column in columns] == expected
    (tmp_path / "theirs.txt").write_text("one\n")
    with pytest.raises(UserError, match=r"theirs\.txt has 1 lines but the test set has 12"):
        s2sjax.reproduce(path, tmp_path / "out")
    assert stored(tmp_path / "out")["figures"] == {}


def test_a_sweep_has_a_row_for_each_point_and_a_plot_along_its_key(tmp_path):
    rows = {"cut": {"recipe": {"system": "mine"}, "sweep": {"arguments.words": [64, 2, 4]}}}
    path = table(tmp_path, rows, plots={"words": {"y": "bleu", "x": "arguments.words"}})
    results = s2sjax.reproduce(path, tmp_path / "out", systems={"mine": first_words}, rows=["cut"])
    expected = {words: bleu(first_words(None, SOURCES, words)) for words in (64, 2, 4)}
    assert scores(results) == {f"cut-{words}": score for words, score in expected.items()}
    read = read_table(path, "full")
    assert plots.curves(read, Results.parse(results), read.plots["words"]) == {"cut": [*expected.items()]}
    assert "| cut, words 4 |" in (tmp_path / "out/toy.md").read_text()
    assert (tmp_path / "out/toy-words.png").read_bytes().startswith(b"\x89PNG")


def test_a_row_chooses_on_the_validation_set_and_only_that_choice_meets_the_test_set(tmp_path):
    tested = []

    def system(model, sources, suits):
        tested.extend([suits] * (sources == SOURCES))
        return first_words(model, sources, 99 if (suits == "test") == (sources == SOURCES) else 4)

    sweep = {"arguments.suits": ["test", "valid"]}
    rows = {"tuned": {"recipe": {"system": "mine"}, "sweep": sweep, "choose": "ter"}}
    rows["copy"] = {"recipe": {"system": "lead"}}
    path = table(tmp_path, rows, BLEU | {"ter": {"title": "TER"}})
    results = s2sjax.reproduce(path, out := tmp_path / "out", systems={"mine": system})
    assert tested == ["valid"] and scores(results)["tuned"] == bleu(first_words(None, SOURCES, 4))
    assert [each["score"] > 0 for each in results["choices"]["tuned"]["tried"]] == [True, False]
    assert "suits valid was chosen on the validation set" in (out / "toy.md").read_text()
    (out / "work").rename(out / "gone")
    again = run(path, out, rows=["copy"]).results.model_dump(mode="json", exclude_defaults=True)
    assert (again["figures"], again["choices"]) == (results["figures"], results["choices"])


def test_a_row_cannot_choose_on_a_copy_of_its_test_set(tmp_path):
    rows = {"a": {"recipe": {"system": "mine"}, "sweep": {"arguments.words": [2, 4]}, "choose": "bleu"}}
    path = table(tmp_path, rows)
    write_pairs(tmp_path / "valid.tsv", [*VALID, *PAIRS[:0:-1]])
    with pytest.raises(UserError, match="shares 11 pairs with the test set"):
        s2sjax.reproduce(path, tmp_path / "out", systems={"mine": first_words})
    assert stored(tmp_path / "out")["figures"] == {}


@pytest.mark.parametrize(
    ("decode", "point"),
    [
        ({"strategy": "exact"}, {"beam_size": 10}),
        ({"strategy": "stochastic-beam", "mbr": True}, {"beam_size": 16}),
        ({"mbr": True}, {"beam_size": 16}),
        ({"beam_size": 8}, {"utility": "bleu"}),
        ({}, {"strategy": "exact", "beam_size": 8}),
        ({"beam_groups": 8}, {"beam_size": 16}),
    ],
)
def test_a_point_of_a_sweep_is_the_row_that_one_would_write_out(decode, point, tmp_path):
    sweep = {f"decode.{key}": [value] for key, value in point.items()}
    swept = {"recipe": {"decode": decode}, "sweep": sweep}
    rows = {"written": {"recipe": {"decode": decode | point}}, "a": swept, "b": swept | {"choose": "bleu"}}
    path = table(tmp_path, rows, recipe={"model": {"pretrained": "a/b"}, "decode": {"max_length": 9}})
    written, *others = (cell.trial(0).options for cell in plan(read_table(path, "full")))
    assert others == [written, written] and (decode | point).items() <= (written | point).items()


def test_swept_files_get_rows_of_their_own_and_the_results_name_no_folder(tmp_path):
    files = [tmp_path / f"{'the outputs of a system ' * 2}{name}.txt" for name in "ab"]
    for path, lines in zip(files, (SOURCES, TARGETS), strict=True):
        path.write_text("\n".join(lines))
    path = table(tmp_path, {"a": {"sweep": {"outputs": [*map(str, files)]}}})
    assert scores(s2sjax.reproduce(path, tmp_path / "out")) == {"a-1": bleu(SOURCES), "a-2": 100}
    assert not any(tmp_path.name in each.read_text() for each in tmp_path.glob("out/toy.[mjtc]*"))


def test_a_sweep_of_training_keys_trains_each_point_and_shares_that_with_the_test(tmp_path):
    sweep = {"train.learning_rate": [0.1, 0.2], "decode.max_length": [5, 6]}
    values = tiny_table(tmp_path, rows={"a": {"title": "A", "sweep": sweep, "choose": "bleu"}}, baseline=None)
    values["recipe"]["data"]["hold_out"] = {"valid": 5}
    [cell] = plan(read_table(saved(values, tmp_path), "full"))
    trials = [(each.validated.trial(0), each.tested.trial(0)) for each in cell.candidates]
    assert [(t.trainings[0].run.train.learning_rate, t.decode["max_length"]) for t, _ in trials] == [
        (rate, length) for rate in (0.1, 0.2) for length in (5, 6)
    ]
    assert len({trial.key for both in trials for trial in both}) == 8
    assert len({trial.trainings[0].key for both in trials for trial in both}) == 2


@pytest.mark.parametrize(
    ("decode", "expected"),
    [
        ({"mbr": "bleu"}, {"strategy": "sample", "mbr": True, "utility": "bleu"}),
        ({"strategy": "stochastic-beam", "beam_size": 6}, {"strategy": "stochastic-beam", "samples": 6}),
        (
            {"strategy": "exact", "beam_size": 6},
            {"strategy": "exact", "beam_size": 6, "length_penalty": "none"},
        ),
    ],
)
def test_what_a_rows_options_imply_outlasts_further_changes(decode, expected, tmp_path):
    rows = {"a": {"recipe": {"decode": decode}, "sweep": {"decode.max_length": [9]}}}
    path = table(tmp_path, rows, recipe={"model": {"pretrained": "a/b"}, "decode": {"beam_size": 2}})
    [cell] = plan(read_table(path, "full"))
    assert DecodeConfig.layered(cell.trial(0).options).model_dump(include=set(expected)) == expected


def test_search_errors_are_the_outputs_that_the_model_finds_less_likely_than_its_proved_best(
    trained, tmp_path
):
    exact = {"strategy": "exact", "max_length": 20}
    rows = {"references": {"recipe": {"system": "mine"}, "skip": ["proved"]}, "exact": {}}
    columns = {key: {"title": key} for key in ("search-errors", "model-score", "proved")}
    path = table(tmp_path, rows, columns, {"model": {"pretrained": str(trained)}, "decode": exact})
    results = s2sjax.reproduce(path, tmp_path / "out", systems={"mine": first_words}, rows="references")
    model = s2sjax.load(trained, raw=True, **exact)
    best = [record["text"] for record in model.records(SOURCES)]
    wrong = sum(found != target for found, target in zip(best, TARGETS, strict=True))
    assert 0 < wrong < 12
    assert scores(results, "search-errors") == pytest.approx(
        {"references": 100 * wrong / 12, "exact": 0}, abs=1e-3
    )
    for row, outputs in (("references", TARGETS), ("exact", best)):
        mean = statistics.fmean(record["log_prob"] for record in model.score(SOURCES, outputs))
        assert scores(results, "model-score")[row] == pytest.approx(mean, abs=1e-3)
    assert scores(results, "proved") == {"exact": 100}

    [stored_scores] = tmp_path.glob("out/work/outputs/exact-*/model_scores.json")
    right = [found == target for found, target in zip(best, TARGETS, strict=True)]
    stored_scores.write_text(json.dumps(json.loads(stored_scores.read_text()) | {"proved": right}))
    figure = run(path, tmp_path / "out", rows=["exact"]).results.figure("references", "search-errors")
    assert figure.score == 0 and f"of:{12 - wrong} proved" in figure.signature


def test_a_blank_source_is_no_search_error():
    scores = ModelScores(np.array([-1.0, np.nan, -2.0]), np.array([True, True, True]))
    worse = scores._replace(log_probs=np.array([-1.0, np.nan, -3.0]))
    figure = search_errors(mock.Mock(model_scores={"best": scores, "ours": worse}.get), "ours", "best")
    assert figure.score == 50 and "of:2 proved" in figure.signature


@pytest.mark.parametrize("own", [{"max_length": 3}, {"forced_first_token": 5}, {"split_sentences": True}])
def test_search_errors_are_counted_against_no_exact_search_of_another_problem(own, tmp_path):
    exact = {"strategy": "exact"}
    rows = {"beam": {}, "other": {"recipe": {"decode": exact | own}}, "exact": {"recipe": {"decode": exact}}}
    path = table(tmp_path, rows, {"errors": {"title": "Search errors"}}, {"model": {"pretrained": "a/b"}})
    assert plan(read_table(path, "full"))[0].exact.row == "exact"


def test_the_manuals_example_scores_a_search_of_the_callers(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table(tmp_path, {"copy": {"recipe": {"system": "lead"}}}, recipe={"model": {"pretrained": str(trained)}})
    Path("toy.yaml").rename("table.yaml")
    page = (Path(__file__).parents[2] / "docs/papers.md").read_text("utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], ran := {})
    outputs = ran["shortest"](s2sjax.load(trained, raw=True), SOURCES)
    assert scores(ran["results"])["shortest"] == bleu(outputs)


SWEEP = {"sweep": {"decode.beam_size": [2, 3]}}


@pytest.mark.parametrize(
    ("row", "rest", "message"),
    [
        ({"sweep": {"decode.beams": [1]}}, {}, "unknown key 'beams'"),
        ({"sweep": {"decode.alpha": []}}, {}, "list of different values"),
        ({"sweep": {key: [*range(99)] for key in "abcde"}}, {}, "the limit is 256"),
        ({"choose": "bleu"}, {}, "needs a sweep"),
        (SWEEP | {"choose": "ratio"}, {}, "neither end"),
        (SWEEP | {"published": {"bleu": 1}}, {}, "a row of its own"),
        (SWEEP, {"baseline": "a"}, "name one of a-2, a-3"),
        (SWEEP | {"choose": "bleu", "recipe": {"data": {"valid": None}}}, {}, "no validation set"),
        ({"sweep": {"outputs": ["/a/out.txt", "/b/out.txt"]}}, {}, "full paths of different names"),
        ({}, {"plots": {"a": {"y": "bleu", "x": "decode.alpha"}}}, "no row's recipe has such a key"),
        ({}, {"columns": {"a": {"title": "Search errors"}}}, "whose search is exact"),
        ({"recipe": {"outputs": "a.txt"}}, {"columns": {"a": {"title": "Model score"}}}, "the row's skip"),
        (
            {"recipe": {"decode": {"strategy": "exact", "min_length": 2}}},
            {"columns": {"a": {"title": "Search errors"}}},
            "no length penalty or constraint",
        ),
        ({"recipe": {"system": "leed"}}, {}, "did you mean 'lead'"),
    ],
)
def test_a_fault_in_a_sweep_or_a_column_is_named_before_any_work(row, rest, message, tmp_path):
    rest = {"columns": BLEU | {"ratio": {"title": "Length ratio"}}} | rest
    path = table(tmp_path, {"a": row}, recipe={"model": {"pretrained": "a/b"}}, **rest)
    with pytest.raises(UserError, match=message):
        s2sjax.reproduce(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()
