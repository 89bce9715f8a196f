"""Puts words and phrases of an output in terms of a vocabulary's tokens."""

import functools

import numpy as np
import regex
from jaxtyping import Bool

from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.errors import UserError

# In these scripts a word need not end at a space, so a phrase may start and end at any character.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
SPACED_LETTER = rf"(?V1)[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED}--\p{{Hangul}}]"

Ids = tuple[int, ...]


def phrase_ids(tokenizer: Tokenizer, text: str, *, mid_sentence: bool = False) -> Ids:
    """The tokens of a phrase. One that the vocabulary cannot spell is refused."""
    ids = _mid_sentence(tokenizer, text) if mid_sentence else tuple(tokenizer.encode_phrase(text))
    if tokenizer.specials.unknown in ids:
        raise UserError(f"{text!r} cannot be spelt in this model's vocabulary")
    return ids


def can_write(tokenizer: Tokenizer, phrase: str) -> bool:
    """Whether some tokens spell exactly this phrase, in the middle of a sentence."""
    ids = _mid_sentence(tokenizer, phrase)
    return tokenizer.specials.unknown not in ids and tokenizer.decode(ids).split() == phrase.split()


def _mid_sentence(tokenizer: Tokenizer, phrase: str) -> Ids:
    """A phrase's tokens with a space before it, unless its script has none."""
    spaced = tokenizer.encode_phrase(" " + phrase)
    if regex.match(UNSPACED, phrase) and tokenizer.specials.unknown not in spaced:
        before, both = tokenizer.encode_phrase("0"), tokenizer.encode_phrase("0" + phrase)
        if both[: len(before)] == before:
            return tuple(both[len(before) :] or spaced)
    return tuple(spaced)


@functools.lru_cache(maxsize=4)
def joining_tokens(tokenizer: Tokenizer) -> Bool[np.ndarray, " vocab"]:
    """Which tokens make the word before them a longer one. Each vocabulary marks that in its own way."""
    word, letter = tokenizer.encode_phrase("a"), regex.compile(SPACED_LETTER)
    length = len(tokenizer.spell(word))
    texts = (tokenizer.spell([*word, token]) for token in range(tokenizer.vocab_size))
    return np.array([bool(letter.match(text, length)) for text in texts])


@functools.lru_cache(maxsize=4)
def hidden_ids(tokenizer: Tokenizer) -> frozenset[int]:
    """The special tokens that decoding leaves out, other than the unknown one."""
    ids = {token for text in tokenizer.hidden_tokens for token in tokenizer.encode_phrase(text)[-1:]}
    return frozenset(ids - {*tokenizer.specials})
