import csv
import io
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rouge_score.rouge_scorer import RougeScorer

from s2sjax.data.config import DataConfig
from s2sjax.data.corpus import Pair
from s2sjax.data.locator import Locator
from s2sjax.data.splits import read_splits
from s2sjax.errors import UserError
from s2sjax.machine import describe
from s2sjax.metrics.rouge import sentences
from s2sjax.metrics.scoring import ScoreOptions, score
from s2sjax.models.build import build_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.weights import named_weights
from s2sjax.tables import formats, plots
from s2sjax.tables.corpora import Preparation, read_test, rewritten
from s2sjax.tables.plan import plan
from s2sjax.tables.results import Results
from s2sjax.tables.table_file import read_table
from s2sjax.training.config import TrainConfig
from s2sjax.training.optimizer import learning_rate
from tests.models.zoo import CONFIGS
from tests.reproduce.tables import run, saved, tiny_table


def with_row(folder, **row):
    table = tiny_table(folder)
    table["rows"]["new"] = {"title": "New"} | row
    return saved(table, folder)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"recipe": {"train": {"stepz": 5}}},
            "row new, column bleu: train: unknown key 'stepz'; did you mean",
        ),
        ({"recipe": {"ensembel": 2}}, "did you mean 'ensemble'"),
        ({"recipe": {"decode": {"beam_size": 0}}}, "beam_size"),
        ({"recipe": {"decode": {"strategy": "greedy", "alpha": 2}}}, "alpha applies to beam search"),
        ({"recipe": {"decode": {"length_penalty": "none", "alpha": 2}}}, "but length_penalty is none"),
        ({"recipe": {"decode": {"beam_size": 1, "length_penalty": "gnmt"}}}, "but beam_size is 1"),
        ({"recipe": {"decode": {"top_k": 3, "early_stop": False}}}, "early_stop applies to beam search"),
        ({"recipe": {"checkpoint": "last:3"}}, "needs a higher train.keep_checkpoints"),
        ({"recipe": {"data": {"test": None}}}, "no test set"),
        ({"recipe": {"data": {"test": [{"path": "a.tsv"}]}}}, "a cell has one test set"),
        ({"recipe": {"system": "transformers", "decode": {"length_penalty": "gnmt"}}}, "cannot follow"),
        ({"published": {"blue": 1}}, "no column is 'blue'"),
        ({"published": {"bleu": 1}, "unchecked": {"bleu": 1}}, "both published and unchecked"),
        ({"recipe": {"continues": "new"}}, "'new' is not an earlier row that trains"),
        ({"recipe": {"continues": "copy"}}, "'copy' is not an earlier row that trains"),
        ({"recipe": {"continues": "model", "model": {"width": 8}}}, "width"),
        ({"recipe": {"continues": "model", "model": {"pretrained": "a/b"}}}, "place of model.pretrained"),
        ({"like": "new"}, "not an earlier row"),
    ],
)
def test_a_fault_in_any_row_is_named_before_anything_is_written(row, message, tmp_path):
    with pytest.raises(UserError, match=message):
        run(with_row(tmp_path, **row), tmp_path / "out", rows=["copy"])
    assert not (tmp_path / "out").exists()


def metric_of(folder, key, column):
    table = tiny_table(folder, columns={key: column}, rows={"a": {"title": "A"}}, baseline=None, plots={})
    return plan(read_table(saved(table, folder), "small"))[0].metric


@pytest.mark.parametrize(
    ("key", "column", "metric"),
    [
        ("chrf", {"title": "chrF"}, "chrf"),
        ("perplexity", {"title": "Perplexity"}, "perplexity"),
        ("de", {"title": "chrF++, German"}, "chrf++"),
        ("ter-2016", {"title": "After filtering"}, "ter"),
        ("rouge_2", {"title": "ROUGE"}, "rouge2"),
        ("news", {"title": "SacreBLEU, newstest2014"}, "bleu"),
        ("lsum", {"title": "ROUGE-Lsum"}, "rougeLsum"),
        ("l", {"title": "ROUGE-L", "metric": "rougeLsum"}, "rougeLsum"),
    ],
)
def test_a_column_shows_the_metric_that_it_names(key, column, metric, tmp_path):
    assert metric_of(tmp_path, key, column) == metric


