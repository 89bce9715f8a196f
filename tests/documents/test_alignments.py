import math
import random
from functools import partial

import numpy as np
import pytest
import tokenizers

import s2sjax
from s2sjax.demo.grammar import _AFTER_NOUN, _BEINGS, _THINGS
from s2sjax.documents.alignments import WORD, _overlaps, aligned_words, split_words
from s2sjax.inference.inspection import inspect_pairs
from s2sjax.inference.results import Input, Inspected, Output, Result
from tests.inference.test_generator import SOURCES


@pytest.fixture(scope="module")
def records(trained):
    return list(s2sjax.load(trained, alignments=True).records([*SOURCES, ""], n_best=2))


def test_words_are_runs_of_letters_numbers_or_single_marks():
    words = ["L", "'", "été", ",", "3.5", "km", "你", "好", "नमस्ते", "<unk>", "👍🏽"]
    assert split_words("L'été, 3.5km 你好 नमस्ते <unk>👍🏽") == words


def test_nouns_and_adjectives_are_aligned_as_the_grammar_made_them(records):
    english = {form: entry[0] for entry in _BEINGS + _THINGS + _AFTER_NOUN for form in entry[1:]}
    right = [
        record["source_words"][i].startswith(english[word])
        for record in records
        for i, j in record["alignments"]
        if (word := record["words"][j].removesuffix("s")) in english and english[word] in record["source"]
    ]
    assert len(right) > 30 and np.mean(right) > 0.85


def test_a_words_confidence_is_the_probability_of_its_tokens(records):
    for hypothesis in (each for record in records for each in record["hypotheses"]):
        assert hypothesis["words"] == [token.strip("￭") for token in hypothesis["tokens"][:-1]]
        expected = [math.exp(each) for each in hypothesis["token_log_probs"][:-1]]
        assert hypothesis["word_confidences"] == pytest.approx(expected, abs=1e-4)
    assert [records[-1][key] for key in ("source_words", "words", "alignments")] == [[]] * 3


@pytest.mark.parametrize("delay", [0, 1])
def test_the_first_layer_is_read_in_step_or_a_step_later_as_the_last_layer_agrees(trained, delay):
    task, line, text = s2sjax.load(trained, prefix="We are ")._task({}), "a red car", "une voiture rouge"
    [source], [ids] = task.encode([line]), task.bundle.tokenizer.encode_targets([text])
    # The last layer looks mostly at the prefix and the end, and gets "rouge" wrong by a little.
    last = np.array([[9, 9, 2, 1, 1, 9], [9, 9, 1, 1, 2, 9], [9, 9, 1, 2, 2.2, 9], [0, 0, 0, 0, 0, 1]])
    seen = Inspected(np.zeros(4), last, None, np.roll(np.eye(6)[[2, 4, 3, 5]], delay, 0))
    words = aligned_words(
        task, Result(Input(line), source, []), Output(text, ids, 0, 0, True, (), seen), line.split()
    )
    assert [word.link for word in words] == [0, 2, 1]


@pytest.mark.parametrize("bytes_", [True, False])
def test_tokens_are_matched_to_words_as_the_tokenizers_own_offsets_say(bytes_):
    draw, inner = random.Random(0), tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    kind = "ByteLevel" if bytes_ else "Metaspace"
    inner.pre_tokenizer = getattr(tokenizers.pre_tokenizers, kind)()
    inner.decoder = getattr(tokenizers.decoders, kind)()
    parts = ["dog", "cats", "été", "你", "12", "?!", " ", " "]
    texts = ["go: " + " ".join("".join(draw.choices(parts, k=9)).split()) for _ in range(60)]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=30, special_tokens=["<unk>"], show_progress=False)
    inner.train_from_iterator(texts, trainer)
    for text in texts if bytes_ else [f"{text} Жук dog" for text in texts]:
        encoded, found = inner.encode(text), list(WORD.finditer(text, 3))
        spell = partial(inner.decode, skip_special_tokens=False)
        overlaps = _overlaps(encoded.ids, spell, text, [word[2] for word in found], ())
        for row, (start, end) in zip(overlaps, encoded.offsets, strict=True):
            if text[start:end].strip():
                assert row.tolist() == [start < word.end() and end > word.start(2) for word in found]


def test_a_deep_transformer_shows_its_first_layers_attention_and_its_prefix_is_no_word(tmp_path):
    from tests.pretrained.checkpoints import make_checkpoint

    theirs, tokenizer = make_checkpoint("t5", tmp_path)
    model = s2sjax.load(tmp_path, prefix="The cat is ", strategy="greedy", max_length=8)
    [record] = model.records(SOURCES[:1], alignments=True)
    assert record["source_words"] == SOURCES[0].split() and "".join(record["words"]) == record[
        "text"
    ].replace(" ", "")

    batch = tokenizer(SOURCES[:1], text_target=["Le chat"], return_tensors="pt")
    theirs.set_attn_implementation("eager")
    for half in (theirs.encoder, theirs.decoder):
        half.config._attn_implementation = "eager"
    first, last = (
        each[0].mean(0).detach().numpy() for each in theirs(**batch, output_attentions=True).cross_attentions
    )
    engine, ids = (
        model._generator.engine(model._task({})),
        [batch[key].tolist() for key in ("input_ids", "labels")],
    )
    [seen] = inspect_pairs(engine, *ids, aligning=True)
    np.testing.assert_allclose([seen.first_attention, seen.attention], [first, last], atol=1e-4)
