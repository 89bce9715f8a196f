from unittest import mock

import pytest

from s2sjax.data.pairs import Pairs
from s2sjax.runs.folder import RunFolder
from s2sjax.training import vocabulary
from s2sjax.training.run_config import RunConfig
from tests.jobs import small_config, train


def test_the_tokenizer_of_a_large_corpus_learns_from_a_sample(monkeypatch):
    monkeypatch.setattr(vocabulary, "_SAMPLE_CHARACTERS", 1000)
    pairs = Pairs((f"a{n:04}", f"b{n:04}") for n in range(1000))
    config = RunConfig.parse({"data": {"train": {"path": "a.tsv"}}, "tokenizer": {"kind": "word"}})
    assert 150 < vocabulary.new_tokenizer(config, pairs).vocab_size < 250


def test_a_run_keeps_the_terms_of_its_glossary_and_not_the_name_of_the_file(tmp_path, monkeypatch):
    (terms := tmp_path / "terms.tsv").write_text("cat\tchat\n007\tle\n")
    monkeypatch.setattr("s2sjax.training.job.Loop", mock.Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        train(small_config(tmp_path, decode={"glossary": str(terms)}), tmp_path / "run")
    assert RunFolder(tmp_path / "run").read_config()["decode"]["glossary"] == {"cat": "chat", "007": "le"}
