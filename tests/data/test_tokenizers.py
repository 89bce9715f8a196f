import pytest

from s2sjax import UserError
from s2sjax.data.tokenizers.config import TokenizerConfig
from s2sjax.demo.grammar import make_pairs

TEXTS = [text for pair in make_pairs(300) for text in pair]
STRANGE = ["L'étoile, (vite)!", "Zoë met Xi–Łukasz at 10:45.", "שלום 你好 <s> </s> <unk> ½"]


@pytest.fixture(scope="module", params=["bpe", "unigram", "char", "word"])
def tokenizer(request):
    return TokenizerConfig(kind=request.param, vocab_size=300).train(TEXTS)


def test_training_text_comes_back_as_it_was_and_so_does_the_saved_tokenizer(tokenizer):
    encoded = tokenizer.encode_targets(TEXTS)
    assert [tokenizer.decode(ids) for ids in encoded] == TEXTS
    assert type(tokenizer)(*tokenizer.files.values()).encode_targets(TEXTS) == encoded


@pytest.mark.parametrize("text", STRANGE)
def test_unknown_text_comes_back_through_the_extended_vocabulary(tokenizer, text):
    [source] = tokenizer.encode_sources([text])
    assert tokenizer.decode(*source) == text
    assert not set(source.ids[:-1]) & set(tokenizer.specials)
    assert tokenizer.encode_targets([text], [source]) == [source.ids]
    assert max(tokenizer.encode_targets([text])[0]) < tokenizer.vocab_size


def test_text_that_looks_the_same_is_encoded_the_same(tokenizer):
    assert tokenizer.encode_sources([" une\u00a0 e\u0301toile\t"]) == tokenizer.encode_sources(["une étoile"])


def test_a_vocabulary_can_be_made_to_keep_white_space_and_its_old_ids_stay(tokenizer):
    wider, text = tokenizer.keeping_white_space(), f"{TEXTS[0]}\n\t{TEXTS[1]}\r\n   {TEXTS[2]}"
    assert wider.decode(wider.encode_targets([text])[0]) == text
    assert wider.encode_targets(TEXTS) == tokenizer.encode_targets(TEXTS)


def test_a_vocabulary_too_small_for_the_alphabet_is_refused():
    with pytest.raises(UserError, match="characters alone need"):
        TokenizerConfig(vocab_size=10).train(TEXTS)


def test_the_short_cut_to_ids_gives_what_the_pieces_do(tokenizer, monkeypatch):
    texts = [*TEXTS[:50], "", *STRANGE, *TEXTS[50:]]
    quick = tokenizer.encode_sources(texts), tokenizer.encode_targets(texts)
    monkeypatch.setattr(tokenizer, "known_ids", lambda texts: [None] * len(texts))
    assert (tokenizer.encode_sources(texts), tokenizer.encode_targets(texts)) == quick


def test_a_tag_is_one_token_that_is_never_written_and_is_saved(tokenizer):
    tagged = type(tokenizer)(*tokenizer.with_tokens([], ["<2de>", "[formal]"]).files.values())
    first = tokenizer.vocab_size
    assert tagged.tags == ("<2de>", "[formal]") and {first, first + 1} <= set(tagged.unwritten)
    for text in (*TEXTS[:20], "(vite)"):
        [plain] = tagged.encode_sources([text])
        spaced, touching = tagged.encode_sources([f"<2de> {text}", f"<2de>{text}"])
        assert spaced.ids == touching.ids == [first, *plain.ids]
        assert tagged.decode(*spaced) == f"<2de> {text}"
    assert tagged.with_tokens([], ["<2de>"]) is tagged and not tokenizer.tags


def test_new_tokens_are_whole_may_be_written_and_leave_the_old_ids_alone(tokenizer):
    wider = tokenizer.with_tokens(["<name>", "COVID-19", "<name>", "</s>"]).with_tokens(
        ["New York", "<name>"]
    )
    wider, size = type(wider)(*wider.files.values()), tokenizer.vocab_size
    assert wider.vocab_size == size + 3 and wider.unwritten == tokenizer.unwritten
    assert wider.encode_targets(TEXTS) == tokenizer.encode_targets(TEXTS)
    [ids] = wider.encode_targets([text := f"<name> {TEXTS[0]} New York COVID-19"])
    assert [i for i in ids if i >= size] == [size, size + 2, size + 1] and wider.decode(ids) == text
    known = [word for word in TEXTS[0].split() if len(tokenizer.encode_phrase(word)) == 1]
    assert tokenizer.with_tokens(known) is tokenizer
