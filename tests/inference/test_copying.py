import random

import s2sjax
from tests.jobs import small_config, train, write_pairs


def test_a_pointer_copies_names_that_it_never_saw(tmp_path):
    choices = random.Random(0)
    lines = [("well " * choices.randrange(4), f"N{n}", " today" * choices.randrange(3)) for n in range(900)]
    pairs = write_pairs(
        tmp_path / "names.tsv", [(f"{a}meet {name}{b}", f"hello {name}") for a, name, b in lines]
    )
    config = small_config(
        tmp_path,
        data={"train": pairs, "hold_out": {}},
        tokenizer={"vocab_size": 8},
        model={"pointer": True},
        train={"steps": 60, "buckets": 1},
    )
    train(config, tmp_path / "run")
    records = list(
        s2sjax.load(tmp_path / "run").records(["well meet Łukasz", "meet McZoë today"], attention=True)
    )
    assert [record["text"] for record in records] == ["hello Łukasz", "hello McZoë"]
    assert all(r["hypotheses"][0]["copy"][0] < 0.5 < r["hypotheses"][0]["copy"][1] for r in records)
