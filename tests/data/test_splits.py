import hashlib
import json
import os
import tracemalloc

import pytest

from s2sjax import UserError
from s2sjax.data import columns, spool
from s2sjax.data.config import DataConfig
from s2sjax.data.formats import delimited
from s2sjax.data.locator import Locator
from s2sjax.data.pairs import Pairs
from s2sjax.data.splits import read_splits
from tests.jobs import write_pairs


def test_a_held_out_source_takes_all_its_spellings_and_targets_along(tmp_path):
    pairs = [
        (form.format(n), f"cible {n} {form}") for n in range(40) for form in ("Go {}.", "go {} !", "Go {}.")
    ]
    forward, backward = (
        read_splits(
            DataConfig.parse(
                {"train": write_pairs(tmp_path / "p.tsv", rows), "hold_out": {"valid": 5, "test": 7}}
            )
        )
        for rows in (pairs, pairs[::-1])
    )
    numbers = [{pair.target.split()[1] for pair in split} for split in forward[:3]]
    assert [len(split) for split in forward[:3]] == [84, 15, 21] and list(map(len, numbers)) == [28, 5, 7]
    assert forward.test == backward.test[::-1]


def test_pairs_that_are_also_in_the_test_set_can_be_dropped_from_training(tmp_path):
    train = write_pairs(tmp_path / "train.tsv", [("Hi !", "Hello ."), ("Hi !", "Yes ?"), ("Bye", "")])
    test = write_pairs(tmp_path / "test.tsv", [("hi!", "hello")])
    splits = read_splits(DataConfig.parse({"train": train, "test": test, "drop_overlap": True}))
    assert list(splits.train) == [("Hi !", "Yes ?")] and list(splits.left_out.values()) == [1, 1]
    assert all("such as" in reason for reason in splits.left_out)


def test_a_corpus_on_disk_is_split_and_hashed_as_a_list_would_be(tmp_path, as_if_large):
    def rank(pair):
        return hashlib.sha256(pair[0].strip("¡!").casefold().encode()).digest()

    pairs = [(f"¡Süß{n % 31}!", f'"😀\\ {n}') for n in range(100)]
    corpus = write_pairs(tmp_path / "p.tsv", pairs)
    splits = read_splits(DataConfig.parse({"train": corpus, "hold_out": {"valid": 4, "test": 6}}))
    order = sorted(set(map(rank, pairs)))
    for name, ranks in (("test", order[:6]), ("valid", order[6:10]), ("train", order[10:])):
        expected = [pair for pair in pairs if rank(pair) in ranks]
        assert list(getattr(splits, name)) == expected and len(getattr(splits, name)) == len(expected)
        assert (
            splits.hashes()[name] == hashlib.sha256("".join(map(json.dumps, expected)).encode()).hexdigest()
        )
    assert not list(as_if_large.iterdir())
    with pytest.raises(UserError, match="31 of only 31 distinct"):
        read_splits(DataConfig.parse({"train": corpus, "hold_out": {"valid": 31}}))


def test_a_pipe_is_read_once_however_often_its_pairs_are_wanted():
    read_end, write_end = os.pipe()
    os.write(write_end, b"One.\tUn.\nTwo.\tDeux.\n")
    os.close(write_end)
    config = DataConfig.parse({"train": {"path": f"/dev/fd/{read_end}"}})
    locator = Locator()
    assert [*read_splits(config, locator).train, *read_splits(config, locator).train] == [
        ("One.", "Un."),
        ("Two.", "Deux."),
    ] * 2
    os.close(read_end)


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("a.tsv", '"{0}\t{0}\n'),
        ("a.csv", "7,{0},{0}\n"),
        ("a.jsonl", '{{"a": "{0}", "b": "{0}"}}\n'),
        ("a.en", "{0}\n"),
    ],
    ids=["tsv", "csv", "jsonl", "parallel"],
)
def test_memory_holds_only_a_small_part_of_a_large_corpus(tmp_path, as_if_large, monkeypatch, name, line):
    monkeypatch.setattr(spool, "_CHUNK_ITEMS", 10)
    monkeypatch.setattr(delimited, "_SAMPLE_LINES", 10)
    monkeypatch.setattr(columns, "_SAMPLE_ROWS", 10)
    monkeypatch.setattr(columns, "_TOP_ROWS", 21)
    path = tmp_path / name
    corpus = {"source": path, "target": path} if name == "a.en" else {"path": path}
    config = DataConfig.parse({"train": corpus, "hold_out": {"valid": 5}, "drop_overlap": True})
    lines = [line.format(f"{n} {'word ' * 100}.") for n in range(1200)]
    path.write_text("".join(lines[:9]))
    read_splits(config).hashes()  # what is loaded only once does not count
    path.write_text("".join(lines))
    tracemalloc.start()
    try:
        splits = read_splits(config)
        assert len(splits.train) == 1195 and splits.hashes()
        assert tracemalloc.get_traced_memory()[1] < 400_000  # of 1.2 MB of text
    finally:
        tracemalloc.stop()


def test_a_sample_is_everything_or_a_fixed_share_from_all_over():
    pairs = Pairs((f"{n:05}", "abcde") for n in range(10_000))
    assert list(pairs.sample(100_000)) == list(pairs)
    sample = list(pairs.sample(10_000))
    assert sample == list(pairs.sample(10_000)) and 900 < len(sample) < 1100
    assert {pair.source[1] for pair in sample} == {pair.source[4] for pair in sample} == set("0123456789")
