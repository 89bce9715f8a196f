import io
import json
import random

import pytest
import sentencepiece
import tokenizers
import transformers

from s2sjax.pretrained.tokenizers import read_tokenizer

WORDS = ["oui", ".", "...", "?", "!", ",", "'", "n't", "'m", "'s", "'ve", "'re", ";"]
TEXTS = [" ".join(["oui", *random.Random(seed).choices(WORDS, k=8)]) for seed in range(100)]


def json_tokenizer(kind, **settings):
    pieces = ["<pad>", "</s>", "<unk>", *sorted(set("▁".join(WORDS)))]
    if kind == "unigram":
        inner = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces], 2))
    else:
        inner = tokenizers.Tokenizer(tokenizers.models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    inner.decoder = tokenizers.decoders.Metaspace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, **settings)


def marian_tokenizer(folder, **settings):
    saved = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_writer=saved, model_type="char", minloglevel=2
    )
    (folder / "both.spm").write_bytes(saved.getvalue())
    pieces = ["<pad>", "</s>", "<unk>", *sorted(set("▁".join(WORDS)))]
    (folder / "ids.json").write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
    paths = (str(folder / name) for name in ("both.spm", "both.spm", "ids.json"))
    return transformers.MarianTokenizer(*paths, **settings)


@pytest.mark.parametrize("asked", [True, False])
@pytest.mark.parametrize("kind", ["unigram", "bpe", "marian"])
def test_spaces_before_punctuation_are_kept_or_dropped_as_by_transformers(tmp_path, kind, asked):
    settings = {"clean_up_tokenization_spaces": asked}
    theirs = marian_tokenizer(tmp_path, **settings) if kind == "marian" else json_tokenizer(kind, **settings)
    theirs.save_pretrained(tmp_path / "model")
    ours = read_tokenizer(tmp_path / "model", {"model_type": kind, "pad_token_id": 0, "eos_token_id": 1})
    encoded = ours.encode_targets(TEXTS)
    expected = theirs.batch_decode(encoded, skip_special_tokens=True)
    assert [ours.decode(ids) for ids in encoded] == expected
    assert (expected != TEXTS) == (asked and kind != "bpe")
