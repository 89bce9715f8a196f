"""A model together with all that it takes to run it on text."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig
from s2sjax.interface import Seq2Seq
from s2sjax.models.config import ModelConfig
from s2sjax.models.contract import CustomModel
from s2sjax.pretrained.languages import Coded, Tagging
from s2sjax.pretrained.pieces import leading_tags
from s2sjax.search.config import MAX_LENGTH

MAX_SOURCE_LENGTH = 2048


class Bundle(NamedTuple):
    model: Seq2Seq
    tokenizer: Tokenizer
    members: Sequence[ModelConfig | CustomModel]  # several for an ensemble
    defaults: Sequence[Mapping[str, Any]] = ()  # its own decoding options, as layers
    family: str = ""  # a checkpoint's model_type, such as t5. Its own settings are then the first layer.
    languages: Mapping[str, str] = {}  # `source` and `target`, if a checkpoint's files name them
    # `in_languages` sets these two.
    tagged: Tagging = Tagging()  # joins a source, its prefix and the target language's tag
    first_token: int | None = None  # the target language's code, where every output must open with it

    @property
    def decoding(self) -> DecodeConfig:
        """Its own decoding options, merged. `Task.of` adds a caller's."""
        return DecodeConfig.layered(*self.defaults)

    def in_languages(self, source_language: str | None, target_language: str | None) -> "Bundle":
        """Sets the bundle to translate between these. A model that is told no languages ignores them."""
        if isinstance(self.tokenizer, Coded):
            coded = self.tokenizer.in_languages(source_language, target_language)
            return self._replace(tokenizer=coded, first_token=coded.first_token if target_language else None)
        usual = any(layer.get("target_language") == target_language for layer in self.defaults)
        tags, leading = self.tokenizer.tags, leading_tags(self.tokenizer)
        tagged = Tagging(tags, target_language, usual=usual, leading=leading, warned=self.tokenizer.warned)
        return self._replace(tagged=tagged)

    def for_fine_tuning(self, *, tagged: bool = False) -> "Bundle":
        """Sets the bundle to its own languages. Unless the pairs are `tagged`, its tag joins their prefix."""
        config = self.decoding
        bundle = self.in_languages(config.source_language, config.target_language)
        if tagged and config.prefix and leading_tags(self.tokenizer):
            raise UserError("Marian finds a tag only at the start of a source, so leave out decode.prefix")
        prefix = config.prefix if tagged else bundle.tagged("", config.prefix)
        return bundle._replace(defaults=[*self.defaults, {"prefix": prefix}])

    def cut(self, ids: list[int]) -> list[int]:
        """Shortens a source to the limit. It keeps any end token, and whatever follows that."""
        end, [frame] = self.tokenizer.specials.end, self.tokenizer.encode_sources([""])
        closing = ids[-1 - ids[::-1].index(end) :] if end in frame.ids else []
        return ids[: self.source_limit - len(closing)] + closing

    @property
    def source_limit(self) -> int:
        return min(member.source_limit or MAX_SOURCE_LENGTH for member in self.members)

    @property
    def target_limit(self) -> int:
        return min(member.target_limit or MAX_LENGTH for member in self.members)

    @property
    def has_attention(self) -> bool:
        return any(member.has_attention for member in self.members)

    @property
    def copies(self) -> bool:
        return any(member.pointer for member in self.members)
