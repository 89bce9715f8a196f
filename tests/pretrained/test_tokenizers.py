import io
import json
import random
import re
import shutil

import pytest
import sentencepiece
import tokenizers
import transformers

import s2sjax
from s2sjax import UserError
from s2sjax.data.tokenizers.subwords import SubwordTokenizer
from s2sjax.export.folder import export_models
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.loading import open_models
from s2sjax.inference.phrases import joining_tokens, phrase_ids
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.languages import BUILT_IN, Tagging, token_for
from s2sjax.pretrained.tokenizers import read_tokenizer, with_tokens
from tests.pretrained.checkpoints import CODES, FAMILIES, SOURCES, languages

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
    encoded = [source.ids for source in ours.encode_sources(TEXTS)]
    expected = theirs.batch_decode(encoded, skip_special_tokens=True)
    assert [ours.decode(ids) for ids in encoded] == expected
    assert (expected != TEXTS) == (asked and kind != "bpe")


def ours_in(folder, **options):
    bundle = Bundle(None, Description(folder).tokenizer, [])
    return bundle.in_languages(options.get("source_language"), options.get("target_language")).tokenizer


def assert_same_ids(ours, theirs, texts):
    assert [source.ids for source in ours.encode_sources(texts)] == theirs(texts).input_ids
    assert ours.encode_targets(texts) == [
        ids[: ids.index(theirs.eos_token_id) + 1] if ids[-1] != theirs.eos_token_id else ids
        for ids in theirs(text_target=texts).input_ids  # the first mBART's code is its start token
    ]


def odd_texts(words, count=40):
    draw, spaces = random.Random(0), [" ", " ", " ", "", "  ", "\t", "\u00a0"]
    return [
        "".join(draw.choice(spaces) + word for word in draw.choices(words, k=5)).strip() for _ in range(count)
    ]


@pytest.mark.parametrize("family", FAMILIES)
def test_odd_text_and_any_ids_are_read_as_by_transformers(checkpoint, family):
    folder, _, theirs = checkpoint(family)
    ours = ours_in(folder, **languages(family))
    words = [*SOURCES[0].split(), "猫", "ﬁn", "e\u0301", "½", "👩‍👧", "<unk>", "<extra_id_3>", ">>fr<<", "."]
    assert_same_ids(ours, theirs, [*SOURCES, *odd_texts(words)])
    draw = random.Random(1)
    rows = [draw.choices(range(ours.vocab_size), k=12) for _ in range(50)]
    expected = theirs.batch_decode(rows, skip_special_tokens=True)
    assert [ours.decode(ids) for ids in rows] == [text.strip() for text in expected]


def byte_level(folder):
    """As BART is published, with no tokenizer.json."""
    inner = tokenizers.ByteLevelBPETokenizer()
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    inner.train_from_iterator(SOURCES, 300, show_progress=False, special_tokens=special)
    inner.save_model(str(folder))
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text("{}")


@pytest.mark.parametrize("family", FAMILIES[1:])
def test_added_tokens_are_whole_come_back_and_are_read_alike_by_transformers(checkpoint, copy, family):
    folder, tokens = copy(family), ["Kubernetes", "<2de>", "Zoë", "<b>"]
    if family == "bart":
        byte_level(folder)
    old = ours_in(folder, **languages(family))
    files, count = with_tokens(Description(folder).files(), [*tokens, tokens[0]])
    shutil.rmtree(folder)
    folder.mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    ours = ours_in(folder, **languages(family))
    assert ours.vocab_size == old.vocab_size + count and "<2de>" in ours.tags
    assert ours.encode_targets(SOURCES) == old.encode_targets(SOURCES)
    assert with_tokens(files, tokens) == (files, 0)
    space = " " * (family == "bart")  # which is part of a word there
    new = [ours.encode_phrase(token if token == "<2de>" else space + token) for token in tokens]
    assert all(len(ids) == 1 and ids[0] >= old.vocab_size for ids in new)

    texts = [f"{token} the {token} cat {token}" for token in tokens]
    if family not in ("t5-1.1", "nllb"):  # whose kind of tokenizer puts a space after an added token
        texts.append("the Kubernetes.")
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    if family in CODES:
        theirs.src_lang, theirs.tgt_lang = CODES[family]
    assert_same_ids(ours, theirs, [*texts, *odd_texts([*tokens, "cat", "."])])
    encoded = ours.encode_targets(texts)
    assert [ours.decode(ids) for ids in encoded] == texts
    assert theirs.batch_decode(encoded, skip_special_tokens=True) == texts


def test_a_new_code_is_one_more_language(copy):
    folder = copy("nllb")
    files, _ = with_tokens(Description(folder).files(), ["gsw_Latn"])
    for name, content in files.items():
        (folder / name).write_bytes(content)
    theirs = transformers.AutoTokenizer.from_pretrained(folder, src_lang="gsw_Latn", tgt_lang="gsw_Latn")
    assert_same_ids(ours_in(folder, source_language="gsw", target_language="gsw"), theirs, SOURCES)


