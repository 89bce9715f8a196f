import json
import re
import shutil
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import jax
import numpy as np
import pytest
import sacrebleu

import s2sjax
from s2sjax.cli.report import report
from s2sjax.documents.model import TextModel
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.generator import Generator
from s2sjax.models.build import abstract_model
from s2sjax.models.config import ModelConfig
from s2sjax.report.comparison import build_comparison
from s2sjax.report.page import build_page
from s2sjax.runs.folder import RunFolder
from tests.jobs import contents, records

MARKUP = '"><script>x</script> {{7}} $\\frac{$ &lt; 猫 بيت'
GRU = {"width": 8, "encoder": {"kind": "gru", "hidden": 4}, "decoder": {"kind": "gru", "hidden": 8}}


class Reader(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.builder = TreeBuilder()
        self.handle_data = self.builder.data
        self.feed(page.decode().removeprefix("<!DOCTYPE html>").strip())

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag in ("meta", "img"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        assert self.builder.end(tag).tag == tag


def parsed(page):
    return Reader(page).builder.close()


def having(element, *classes):
    return [each for each in element.iter() if set(classes) <= set(each.get("class", "").split())]


def text(element):
    return "".join(element.itertext()).replace("−", "-")


def figures(element, *classes):
    return [float(text(each)) for each in having(element, *classes)]


@pytest.fixture(autouse=True)
def _leave_the_process_alone(monkeypatch):
    monkeypatch.setattr("s2sjax.machine.prepare_process", lambda: None)


@pytest.fixture
def no_drawing(monkeypatch):
    """Drawing takes a second a page."""
    monkeypatch.setattr("s2sjax.report.charts.as_image", lambda *arguments: "")


@pytest.fixture(scope="module")
def sentences(trained):
    return [(trained / "valid/source.txt").read_text("utf-8").split("\n")[0], MARKUP]


@pytest.fixture(scope="module")
def page(trained, sentences):
    return parsed(build_page(RunFolder(trained), sentences))


@pytest.fixture(scope="module")
def generated(trained, page):
    sources = [sample.find(".//dd").text for sample in having(page, "sample")]
    records = s2sjax.load(trained, raw=True).records(sources, attention=True)
    return [record["hypotheses"][0] for record in records]


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_the_page_runs_nothing_and_fetches_nothing_and_text_stays_text(page):
    assert [article.find(".//dd").text for article in page.iter("article")].count(MARKUP) == 2
    assert not {"script", "link", "iframe"} & {element.tag for element in page.iter()}
    addresses = [value for each in page.iter() for key, value in each.items() if key in ("src", "href")]
    assert all(address.startswith(("#", "data:image/svg+xml;")) for address in addresses)
    assert len(list(page.iter("img"))) == 6 and not re.search(r"url\(|@import", page.find(".//style").text)


def test_samples_show_the_output_and_attention_that_generate_gives(page, generated):
    assert len(generated) == 7
    for sample, expected in zip(having(page, "sample"), generated, strict=True):
        assert having(sample, "output")[0].text == expected["text"]
        np.testing.assert_allclose(figures(sample, "doubt"), np.exp(expected["token_log_probs"]), atol=0.006)
        rows = [row.findall("td") for row in sample.iter("tr")][1:]
        shades = [[float(cell.get("style", "--w:0").removeprefix("--w:")) for cell in row] for row in rows]
        np.testing.assert_allclose(shades, expected["attention"], atol=0.006)


def test_the_marked_path_of_each_tree_is_what_generate_returns(page, generated):
    for tree, expected in zip(having(page, "search"), generated[:2], strict=True):
        path = having(tree, "node", "chosen")
        assert [text(box[0]) for box in path] == [token.strip("￭") for token in expected["tokens"]]
        totals = np.cumsum(expected["token_log_probs"])
        np.testing.assert_allclose([float(text(box[1])) for box in path], totals, atol=0.006)
        assert [box.get("title") for box in having(tree, "node", "finished", "chosen")] == [expected["text"]]
        assert float(text(tree.findall(".//tr")[1][-1])) == pytest.approx(expected["score"], abs=1e-3)


@pytest.mark.parametrize("pointer", [True, False], ids=["pointer", "no attention"])
def test_a_page_shows_only_what_its_model_has(run, monkeypatch, no_drawing, pointer):
    decoder = GRU["decoder"] | {"attention": "luong" if pointer else "none"}
    config = ModelConfig.parse(GRU | {"decoder": decoder, "pointer": pointer})
    tokenizer = RunFolder(run).read_tokenizer()
    outline, random = abstract_model(config, tokenizer.vocab_size, 1), np.random.default_rng(0)
    model = jax.tree.map(lambda leaf: random.normal(0, 0.5, leaf.shape).astype(leaf.dtype), outline)
    bundle = Bundle(model, tokenizer, [config], [{"strategy": "greedy", "max_length": 4}])
    monkeypatch.setattr("s2sjax.report.page.open_run", lambda folder: bundle)
    for split in ("valid", "test"):
        shutil.rmtree(run / split)
    page = parsed(build_page(RunFolder(run), ["meet Zoë"]))
    [sample], [tree] = having(page, "sample"), having(page, "tree")
    [record] = TextModel(Generator(bundle)).records(["meet Zoë"], attention=pointer)
    assert figures(sample, "copy") == pytest.approx(record["hypotheses"][0].get("copy", []), abs=0.006)
    assert len(having(sample, "heat")) == pointer and having(tree, "node", "pruned")
    assert "holds no validation or test set" in text(page) and "itself decodes by greedy" in text(page)


def test_a_run_that_trains_on_is_scored_afresh_on_its_validation_set(run, no_drawing):
    folder = RunFolder(run)
    config = folder.read_config()
    folder.write_config(config | {"train": config["train"] | {"steps": 400}})
    outputs = (run / "valid/output.txt").read_text("utf-8").splitlines()
    references = (run / "valid/reference.txt").read_text("utf-8").splitlines()
    (run / "valid/output.txt").write_text("stale\n" * len(outputs))
    with (run / "metrics.jsonl").open("a") as journal:
        journal.write('{"step": 155, "lo')
    page = parsed(build_page(folder))
    assert "Unfinished: 150 of 400 steps" in text(page) and "test set" not in text(page)
    bleu = sacrebleu.corpus_bleu(outputs, [references]).score
    assert [text(cell) for cell in page.find(".//*[@id='scores']")[1]][:-1] == ["BLEU", f"{bleu:.2f}"]


def test_a_run_with_no_checkpoint_yet_gets_its_curves(run, no_drawing):
    shutil.rmtree(run / "checkpoints")
    (run / "results.json").unlink()
    report([str(run)])
    page = parsed((run / "report.html").read_bytes())
    assert "has no checkpoint yet" in text(page) and len(list(page.iter("img"))) == 5
    with pytest.raises(UserError, match="has no checkpoint yet"):
        report([str(run)], ["a sentence"])


def test_out_leaves_the_run_as_it_was(run, tmp_path, no_drawing):
    shutil.rmtree(run / "checkpoints")
    before = contents(run)
    report([str(run)], out=str(tmp_path / "page.html"))
    with pytest.raises(UserError, match="is also an input"):
        report([str(run)], out=str(run / "test/output.txt"))
    with pytest.raises(UserError, match=r"cannot be written.*--out FILE"):
        report([str(run)], out=str(tmp_path / "missing/page.html"))
    bleu = json.loads((run / "results.json").read_text())["test"]["bleu"]["score"]
    assert f"<b>{bleu:.2f}</b>" in (tmp_path / "page.html").read_text("utf-8") and contents(run) == before


@pytest.mark.parametrize(
    ("damaged", "sentence", "message"),
    [
        ("metrics.jsonl", "a", "metrics.jsonl has a line that is no record"),
        ("test/output.txt", "a", "output.txt has 1; they must match"),
        (None, " ", "--sentence is blank"),
        (None, "caf\udce9", "is not UTF-8"),
    ],
)
def test_bad_input_is_named_and_an_earlier_page_stays(run, damaged, sentence, message):
    (run / "report.html").write_text("earlier")
    if damaged:
        (run / damaged).write_text("[]\n")
    with pytest.raises(UserError, match=message):
        report([str(run)], [sentence])
    assert (run / "report.html").read_text() == "earlier"


def test_a_folder_that_is_no_run_is_refused(tmp_path):
    with pytest.raises(UserError, match="is not a run folder"):
        report([str(tmp_path)])


def lines(run, name):
    return (run / name).read_text("utf-8").splitlines()


def test_a_comparison_has_sacrebleus_scores_and_the_sentences_with_the_widest_gaps(trained, run, monkeypatch):
    sources, references, ours = (lines(run, f"test/{name}.txt") for name in ("source", "reference", "output"))
    theirs = [MARKUP, *(" ".join(text.split()[row % 4 :]) for row, text in enumerate(ours[1:]))]
    (run / "test/output.txt").write_text("".join(f"{text}\n" for text in theirs), "utf-8")
    (run / "metrics.jsonl").write_text('{"step": 7, "loss": 1.5}\n')
    config = RunFolder(run).read_config()
    RunFolder(run).write_config(config | {"train": config["train"] | {"seed": 5}})
    drawn = []
    monkeypatch.setattr("s2sjax.report.charts.as_image", lambda chart, *_: drawn.append(chart))
    report([str(run), str(trained)])
    page = parsed((run / "comparison.html").read_bytes())

    _, worse, better = page.find(".//*[@id='scores']")
    for row, outputs in ((worse, theirs), (better, ours)):
        assert text(row[1]) == f"{sacrebleu.corpus_bleu(outputs, [references]).score:.2f}"
    assert [len(row.findall(".//b")) for row in (worse, better)] == [0, 2] and float(text(better[2])) < 0.05
    assert [text(row[0]) for row in (worse, better)] == [f"{each.parent.name}/run" for each in (run, trained)]

    def gap(row):
        first, second = (
            sacrebleu.sentence_chrf(each[row], [references[row]]).score for each in (ours, theirs)
        )
        return abs(first - second)

    shown = [sources.index(cell.text) for cell in having(page, "source")]
    assert list(map(gap, shown)) == sorted(map(gap, range(len(sources))), reverse=True)[:12]
    assert [cell.text for cell in having(page, "output")] == [t[row] for row in shown for t in (theirs, ours)]
    assert MARKUP in text(page) and page.find(".//script") is None and len(having(page, "reference")) == 12
    assert [text(cell) for cell in page.find(".//*[@id='config']//table")[1]] == ["train.seed", "5", "0"]
    loss, valid, *_ = (list(chart.lines.values()) for chart in drawn)
    assert loss == [[(7, 1.5)], [(record["step"], record["loss"]) for record in records(trained)]]
    assert valid[0] == [] != valid[1]


def test_an_unfinished_run_with_other_references_is_compared_on_validation_and_does_not_compete(
    trained, run, sentences, no_drawing
):
    (run / "results.json").unlink()
    (run / "valid/reference.txt").write_text((run / "valid/output.txt").read_text("utf-8"), "utf-8")
    page = parsed(build_comparison([RunFolder(trained), RunFolder(run)], sentences[:1]))
    head, _, other = scores = page.find(".//*[@id='scores']")
    assert text(head[0]) == "On the validation set" and scores.find(".//b") is None
    assert text(other[0]).endswith("†") and text(other[1]) == "100.00"
    assert [cell.text for cell in having(page, "output")] == lines(run, "valid/output.txt")[:1] * 2
    assert "give the same output for every source" in text(page)


def test_a_run_named_twice_and_too_many_runs_are_refused(trained):
    with pytest.raises(UserError, match="is named twice"):
        report([str(trained), f"{trained}/."])
    with pytest.raises(UserError, match="at most 8 runs, not 9"):
        report(list("abcdefghi"))
