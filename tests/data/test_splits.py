from s2sjax.data.config import DataConfig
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
    assert splits.train == [("Hi !", "Yes ?")] and list(splits.left_out.values()) == [1, 1]
