"""No run is scored on what it has been trained on, and a stored run keeps the pairs that it began with."""

import hashlib
import json
import shutil
import unicodedata

import pytest

from s2sjax import UserError
from s2sjax.data.config import DataConfig
from s2sjax.data.locator import Locator
from s2sjax.data.splits import read_splits
from s2sjax.runs.folder import DATA_HASHES, RunFolder
from s2sjax.tables.corpora import Preparation, rewritten
from s2sjax.training.history import write_seen
from s2sjax.training.resumption import as_stored, check_resumable, splits_of, stored_config
from s2sjax.training.run_config import RunConfig
from tests.jobs import write_pairs

EN_DE = [(f"The café has {n} tables.", f"Das Café hat {n} Tische.") for n in range(90)]
FR_DE = [(f"Le café a {n} tables.", f"Das Café hat {n} Tische.") for n in range(90)]
SOURCE, TARGET = EN_DE[0]


@pytest.fixture
def corpus(tmp_path):
    names = (tmp_path / f"{letter}.tsv" for letter in "abcdefgh")
    return lambda pairs, **keys: write_pairs(next(names), pairs) | keys


def split(**data):
    return read_splits(DataConfig.parse(data))


def numbers(pairs):
    return {int(word) for _, target in pairs for word in target.split() if word.isdecimal()}


def begin(folder, data, earlier=None, *, legacy=False):
    """Stores a run as far as its splits go, and returns those."""
    config = RunConfig.parse({"data": data, "model": {"pretrained": str(earlier)} if earlier else {}})
    run = RunFolder(folder)
    splits = read_splits(config.data, legacy=True) if legacy else splits_of(run, config, Locator())
    run.write_config(config.stored())
    for name in (DATA_HASHES, "results.json"):
        run.write_json(name, splits.hashes())
    if not legacy:
        write_seen(run, splits.seen)
    return splits


@pytest.mark.parametrize(
    ("leak", "is_pair"),
    [
        ((SOURCE, TARGET), True),
        ((TARGET, SOURCE), True),
        (("THE  CAFÉ has 0 tables !", "das café hat 0 tische"), True),
        ((unicodedata.normalize("NFD", SOURCE), unicodedata.normalize("NFD", TARGET)), True),
        (("The café\u200b has\xa0０ ta\xadbles。", TARGET), True),
        ((f"<2de> {SOURCE}", TARGET), True),
        ((SOURCE, "Im Café stehen keine Tische."), False),
        (("Im Café stehen keine Tische.", SOURCE), False),
        (FR_DE[0], False),
        (FR_DE[0][::-1], False),
    ],
)
@pytest.mark.parametrize("name", ["valid", "test"])
def test_a_pair_that_gives_a_named_set_away_is_left_out_and_counted(corpus, leak, is_pair, name):
    data = {"train": corpus([leak, *EN_DE[1:9]]), name: corpus(EN_DE[:1])}
    splits, kept = split(**data), split(**data, drop_overlap=False)
    assert list(splits.train) == EN_DE[1:9] and list(splits.left_out.values()) == [1] and not splits.warnings
    assert len(split(**data, drop_overlap=True).train) == 9 - is_pair
    assert len(kept.train) == 9 and len(kept.warnings) == is_pair


def test_a_further_reference_is_kept_out_of_training_too(corpus, tmp_path):
    (tmp_path / "test.tsv").write_text(f"Another source.\tAnother target.\t{TARGET}\n")
    test = {"path": tmp_path / "test.tsv", "columns": [1, 2], "references": [3]}
    assert list(split(train=corpus(EN_DE[:9]), test=test).train) == EN_DE[1:9]


def test_a_table_that_joins_pairs_leaves_out_the_test_set_first(corpus, tmp_path):
    data = DataConfig.parse({"train": corpus(EN_DE[:20]), "test": corpus(EN_DE[1:5])})
    splits = read_splits(rewritten(data, Preparation(join=(2,)), Locator(tmp_path), tmp_path / "work"))
    assert numbers(splits.train) == {0, *range(5, 20)} and len(splits.train) == 8


def test_a_held_out_source_takes_its_other_unicode_form_along(corpus):
    decomposed = [(unicodedata.normalize("NFD", source), f"{n} x") for n, (source, _) in enumerate(EN_DE)]
    splits = split(train=corpus(EN_DE + decomposed), hold_out={"test": 10})
    assert len(splits.test) == 20 and not numbers(splits.test) & numbers(splits.train)


@pytest.mark.parametrize("form", ["two corpora", "both ways", "one file", "short"])
def test_a_held_out_reference_is_not_trained_on_through_another_language(corpus, form):
    train = {
        "two corpora": [corpus(EN_DE), corpus(FR_DE)],
        "both ways": [corpus(EN_DE, direction="both"), corpus(FR_DE, direction="both")],
        "one file": corpus(EN_DE + FR_DE),
        "short": [corpus([(f"{word} {n}", f"Tisch {n}") for n in range(90)]) for word in ("table", "mesa")],
    }[form]
    splits = split(train=train, hold_out={"valid": 5, "test": 10})
    held = numbers(splits.valid + splits.test)
    assert numbers(splits.train) == set(range(90)) - held and len(held) > 10