@pytest.mark.parametrize(
    ("key", "column", "message"),
    [
        ("de", {"title": "German"}, "de: .* in doubt"),
        ("bleu", {"title": "chrF"}, "in doubt"),
        ("rouge", {"title": "ROUGE"}, "in doubt"),
        ("bleu", {"title": "BLEURT"}, "in doubt"),
        ("variety", {"title": "Self-BLEU"}, "in doubt"),
        ("de", {"title": "chrF", "metric": "bleu"}, "another metric than bleu"),
        ("bleu", {"title": "BLEU-2"}, "score.max_order is 4"),
        ("de", {"title": "German", "metrc": "bleu"}, "did you mean 'metric'"),
    ],
)
def test_a_column_whose_metric_is_in_doubt_is_refused(key, column, message, tmp_path):
    with pytest.raises(UserError, match=message):
        metric_of(tmp_path, key, column)


@pytest.mark.parametrize(
    ("decode", "raw"), [({}, True), ({"raw": False}, False), ({"split_sentences": True}, False)]
)
def test_a_row_decodes_raw_unless_it_says_otherwise(decode, raw, tmp_path):
    cell = plan(read_table(with_row(tmp_path, recipe={"decode": decode}), "full"))[-1]
    assert cell.trial(0).options["raw"] is raw


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("α ≤ 1", r"\ensuremath{\alpha} \ensuremath{\leq} 1"),
        ("the\u0301", r"th\'e"),
        ("«", r"{\fontencoding{T1}\selectfont{\guillemotleft}}"),
        ("Мир 中 ％", r"Mir Zhong \%"),
        ("--raw", "-{}-raw"),
    ],
)
def test_any_character_becomes_latex_that_needs_no_package(text, latex, tmp_path):
    table = read_table(saved(tiny_table(tmp_path, title=text), tmp_path), "full")
    results = Results(table="", paper="", scale="full", figures={}, trials={}, runs={})
    written = formats.as_latex(table, results)
    assert written.isascii() and rf"\caption{{{latex}. " in written
    assert ("% Transliterated" in written) == ("Mir" in latex)


@pytest.mark.parametrize("decode", [{"alpha": 2}, {"length_penalty": "gnmt"}])
def test_a_rows_length_penalty_turns_the_tables_greedy_search_into_a_beam(decode, tmp_path):
    cell = plan(read_table(with_row(tmp_path, recipe={"decode": decode}), "full"))[-1]
    assert cell.trial(0).options.items() >= (decode | {"strategy": "beam"}).items()


def test_a_mistyped_row_gets_the_near_name_and_a_dry_run_writes_nothing(tmp_path):
    with pytest.raises(UserError, match="did you mean 'model'"):
        run(with_row(tmp_path), tmp_path / "out", rows=["modle"])
    assert run(with_row(tmp_path), tmp_path / "out", dry_run=True).text.count("not run") == 5
    assert not (tmp_path / "out").exists()


def test_a_continued_model_is_known_by_the_one_that_it_continues(tmp_path):
    def last_cell(change):
        table = tiny_table(tmp_path)
        table["rows"]["new"] = {"title": "New", "recipe": {"continues": "model", "ensemble": 2}}
        table["rows"]["model"]["recipe"] = change
        return plan(read_table(saved(table, tmp_path), "full"))[-1]

    cell = last_cell({})
    assert [stage.run.train.seed for stage in cell.trial(1).stages] == [2, 2, 3, 3]
    assert last_cell({"decode": {"max_length": 9}}).trial(0).key == cell.trial(0).key
    assert last_cell({"train": {"steps": 9}}).trial(0).trainings[0].key != cell.trial(0).trainings[0].key


