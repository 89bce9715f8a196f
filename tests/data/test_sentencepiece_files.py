"""A user's own SentencePiece model, and sentinels, against SentencePiece and transformers."""

import io
from pathlib import Path
from unittest.mock import Mock

import pytest
import sentencepiece
import transformers

from s2sjax import UserError
from s2sjax.data.locator import Locator
from s2sjax.data.tokenizers.base import sentinel_names
from s2sjax.data.tokenizers.config import TokenizerConfig
from s2sjax.data.tokenizers.subwords import SubwordTokenizer
from s2sjax.export import tokenizer as exported
from s2sjax.training.run_config import RunConfig
from s2sjax.training.vocabulary import given_tokenizer
from tests.export import models
from tests.export.test_tokenizer import ODD, texts

GAPS = ["<extra_id_0> dog <extra_id_1>", "A <extra_id_0> runs <extra_id_99> ."]


def given(file, **data):
    config = RunConfig.parse({"data": {"train": {"path": "a.tsv", **data}}, "tokenizer": {"file": file}})
    return given_tokenizer(config, Locator())


def export(ours, folder):
    bundle = models.bundle(models.transformer())._replace(
        tokenizer=ours, model=Mock(vocab_size=ours.vocab_size)
    )
    exported.write(models.task(bundle), folder)
    return transformers.AutoTokenizer.from_pretrained(folder)


def test_t5s_file_gives_t5s_ids_here_and_in_its_export(t5_small, tmp_path):
    ours, published = given(t5_small), transformers.AutoTokenizer.from_pretrained(t5_small)
    assert ours.specials == (0, 2, 0, 1) and ours.vocab_size == 32_128
    assert ours.sentinels == [*range(32_099, 31_999, -1)] and {*range(32_100, 32_128)} < {*ours.unwritten}
    theirs = [published, export(ours, tmp_path), transformers.T5Tokenizer.from_pretrained(tmp_path)]
    for text in [*models.LINES, *GAPS, "ﬁve ½  Ｔ5…"]:
        assert [each(text).input_ids for each in theirs] == ours.encode_targets([text]) * 3, text
    assert [ours.decode(ids) for ids in ours.encode_targets(GAPS)] == GAPS
    (tmp_path / "again.model").write_bytes(ours.files[ours.file_name])
    assert given(tmp_path / "again.model").files == ours.files
    assert given(Path(t5_small, "spiece.model"), tag="<2de>").tags == ("<2de>",)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "model_type": "bpe",
            "byte_fallback": True,
            "remove_extra_whitespaces": False,
            "normalization_rule_name": "identity",
        },
        {
            "eos_id": -1,
            "bos_id": -1,
            "unk_id": 5,
            "user_defined_symbols": ["▁▁"],
            "control_symbols": ["<cls>"],
        },
    ],
    ids=["default", "bytes", "few specials"],
)
def test_any_model_keeps_its_ids_and_gets_the_special_tokens_that_it_lacks(options, tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(models.LINES), model_writer=(saved := io.BytesIO()),
        vocab_size=400, hard_vocab_limit=False, minloglevel=2, **options,
    )  # fmt: skip
    plain = sentencepiece.SentencePieceProcessor(model_proto=saved.getvalue())
    ours = SubwordTokenizer.from_file(saved.getvalue(), 100)
    pad, unknown, _, end = ours.specials
    assert (
        len({pad, unknown, end}) == 3 and pad >= len(plain) and ours.vocab_size % 128 == 0 and not ours.tags
    )
    theirs = export(ours, tmp_path)
    for text in [*models.LINES, f" {models.LINES[0]}  猫 🙂"]:
        [ids] = ours.encode_targets([text])
        assert ids == [*plain.encode(text), end] == theirs(text).input_ids
        assert ours.decode(ids) == theirs.decode(ids)
        assert unknown in ids or ours.decode(ids) == plain.decode(ids[:-1])


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("kind", ["bpe", "unigram", "char", "word"])
def test_a_trained_tokenizer_ends_with_sentinels_that_are_single_tokens(kind, normalize, tmp_path):
    config = TokenizerConfig(kind=kind, vocab_size=170, normalize=normalize)
    ours = config.train(models.LINES, tokens=sentinel_names(100))
    assert ours.vocab_size <= 170 and ours.sentinels == [ours.vocab_size - 1 - n for n in range(100)]
    one, two = models.LINES[0].split()[:2]
    spelt = [*ours.encode_phrase(one), ours.sentinels[7], *ours.encode_phrase(two)]
    assert ours.encode_phrase(f"{one} <extra_id_7> {two}") == spelt
    assert ours.decode(spelt) == f"{one} <extra_id_7> {two}" and not ours.tags
    theirs = export(ours, tmp_path)
    assert theirs.convert_tokens_to_ids("<extra_id_7>") == ours.sentinels[7]
    for text in texts(models.LINES[0].split(), [*ODD[:9], "<extra_id_1>", "<extra_id_10>"], 60):
        [ids] = ours.encode_targets([text])
        assert theirs(text).input_ids == ids and theirs.decode(ids) == ours.decode(ids), text


@pytest.mark.parametrize("content", [b"", b"not a model", None])
def test_a_file_that_is_no_model_is_named(content, tmp_path):
    if content is not None:
        (tmp_path / "spiece.model").write_bytes(content)
    with pytest.raises(UserError, match=r"tokenizer\.file: .*spiece\.model(: no such| is damaged)"):
        given(tmp_path / "spiece.model")


def test_a_file_takes_no_keys_of_training():
    with pytest.raises(UserError, match="so vocab_size would not be used"):
        TokenizerConfig.parse({"file": "spiece.model", "vocab_size": 100})