NLLB = transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (NLLB, "de deu_Latn  de-CH deu_Latn  ar arb_Arab  zh-TW zho_Hant  zh-CN zho_Hans  sw swh_Latn"),
        (BUILT_IN["MBart50"], "en en_XX  pt-BR pt_XX  deu de_DE  DE de_DE  deu_Latn de_DE"),
        (BUILT_IN["m2m100"], "no __no__  de_DE __de__  nso __ns__  zh-CN __zh__"),
        (["<2de>", "<2pt>", "<2pt-BR>"], "de <2de>  pt <2pt>  pt-br <2pt-BR>  pt-PT <2pt>"),
        ([">>fra<<", ">>pob<<", ">>por<<"], "fr >>fra<<  pt >>por<<  pt-BR >>pob<<"),
    ],
)
def test_a_language_is_found_by_any_of_its_codes(tokens, expected):
    expected = dict(pair.split() for pair in expected.split("  "))
    assert {language: token_for(language, tokens, "target") for language in expected} == expected
    for token in tokens:
        assert token_for(token.strip("<>_").removeprefix("2"), tokens, "target") == token


def test_a_language_that_is_unknown_unclear_or_missing_is_named(checkpoint, caplog):
    folder = checkpoint("nllb")[0]
    with pytest.raises(UserError, match="no source language 'xx'; it has ace_Arab, "):
        ours_in(folder, source_language="xx")
    with pytest.raises(UserError, match="'zh' could be any of zho_Hans, zho_Hant"):
        ours_in(folder, target_language="zh")
    with pytest.raises(UserError, match="name one with --target-language"):
        ours_in(folder).encode_sources(["cat"])
    ours_in(checkpoint("mbart-50")[0], target_language="de").encode_sources(["cat"])
    assert "Sources are read as en_XX" in caplog.text


def test_a_warning_about_languages_comes_once_for_a_model(checkpoint, caplog):
    tagging = SubwordTokenizer.train(["cat"], "char", 100)._extended([], ["<2de>", "<2fr>"])
    coded = open_models([str(checkpoint("mbart-50")[0])])
    for _ in range(2):  # as at each validation
        coded._replace(tokenizer=tagging).in_languages(None, None).tagged("cat")
        coded.in_languages(None, "de").tokenizer.encode_sources(["cat"])
    assert caplog.text.count("will guess which") == caplog.text.count("Sources are read as") == 1


def test_a_tag_goes_before_each_source_that_has_none(caplog):
    tags = ["<2de>", "<2fr>", "<formal>"]
    assert Tagging(tags, "de")("cat", "say: ") == "say: <2de> cat"
    assert Tagging(tags, "de")("<2fr> cat") == Tagging(tags)("cat", "<2fr> ") == "<2fr> cat"
    assert Tagging([">>deu<<", ">>fra<<"], "de")("cat", "say: ") == "say: >>deu<< cat"
    assert Tagging((), "ja", usual=True)("cat") == "cat" and not caplog.text
    assert Tagging(tags)("cat") == "cat" and "--target-language takes de, fr" in caplog.text
    assert Tagging(tags[:1], "ja")("cat") == "cat" and "no tag for 'ja'" in caplog.text
    with pytest.raises(UserError, match="no target language 'es'; it has de, fr"):
        Tagging(tags, "es")


def test_marians_tag_goes_before_a_prefix_so_tagged_corpora_cannot_have_one(checkpoint):
    bundle = Bundle(None, Description(checkpoint("marian")[0]).tokenizer, [], [{"prefix": "say: "}])
    assert bundle.in_languages(None, "fr").tagged("cat", "say: ") == ">>fr<< say: cat"
    with pytest.raises(UserError, match="only at the start"):
        bundle.for_fine_tuning(tagged=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_term_is_spelt_as_in_the_middle_of_a_sentence_and_its_end_is_known(checkpoint, family):
    folder, _, theirs = checkpoint(family)
    ours, opening = Description(folder).tokenizer, theirs.encode("la", add_special_tokens=False)
    queen, longer = (phrase_ids(ours, term, mid_sentence=True) for term in ("reine", "reinesse"))
    joining = joining_tokens(ours)
    assert theirs.decode([*opening, *queen]) == "la reine"
    assert joining[longer[-1]] and not joining[queen[0]]
    assert not joining[theirs.eos_token_id]


def test_terms_and_a_lines_prefix_follow_the_forced_language_code(checkpoint):
    model = s2sjax.load(checkpoint("nllb")[0], **languages("nllb"))
    [output] = model.generate(
        ["The queen sings ."], glossary={"queen": "la reine"}, target_prefixes=["Le chat"]
    )
    assert output.startswith("Le chat") and re.search(r" la reine\b", output)


def test_an_export_keeps_the_options_for_documents(checkpoint, tmp_path, caplog):
    export_models([str(checkpoint("marian")[0])], tmp_path, split_sentences=True, keep_markup=True)
    assert s2sjax.load(tmp_path).generate(["<td>42</td>"]) == ["<td>42</td>"]
    assert "Only s2sjax applies these settings of the export: split_sentences, keep_markup" in caplog.text