def test_a_row_inherits_the_model_keys_of_its_own_kind_whether_new_or_continued(tmp_path):
    table = tiny_table(tmp_path)
    table["rows"] |= {
        "wide": {"title": "A", "recipe": {"model": {"width": 64}}},
        "tuned": {"title": "B", "like": "wide", "recipe": {"continues": "wide", "model": {"dropout": 0.2}}},
        "again": {"title": "C", "like": "tuned", "recipe": {"continues": "tuned"}},
        "anew": {"title": "D", "like": "tuned", "recipe": {"continues": None}},
    }
    recipes = {cell.row: cell.recipe for cell in plan(read_table(saved(table, tmp_path), "full"))}
    assert recipes["tuned"].model == recipes["again"].model == {"dropout": 0.2}
    assert recipes["anew"] == recipes["wide"]


def test_a_table_that_is_like_itself_is_refused(tmp_path):
    with pytest.raises(UserError, match="leads in a circle"):
        read_table(saved(tiny_table(tmp_path, like="toy.yaml"), tmp_path), "full")


def test_a_row_is_laid_over_its_column_and_leaves_the_old_strategy_behind(tmp_path):
    table = tiny_table(tmp_path)
    table["columns"]["bleu"]["recipe"] = {"decode": {"beam_size": 7, "alpha": 0.1}, "model": {"dropout": 0.4}}
    table["rows"]["new"] = {"title": "", "like": "mean", "recipe": {"decode": {"top_k": 3}}}
    cell = plan(read_table(saved(table, tmp_path), "full"))[-1]
    assert cell.trial(1).decode == {
        "strategy": "sample",
        "top_k": 3,
        "alpha": 0.1,
        "max_length": 20,
        "seed": 1,
    }
    assert "alpha" not in cell.trial(1).options
    [training] = cell.trial(1).trainings
    assert (cell.recipe.checkpoint, training.run.model.dropout, training.run.train.seed) == ("last:2", 0.4, 1)


@pytest.mark.parametrize(
    "text",
    [r"=1+1 | <b>x</b> *y* [z](u) `c` &amp; \input{a} $\frac$ 5% #1 a_b ~^", "1. - www.example.org\n# b"],
)
def test_a_tables_own_text_stays_text(text, tmp_path):
    rows = {"copy": {"title": text, "recipe": {"system": "lead"}}}
    path = saved(tiny_table(tmp_path, title=text, paper=text, notes=[text], rows=rows), tmp_path)
    run(path, tmp_path / "out")
    table, plain = read_table(path, "full"), " ".join(text.split())
    results = Results.model_validate_json((tmp_path / "out/toy.json").read_text())

    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(formats.as_markdown(table, results, []))
    inlines = [block.children for block in blocks if block.children]
    markup = "".join(part.content or part.type for parts in inlines for part in parts if part.type != "text")
    assert re.fullmatch(r'<a id="tab:[a-z0-9-]+"></a>', markup)
    assert sum(parts[0].content.startswith(plain) for parts in inlines) == 6

    for pattern in (r"\\item (.*)", r"\\caption\{(.*)\}", r"\\midrule\n(.*?) & "):
        shown = re.search(pattern, formats.as_latex(table, results))[1]
        assert not re.search(r"[\\&%$#_{}~^<>|]", re.sub(r"\\text\w+\{\}|\\[&%$#_{}]|\{[][*]\}", "", shown))

    [cell] = csv.DictReader(io.StringIO(formats.as_csv(table, results)))
    assert cell["system"] == "'" * text.startswith("=") + plain
    assert dict(plots.draw(table, results))[""].startswith(b"\x89PNG")  # as mathematics, it would not parse


