"""The `tokenizer` section of a config, and the tokenizers that it can name."""

from collections.abc import Iterable, Sequence
from typing import Literal

from pydantic import Field

from s2sjax.data.tokenizers.subwords import SubwordTokenizer
from s2sjax.data.tokenizers.trained import TrainedTokenizer
from s2sjax.data.tokenizers.words import WordTokenizer
from s2sjax.settings import Settings

# A run folder shows which of these it uses by the file that it holds.
TOKENIZERS = (SubwordTokenizer, WordTokenizer)


class TokenizerConfig(Settings):
    kind: Literal["bpe", "unigram", "word", "char"] = "bpe"
    """What a token is."""
    vocab_size: int = Field(8000, ge=5)
    """The most tokens in the vocabulary, counting the special ones."""
    normalize: bool | None = None
    """Compose accents and join runs of white space. By default it does, unless targets have tabs or lines."""

    def train(self, texts: Iterable[str], tags: Sequence[str] = ()) -> TrainedTokenizer:
        size, normalize = max(self.vocab_size - len(tags), 5), self.normalize is not False
        if self.kind == "word":
            return WordTokenizer.train(texts, size, normalize).with_tokens((), tags)
        return SubwordTokenizer.train(texts, self.kind, size, normalize).with_tokens((), tags)
