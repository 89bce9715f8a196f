"""Tokens as a person would read them."""

from collections.abc import Sequence

from s2sjax.data.tokenizers.base import Tokenizer

_BROKEN = "\ufffd"
_MOST_BYTES = 4  # of a character in UTF-8


def last_label(tokenizer: Tokenizer, ids: Sequence[int], own_words: Sequence[str]) -> str:
    """The last token's piece, with `▁` where a subword starts a word.

    A vocabulary of bytes, as BART's, spells its pieces in a code of its own and may cut a character
    in parts. There the character goes to the token that completes it, and the others show `…`.
    """
    [piece], text = tokenizer.pieces(ids[-1:], own_words), tokenizer.decode(ids[-1:], own_words)
    if _BROKEN in text and _BROKEN not in piece:
        whole = tokenizer.decode(ids[-_MOST_BYTES:], own_words)
        return whole[-1] if whole[-1] != _BROKEN else "…"
    opens_word = piece.startswith(("▁", "Ġ")) and not text.startswith(piece[0])
    return "▁" + text if opens_word else text or piece


def labels(tokenizer: Tokenizer, ids: Sequence[int], own_words: Sequence[str]) -> list[str]:
    return [last_label(tokenizer, ids[: place + 1], own_words) for place in range(len(ids))]
