"""The exported tokenizer.json against the tokenizer that it is made from."""

import random
from unittest.mock import Mock

import pytest
import tokenizers
import transformers

from s2sjax.data.tokenizers.base import Source
from s2sjax.export import tokenizer as exported
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.tokenizers import with_tokens
from tests.export import models
from tests.pretrained.checkpoints import FAMILIES, SOURCES

ODD = [
    *(" ", "  ", "\t", "\n", "\xa0", "\x1c"),
    *(",", ".", "(", ")", "-", "é", "e\u0301", "猫", "🙂", "1,5", "<b>"),
    *("<s>", "</s>", "<pad>", "<unk>", "<2de>", "<2fr> ", "C++", "New York", "New Yorker"),
]


def texts(words, odd, count=300):
    draw = random.Random(0)
    parts = [*odd, *draw.choices(words, k=len(odd)), *[" "] * 12]
    return ["".join(draw.choices(parts, k=draw.randint(1, 9))) for _ in range(count)]


def written(task, folder):
    exported.write(task, folder)
    return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("kind", ["bpe", "unigram", "char", "word"])
def test_a_trained_tokenizer_gives_the_same_ids_and_text(kind, normalize, tmp_path):
    ours = models.tokenizer(kind, normalize)
    theirs = written(models.task(models.bundle(models.transformer())._replace(tokenizer=ours)), tmp_path)
    wrapped = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for text in [*models.LINES, *texts(" ".join(models.LINES).split(), ODD)]:
        [ids] = ours.encode_targets([text])
        assert theirs.encode(text).ids == wrapped(text).input_ids == ids, text
        framed = [ours.specials.start, *ids, ours.specials.pad]
        assert theirs.decode(framed) == wrapped.decode(framed, skip_special_tokens=True) == ours.decode(ids)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_pretrained_tokenizer_with_new_tokens_gives_the_same_ids_and_text(checkpoint, family, tmp_path):
    files, _ = with_tokens(Description(checkpoint(family)[0]).files(), ["<2de>", "Zork"])
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    ours, draw = Description(tmp_path).tokenizer, random.Random(0)
    rows = ours.vocab_size + 3  # T5 has more rows than tokens
    bundle = models.bundle(models.transformer())._replace(tokenizer=ours, model=Mock(vocab_size=rows))
    odd = [" ", "  ", " .", " ,", " é ", "猫", "ﬁ", "</s>", "<extra_id_0>", " Zork", " <2de>"]
    for keep in (False, True):
        task = models.task(bundle, source_language="de", target_language="fr", keep_special_tokens=keep)
        theirs = written(task, tmp_path)
        for text in [*SOURCES, f">>fr<< {SOURCES[0]}", *texts(" ".join(SOURCES).split(), odd, 100)]:
            assert theirs.encode(text).ids == task.bundle.tokenizer.encode_sources([text])[0].ids, text
            ids = draw.choices(range(rows), k=12)
            assert theirs.decode(ids) == task.text(ids, Source([])), ours.pieces(ids)


def test_a_source_is_cut_as_ours_is_only_if_that_is_asked_for(tmp_path):
    bundle, text = models.bundle(models.transformer()), " ".join(models.LINES * 3)
    assert len(written(models.task(bundle), tmp_path).encode(text)) > bundle.source_limit
    task = models.task(bundle, truncate=True)
    assert written(task, tmp_path).encode(text).ids == task.encode([text])[0].ids