@pytest.mark.parametrize("answer", ["label {}", "Please call our office on extension {} about that."])
@pytest.mark.parametrize("corpora", [1, 2])
def test_labels_and_stock_answers_are_still_learnt(corpus, answer, corpora):
    pairs = [(source, answer.format(n % 3)) for n, (source, _) in enumerate(EN_DE)]
    train = [corpus(pairs[start::corpora]) for start in range(corpora)]
    assert len(split(train=train, hold_out={"test": 10}).train) == 80


def test_a_chain_of_runs_holds_out_nothing_that_any_of_them_trained_on(corpus, tmp_path):
    first = begin(tmp_path / "1", {"train": (old := corpus(EN_DE[:30])), "hold_out": {"valid": 3}})
    second = begin(tmp_path / "2", {"train": corpus(FR_DE[30:60])}, tmp_path / "1")
    shutil.rmtree(tmp_path / "1")
    (tmp_path / old["path"]).unlink()
    data = {"train": corpus(EN_DE), "hold_out": {"valid": 10, "test": 20}}
    third = begin(tmp_path / "3", data, tmp_path / "2")
    assert (len(third.valid), len(third.test), len(third.train)) == (10, 20, 60)
    assert not numbers(third.valid + third.test) & numbers([*first.train, *second.train, *third.train])
    shutil.rmtree(tmp_path / "2")
    assert begin(tmp_path / "3", data, tmp_path / "2").hashes() == third.hashes()


def test_a_hold_out_is_cut_down_to_what_is_unseen_and_refused_if_nothing_is(corpus, tmp_path):
    data = {"train": corpus(EN_DE), "hold_out": {"valid": 10, "test": 20}}
    first = begin(tmp_path / "1", data | {"hold_out": {"valid": 6}})
    second = begin(tmp_path / "2", data, tmp_path / "1")
    assert sorted(second.valid + second.test) == sorted(first.valid) and len(second.test) == 4
    assert "all but 6" in second.warnings[0]
    begin(tmp_path / "3", {"train": data["train"]})
    with pytest.raises(UserError, match=r"has been trained on all of those in data\.train"):
        begin(tmp_path / "4", data, tmp_path / "3")
    assert len(begin(tmp_path / "4", data | {"drop_overlap": False}, tmp_path / "3").test) == 20
    named = begin(tmp_path / "5", {"train": data["train"], "test": corpus(EN_DE[:7])}, tmp_path / "3")
    assert "has been trained on 7 sources of valid and test" in named.warnings[0]


@pytest.mark.parametrize("fate", ["there", "renamed", "grown", "gone", "an ancestor's"])
def test_the_texts_of_a_run_with_no_record_are_found_as_far_as_they_can_be(corpus, tmp_path, caplog, fate):
    data = {"train": corpus(EN_DE[:50]), "hold_out": {"test": 5}, "drop_overlap": False}
    first, earlier = begin(tmp_path / "1", data, legacy=True), tmp_path / "1"
    if fate in ("renamed", "gone"):
        (tmp_path / "a.tsv").unlink()
    if fate == "grown":
        write_pairs(tmp_path / "a.tsv", EN_DE[:55])
    if fate == "an ancestor's":
        begin(earlier := tmp_path / "2", {"train": corpus(FR_DE[-1:])}, tmp_path / "1", legacy=True)
    train = corpus(EN_DE) if fate in ("grown", "gone") else [corpus(EN_DE[50:]), corpus(EN_DE[:50])]
    last = begin(tmp_path / "3", {"train": train, "hold_out": {"test": 30}}, earlier)
    assert bool(set(last.test) & set(first.train)) == (fate == "gone")
    assert ("gone or changed" in caplog.text) == (fate in ("grown", "gone"))


@pytest.mark.parametrize("asked", [{}, {"drop_overlap": True}])
def test_a_stored_run_with_no_record_resumes_on_the_pairs_that_it_began_with(corpus, tmp_path, asked):
    def digest(pairs):
        return hashlib.sha256("".join(map(json.dumps, pairs)).encode()).hexdigest()

    def rank(pair):
        return hashlib.sha256(pair[0].replace(" ", "").rstrip(".").lower().encode()).digest()

    decomposed = [(unicodedata.normalize("NFD", source), target) for source, target in EN_DE]
    rows = [*EN_DE, *decomposed, ("Nothing", float("nan")), ("Failed", "#N/A")]
    (tmp_path / "p.jsonl").write_text("".join(json.dumps({"source": s, "target": t}) + "\n" for s, t in rows))
    pairs = [(source, str(target)) for source, target in rows]
    valid = sorted(sorted(pairs, key=rank)[:9], key=pairs.index)
    train = [pair for pair in pairs if pair not in valid + EN_DE[:5] * bool(asked)]
    data = {"train": {"path": tmp_path / "p.jsonl"}, "test": corpus(EN_DE[:5]), "hold_out": {"valid": 9}}
    run = RunFolder(tmp_path / "run")
    run.write_config(RunConfig.parse({"data": data | {"drop_overlap": bool(asked)}}).stored())
    for name in (DATA_HASHES, "results.json"):
        run.write_json(name, {"train": digest(train), "valid": digest(valid), "test": digest(EN_DE[:5])})
    config = as_stored(RunConfig.parse({"data": data | asked}), stored := stored_config(run))
    check_resumable(run, stored, config, (splits := splits_of(run, config, Locator())).hashes())
    assert list(splits.train) == train
