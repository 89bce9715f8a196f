"""Text comes back from every kind of tokenizer as it went in, or the loss is reported."""

import io
import json
import random
import unicodedata

import pytest
import sentencepiece
import tokenizers

from s2sjax.data.encoded import encode_pairs
from s2sjax.data.tokenizers.config import TokenizerConfig
from s2sjax.pretrained.tokenizers import read_tokenizer, with_pieces

SCRIPTS = [
    "erdő Việt naïve ﬁn ½",
    "ёлка йод мир",
    "άλφα ώρα",
    "آمن مَرْحَبًا",
    "שָׁלוֹם עולם",
    "क़लम हिन्दी",
    "কোথায় বাংলা",
    "கொடு தமிழ்",
    "น้ำ ภาษาไทย",
    "한국어 글",
    "がっこう パン ｶﾅ",
    "汉字 你好，",
]
MARKUP = [
    "<b>",
    "</s>",
    "<unk>",
    "<extra_id_0>",
    "{x}",
    "&amp;",
    "a_b",
    "~5",
    "?",
    "👩‍👧",
    "▁",
    "￭",
    "\u00ad",
]
SPACES = [" "] * 12 + ["", "  ", "\t", "\n", "\r\n", "\u00a0", "\u3000", "\u2028", "\u200b", " \n "]
TRAINED = ["bpe", "unigram", "char", "word"]
SETTINGS = {"pad_token_id": 0, "eos_token_id": 1}


def texts(seed, count, scripts=SCRIPTS, markup=MARKUP):
    draw = random.Random(seed)
    for _ in range(count):
        words = draw.choices(
            [*draw.choice(scripts).split() * 4, *draw.sample(markup, 2)], k=draw.randint(1, 4)
        )
        text = "".join(word + draw.choice(SPACES) for word in words).strip()
        yield unicodedata.normalize(draw.choice(["NFC", "NFD"]), text)


SEEN = list(texts(0, 300, SCRIPTS[:9]))


def pretrained(kind, folder):
    """Built as T5's, BART's and Marian's are."""
    specials = ["<pad>", "</s>", "<unk>", "<extra_id_0>"]
    if kind == "marian":
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(SEEN), model_writer=(saved := io.BytesIO()), vocab_size=150, minloglevel=2
        )
        pieces = sentencepiece.SentencePieceProcessor(model_proto=saved.getvalue()).id_to_piece(
            [*range(3, 150)]
        )
        (folder / "vocab.json").write_text(json.dumps({p: i for i, p in enumerate([*specials[:3], *pieces])}))
        for name in ("source.spm", "target.spm"):
            (folder / name).write_bytes(saved.getvalue())
    else:
        if kind == "t5":
            built = tokenizers.SentencePieceUnigramTokenizer()
            built.train_from_iterator(SEEN, 200, False, specials, unk_token="<unk>")
        else:
            built = tokenizers.ByteLevelBPETokenizer()
            built.train_from_iterator(SEEN, 300, show_progress=False, special_tokens=specials)
        built.post_processor = tokenizers.processors.TemplateProcessing(
            "$A </s>", special_tokens=[("</s>", 1)]
        )
        built.save(str(folder / "tokenizer.json"))
    return read_tokenizer(folder, SETTINGS | {"model_type": kind})


def changes_of(tokenizer, text):
    corpus, changes = encode_pairs([("", text)], tokenizer, copying=False)
    return corpus.targets.ids.tolist(), changes


@pytest.mark.parametrize(
    "kind", [*TRAINED, *(f"{kind} verbatim" for kind in TRAINED), "t5", "bart", "marian"]
)
def test_text_comes_back_equal_or_the_change_is_reported(kind, tmp_path, caplog):
    name, *verbatim = kind.split()
    if name in TRAINED:
        tokenizer = TokenizerConfig(kind=name, vocab_size=400, normalize=not verbatim).train(SEEN)
    else:
        tokenizer = pretrained(kind, tmp_path)
    equal = 0
    for text in texts(1, 100):
        ids, changes = changes_of(tokenizer, text)
        changes.check_output(tokenizer.spell(ids).strip(), tokenizer.decode(ids).strip())
        caplog.clear()
        changes.report("Texts", tokenizer.remedies)
        assert (tokenizer.decode(ids) == text) != ("such as" in caplog.text), ascii(text)
        equal += not caplog.text
    assert 10 < equal < 100


@pytest.mark.parametrize("kind", TRAINED)
def test_without_normalising_white_space_and_accents_are_kept(kind):
    corpus = list(texts(2, 300, markup=MARKUP[:-3]))
    trained = TokenizerConfig(kind=kind, vocab_size=2000, normalize=False).train(corpus)
    tokenizer = type(trained)(*trained.files.values())
    assert [tokenizer.decode(ids) for ids in tokenizer.encode_targets(corpus)] == corpus


def test_a_report_gives_the_count_an_example_and_the_remedy(caplog):
    tokenizer = TokenizerConfig(kind="char").train(["a b é"])
    pairs = [("a\tb", "a  b"), ("e\u0301", "a xy x"), ("a", "b")]
    encode_pairs(pairs, tokenizer, copying=False)[1].report("Texts", tokenizer.remedies)
    unknown, spaces, accents = caplog.messages
    assert ": 1, such as 'a xy x' -> 'a <unk> <unk>'; it lacks 2 in all, most often 'x', 'y'" in unknown
    assert ": 2, such as 'a\\tb' -> 'a b'; a run with tokenizer.normalize: false keeps them" in spaces
    assert ": 1, such as 'e\\u0301' -> '\\xe9'" in accents


@pytest.mark.parametrize("kind", ["t5", "marian"])
def test_added_characters_come_back_and_the_old_ids_stay(kind, tmp_path):
    old, text = pretrained(kind, tmp_path), "мир 汉字 erdő你"
    lacking = old.lacking(text, target=True)
    assert lacking == ["汉", "字", "你"]
    assert old.lacking("o\u030f", target=True) == ["ȍ"]
    files, count = with_pieces({path.name: path.read_bytes() for path in tmp_path.iterdir()}, lacking)
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    new = read_tokenizer(tmp_path, SETTINGS | {"model_type": kind})
    assert new.decode(new.encode_targets([text])[0]) == text and new.vocab_size == old.vocab_size + count
    assert new.encode_targets(SEEN) == old.encode_targets(SEEN)
