from s2sjax.runs.folder import RunFolder
from s2sjax.training import preparation
from s2sjax.training.run_config import RunConfig
from tests.jobs import small_config


def test_the_tokenizer_of_a_large_corpus_learns_from_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr(preparation, "_SAMPLE_CHARACTERS", 1000)
    pairs = [(f"a{n:04}", f"b{n:04}") for n in range(1000)]
    start = preparation.first_model(
        RunConfig.parse(small_config(tmp_path)), pairs, RunFolder(tmp_path / "run")
    )
    assert 150 < start.bundle.tokenizer.vocab_size < 250
