import unicodedata

import pytest
import sacrebleu

from s2sjax import UserError
from s2sjax.cli.aligned_files import read_aligned
from s2sjax.data.corpus import Pair
from s2sjax.data.splits import read_splits
from s2sjax.metrics.scoring import score
from s2sjax.runs.folder import RunFolder
from s2sjax.training.config import TrainConfig
from s2sjax.training.progress import Progress
from s2sjax.training.run_config import RunConfig
from s2sjax.training.validation import HeldOut

FIRST, SECOND = ["the cat sat on the mat", "a dog runs in the park"], ["", "one dog is running in a park"]


def held_out(targets, **options):
    config = RunConfig.parse({"data": {"train": {"path": "a.tsv"}}, "score": options})
    return HeldOut("valid", [[Pair("source", target) for target in targets]], config)


@pytest.mark.parametrize("target", ["はしるふるいみるみどり", "巨大蓝色大狗蓝色吃饭", "แมวนั่งบนเสื่อ"])
def test_validation_tells_a_near_miss_from_nothing_in_a_script_without_spaces(target):
    valid = held_out([target])
    assert valid.selecting(TrainConfig()).select_by == "bleu"
    assert 50 < valid.score([target[:-1]])["bleu"]["score"] < 100


@pytest.mark.parametrize(
    ("target", "options"), [("two words", {}), ("はしるふるいみる", {"tokenize": "13a"})]
)
def test_chrf_selects_where_bleu_would_stay_at_zero(target, options, caplog):
    assert held_out([target], **options).selecting(TrainConfig()).select_by == "chrf"
    assert "chrF chooses" in caplog.text


def test_a_tie_is_no_gain_and_step_0_is_only_compared_with():
    config, progress = TrainConfig(patience=2), Progress()
    for progress.step, bleu in enumerate([9.0, 3.0, 3.0, 3.0]):
        progress.add_validation(config, {"bleu": bleu})
    assert progress.best_step == 1 and progress.is_out_of_patience(config)
    assert progress.is_no_better_than_at_first()
    progress.add_validation(config, {"bleu": 9.5})
    assert not progress.is_no_better_than_at_first()


def test_a_runs_scores_are_those_of_the_files_that_it_saves_and_accents_cost_it_nothing(tmp_path):
    reference = unicodedata.normalize("NFD", "Le thé est prêt.\nUn élève le boit\ttrès vite.")
    metrics = ["bleu", "chrf++", "ter", "rouge"]
    valid, output = held_out([reference], metrics=metrics), "Un élève le boit très vite. Le thé est prêt."
    assert valid.score([unicodedata.normalize("NFC", reference)])["bleu"]["score"] == pytest.approx(100)
    valid.save(RunFolder(tmp_path), [output])
    outputs, references = read_aligned(
        [str(tmp_path / "valid" / name) for name in ("output.txt", "reference.txt")], "utf-8"
    ).values()
    scores = valid.score([output])
    assert scores == score(outputs, [references], metrics)
    assert scores["rougeL"]["score"] < scores["rougeLsum"]["score"] == 100


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ["en\tone\ttwo", *map("\t".join, zip(["x", "y"], FIRST, SECOND, strict=True))]
    texts = {"source": ["x", "y"], "first": FIRST, "second": SECOND, "short": ["a"], "all.tsv": rows}
    for name, lines in texts.items():
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    return lambda test: RunConfig.parse(
        {"data": {"train": {"source": "source", "target": "first"}, "test": test, "drop_overlap": False}}
    )


@pytest.mark.parametrize(
    "test",
    [
        {"source": "source", "target": "first", "references": ["second"]},
        {"path": "all.tsv", "columns": ["en", "one"], "references": ["two"]},
        {"path": "all.tsv", "columns": [1, 2], "references": 3, "header": True},
    ],
)
def test_a_test_set_has_further_references_in_files_or_columns(files, test, tmp_path):
    splits, outputs = read_splits(files(test).data), ["the cat sat", "one dog is running in the park"]
    scored = HeldOut("test", splits.by_reference("test"), files(test))
    oracle = sacrebleu.corpus_bleu(outputs, [FIRST, [None, SECOND[1]]])
    assert scored.score(outputs)["bleu"]["score"] == oracle.score
    assert splits.hashes() != read_splits(files(test | {"references": []}).data).hashes()
    scored.save(RunFolder(tmp_path))
    assert (tmp_path / "test/reference-2.txt").read_text().splitlines() == SECOND


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ({"source": "source", "target": ["first", "second"]}, "under references"),
        ({"path": "all.tsv", "columns": [1, 2, 3]}, "under references"),
        ({"path": "all.tsv", "references": ["two"]}, "columns must name"),
        ({"source": "source", "target": "first", "references": ["short"]}, "short has 1"),
    ],
)
def test_references_that_do_not_fit_are_refused(files, test, message):
    with pytest.raises(UserError, match=message):
        read_splits(files(test).data)