def test_the_summary_has_systems_by_metrics_with_the_best_comparable_figures_in_bold(tmp_path):
    columns = {"bleu": {"title": "BLEU"}, "ter": {"title": "Edits to 100% of words", "metric": "ter"}}
    path = saved(tiny_table(tmp_path, columns=columns, caption="Ours & theirs.", label="tab:a_1"), tmp_path)

    def figure(*seeds, trial="same"):
        facts = {"recipe": "", "signature": "", "sentences": 1, "trials": [trial]}
        return facts | {"score": np.mean(seeds), "seeds": seeds}

    figures = {
        "copy": {"bleu": figure(1), "ter": figure(50.001)},
        "model": {"bleu": figure(10, 12, 17), "ter": figure(50)},
        "mean": {"bleu": figure(99, trial="other"), "ter": figure(60)},
    }
    trials = {
        name: {"test": name, "config": {}, "commit": "", "machine": describe()} for name in ("same", "other")
    }
    results = Results(table="", paper="", scale="full", figures=figures, trials=trials, runs={})
    table = read_table(path, "full")
    markdown, latex = formats.as_markdown(table, results, []), formats.as_latex(table, results)
    assert markdown.split("\n\n")[3].splitlines()[2:] == [
        "| The source (published) | 1.50 (unchecked) |  |",
        "| A model (published) | 12.25 |  |",
        "| Another system (published) | 33.30 |  |",
        "| The source | 1.00 | **50.00** |",
        "| A model | **13.00 ± 3.61** | **50.00** |",
        "| Its last two checkpoints | 99.00† | 60.00 |",
        "| Two models | not run | not run |",
    ]
    assert '<a id="tab:a_1">' in markdown and "standard deviation over 3 seeds" in markdown
    for part in (r"\caption{Ours \& theirs. ", r"\label{tab:a_1}", r"\textbf{13.00 $\pm$ 3.61}", r"100\%\\"):
        assert part in latex
    assert "*13.00 ± 3.61" in formats.as_text(table, results)
    small = formats.as_latex(read_table(path, "small"), results)
    assert r"\label{tab:a_1-small}" in small and "theirs" not in small
    with pytest.raises(UserError, match="label"):
        read_table(saved(tiny_table(tmp_path, label='a}"'), tmp_path), "full")


def test_preparing_joins_and_cuts_but_leaves_a_reference_whole():
    pairs = [Pair("A b, c", "X y z"), Pair("D", "W"), Pair("E", "V")]
    prepare = Preparation(lowercase=True, join=(1, 2), source_words=3, target_words=2)
    assert list(prepare.apply(pairs, training=True)) == [("a b,", "x y"), ("d e", "w v")]
    assert next(prepare.apply(pairs, training=False)) == ("a b,", "x y z")


def test_preparing_keeps_the_tags_weights_and_directions_of_a_list_of_corpora(tmp_path):
    (tmp_path / "pairs.tsv").write_text("A B C\tX Y Z\n")
    plain = {"path": "pairs.tsv", "header": False}
    both = plain | {"direction": "both", "tag": "<To>", "reverse_tag": "<Fro>"}
    data = DataConfig.parse({"train": [both | {"weight": 2}, plain], "test": both, "drop_overlap": False})
    prepare = Preparation(lowercase=True, source_words=1, target_words=2)
    splits = read_splits(rewritten(data, prepare, Locator(tmp_path), tmp_path / "work"))
    assert list(splits.train) == [("<To> a", "x y"), ("<Fro> x", "a b"), ("a", "x y")]
    assert [part.weight for part in splits.train.parts] == [2, 2, None]
    assert (
        [splits.test]
        == read_test(data.test, prepare, Locator(tmp_path))
        == [[("<To> a", "x y z"), ("<Fro> x", "a b c")]]
    )


@pytest.mark.parametrize("prepare", [{"join": [2]}, {"source_words": 2, "target_words": 2}])
def test_a_stage_of_pairs_avoids_the_test_set_before_its_pairs_are_rewritten(prepare, tmp_path):
    table = tiny_table(tmp_path, rows={"a": {"title": "A", "recipe": {"continues": "first"}}}, baseline=None)
    (tmp_path / "test.tsv").write_text(leak := "Secret source of ours\tHidden reference of ours\n")
    (tmp_path / "more.tsv").write_text(f"one two three\tun deux trois\n{leak}four five\tquatre cinq\n")
    table["stages"] = {
        "first": {"data": {"train": {"path": "more.tsv", "header": False}}, "prepare": prepare}
    }
    stage = plan(read_table(saved(table, tmp_path), "full"))[0].trial(0).stages[0]
    pairs = read_splits(rewritten(stage.run.data, stage.prepare, Locator(tmp_path), tmp_path / "work")).train
    assert "four" in str(list(pairs)) and "Secret" not in str(list(pairs))


