"""The `tokenizer` section of a config, and the tokenizers that it can name."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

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
    """The most tokens in the vocabulary, counting the special ones and the sentinels."""
    normalize: bool | None = None
    """Compose accents and join runs of white space. By default it does, unless targets have tabs or lines."""
    file: str | None = None
    """In place of those, [a SentencePiece model](pretraining.md#vocabulary), or a Hub model that has one."""
    sentinels: int | None = Field(None, ge=0, le=2**16)
    """Tokens such as `<extra_id_0>`. By default 100, with a `file` or for text that needs them."""

    @field_validator("file", mode="before")
    @classmethod
    def _accept_path_objects(cls, path: Any) -> Any:
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in ("kind", "vocab_size", "normalize") if self.file else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"file is a finished vocabulary, so {key} would not be used; remove one")
        return self

    def train(
        self, texts: Iterable[str], tags: Sequence[str] = (), tokens: Sequence[str] = ()
    ) -> TrainedTokenizer:
        """Trains a tokenizer, whose vocabulary ends with these whole `tokens` and `tags`."""
        size, normalize = max(self.vocab_size - len(tags) - len(tokens), 5), self.normalize is not False
        if self.kind == "word":
            return WordTokenizer.train(texts, size, normalize).with_tokens(tokens, tags)
        return SubwordTokenizer.train(texts, self.kind, size, normalize).with_tokens(tokens, tags)
