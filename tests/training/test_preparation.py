from s2sjax.data.pairs import Pairs
from s2sjax.training import preparation
from s2sjax.training.run_config import RunConfig


def test_the_tokenizer_of_a_large_corpus_learns_from_a_sample(monkeypatch):
    monkeypatch.setattr(preparation, "_SAMPLE_CHARACTERS", 1000)
    pairs = Pairs((f"a{n:04}", f"b{n:04}") for n in range(1000))
    config = RunConfig.parse({"data": {"train": {"path": "a.tsv"}}, "tokenizer": {"kind": "word"}})
    assert 150 < preparation.new_tokenizer(config, pairs).vocab_size < 250
