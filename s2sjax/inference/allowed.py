"""Puts a list of allowed outputs in terms of a vocabulary's tokens."""

import functools
import reprlib

import jax

from s2sjax.data.text import read_lines
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.errors import UserError
from s2sjax.inference.phrases import Ids
from s2sjax.search.trie import Trie


class AllowedOutputs:
    """The outputs that a search may write. Tasks that hold the same one can share a batch."""

    def __init__(self, texts: dict[Ids, str], vocab_size: int) -> None:
        self.texts, self._vocab_size = texts, vocab_size
        self.longest = max(map(len, texts))

    @functools.cached_property
    def trie(self) -> Trie:
        """The trie, on a device so that no call has to copy it there."""
        with jax.ensure_compile_time_eval():
            return jax.device_put(Trie.of(list(self.texts), self._vocab_size))

    def check_length(self, limit: int) -> None:
        if self.longest > limit:
            text = reprlib.repr(self.texts[max(self.texts, key=len)])
            raise UserError(
                f"the allowed output {text} has {self.longest:,} tokens, and the limit is {limit:,}"
            )


def allowed_outputs(
    given: str | tuple[str, ...], tokenizer: Tokenizer, first_token: int | None, vocab_size: int
) -> AllowedOutputs:
    """Tokenises a list, or a file's lines. A file is read for each call, so that a change to it counts."""
    lines = tuple(read_lines(given)) if isinstance(given, str) else given
    return _tokenised(lines, tokenizer, first_token, vocab_size)


@functools.lru_cache(maxsize=4)
def _tokenised(
    lines: tuple[str, ...], tokenizer: Tokenizer, first_token: int | None, vocab_size: int
) -> AllowedOutputs:
    numbers = {number: text for number, line in enumerate(lines, 1) if (text := line.strip())}
    if not numbers:
        raise UserError("the list of allowed outputs is empty")
    texts: dict[Ids, str] = {}
    specials, encoded = tokenizer.specials, tokenizer.encode_targets(list(numbers.values()))
    for (number, text), ids in zip(numbers.items(), encoded, strict=True):
        if specials.unknown in ids or specials.end in ids[:-1]:
            lacking = "".join(f", which lacks {each!r}" for each in tokenizer.lacking(text, target=True)[:1])
            raise UserError(
                f"allowed output {number:,}, {text[:80]!r}, cannot be spelt in the vocabulary{lacking}"
            )
        opening = () if first_token in (None, ids[0]) else (first_token,)
        texts.setdefault((*opening, *ids), text)  # type: ignore[arg-type]
    return AllowedOutputs(texts, vocab_size)