def test_pairs_cannot_be_held_out_after_raw_text_that_may_have_them(tmp_path):
    recipe = {"continues": "text", "data": {"hold_out": {"valid": 5}}}
    table = tiny_table(tmp_path, rows={"a": {"title": "A", "recipe": recipe}}, baseline=None)
    table["stages"] = {"text": {"data": {"train": {"text": "train.tsv"}}}}
    with pytest.raises(UserError, match="may take pairs that the raw text of text has"):
        plan(read_table(saved(table, tmp_path), "full"))


def test_a_row_can_train_on_the_first_pairs_alone_and_keeps_its_whole_test_set(tmp_path):
    data = DataConfig.parse(tiny_table(tmp_path)["recipe"]["data"])
    whole = read_splits(data, Locator(tmp_path))
    part = read_splits(rewritten(data, Preparation(train_pairs=3), Locator(tmp_path), tmp_path / "work"))
    assert (list(part.train), part.test) == (list(whole.train)[:3], whole.test)


def test_sentences_end_at_marks_and_lines_but_not_at_titles_initials_or_decimals():
    expected = ["Mr. J. Doe paid 3.5 dollars.", "“Why?”", "he asked .", "No mark", "The end"]
    assert sentences("Mr. J. Doe paid 3.5 dollars. “Why?” he asked . No mark\nThe end") == expected


def test_a_table_scores_against_every_reference_and_says_what_one_seed_covers(tmp_path):
    source, first, second = "le thé est prêt ce soir", "a b c d e f", "le the\u0301 est pre\u0302t ce soir"
    (tmp_path / "two.tsv").write_text(f"x\tone\ttwo\n{source}\t{first}\t{second}\n", "utf-8")
    table = tiny_table(tmp_path, rows={"copy": {"title": "Copy", "recipe": {"system": "lead"}}})
    table["recipe"]["data"]["test"] = {"path": "two.tsv", "columns": ["x", "one"], "references": ["two"]}
    assert "covers the test set alone" in run(saved(table, tmp_path), tmp_path / "out").text
    figure = Results.model_validate_json((tmp_path / "out/toy.json").read_text()).figure("copy", "bleu")
    assert figure.score == 100 and re.fullmatch("nrefs:2.*unicode:nfc", figure.signature)


def test_stemmed_rouge_is_rouge_scores():
    output, reference = "the dogs was running", "a dog runs and wa"
    expected = RougeScorer(["rouge1"], use_stemmer=True).score(reference, output)["rouge1"].fmeasure
    ours = score([output], [[reference]], ["rouge"], ScoreOptions(stem=True))["rouge1"]
    assert (
        ours["score"] == pytest.approx(100 * expected) and expected > 0 and "stem:porter" in ours["signature"]
    )


def test_the_halving_schedule_halves_after_its_plateau():
    config = TrainConfig(schedule="halving", learning_rate=8, warmup_steps=0, halve_after=3, halve_every=2)
    assert [float(learning_rate(config, done)) for done in range(8)] == [8, 8, 8, 4, 4, 2, 2, 1]


def test_a_uniform_start_fills_its_range_and_leaves_coverage_at_zero():
    weights = named_weights(build_model(ModelConfig.parse(CONFIGS["see"] | {"init_range": 0.01}), 12, 1))
    assert all(0.007 < np.abs(weight).max() <= 0.01 for weight in weights.values() if weight.ndim == 2)
    assert not np.any(weights["decoder.attention.coverage_weight"])
