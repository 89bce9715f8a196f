"""The `decode` section of a config. Its keys are also the options of `generate`."""

import os
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from s2sjax.errors import UserError
from s2sjax.search.config import BEAM_SHAPE, MAX_LENGTH, For, SearchConfig
from s2sjax.settings import Language

LENGTH_KEYS = frozenset({"min_length", "max_length"})
_MBR_SAMPLES = 16
CLOSED_BATCH_SIZE = 32  # by default, where rows cannot be refilled
FAST_THRESHOLD = 1.5


class DecodeConfig(SearchConfig):
    max_length: int | None = Field(None, ge=1, le=MAX_LENGTH)
    """The most tokens, counting the end token. By default, twice the source's length and 32 more."""
    mbr: Annotated[bool, For.SAMPLING] = False
    """Pick the sample that is most like the others, by chrF (minimum Bayes risk)."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Decides the samples."""
    prefix: str = ""
    """Text that is put before every source, such as 'summarize: '. A run trains with it too."""
    target_prefix: str = ""
    """Text that every output starts with."""
    banned_words: tuple[str, ...] = ()
    """Words or phrases that no output may hold."""
    glossary: Annotated[str | dict[str, str] | None, For.BEAM] = None
    """A file or a mapping of [terms](decoding.md#terms), which take the place of the model's own words."""
    truncate: bool = False
    """Cut a source that is past the model's limit, and do not refuse it."""

    raw: bool = False
    """Give the model's own output for each line, as transformers does."""
    translation: bool | None = None
    """Whether the model [translates](documents.md#which-models-translate). By default, its family tells."""
    split_sentences: Annotated[bool | None, For.DOCUMENTS] = None
    """Decode a line's [sentences](documents.md#sentences) one by one, as a translator does by default."""
    keep_markup: Annotated[bool | None, For.DOCUMENTS] = None
    """Carry [markup](documents.md#markup) through unchanged, as a translator does by default."""
    replace_unknown: Annotated[bool, For.DOCUMENTS] = False
    """Replace each unknown token by the source's text that had the most attention."""
    keep_special_tokens: bool = False
    """Write a pretrained model's outputs as it spells them, with tokens such as `<extra_id_0>`."""
    alignments: bool = False
    """Add [word alignments and confidences](documents.md#alignments) to each record."""
    source_language: Language | None = None
    """A code such as `de`, for a [multilingual model](pretrained.md#languages) and for finding sentences."""
    target_language: Language | None = None
    """A code such as `ja`, for a multilingual model and for BLEU's tokenizer."""

    batch_size: Annotated[int | None, For.HARDWARE] = Field(None, ge=1, le=4096)
    """The sentences that a device searches at once. By default, [as many as fit](decoding.md#batching)."""
    shards: Annotated[int | None, For.HARDWARE] = Field(None, ge=1)
    """How many devices [share one copy](scaling.md#decoding-in-shards). By default, the fewest that fit."""
    precision: Annotated[Literal["float32", "bfloat16", "int8", "auto"], For.SPEED] = "float32"
    """What the model [multiplies in](decoding.md#precision)."""
    fast: bool = False
    """Use the quickest precision, and a beam threshold that costs hardly any BLEU."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _fill_in(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        values = _with_strategy(values)
        if values.get("strategy") == "sample":
            values.setdefault("samples", _MBR_SAMPLES if values.get("mbr") else values.get("n_best", 1))
        if values.get("fast") is True:
            values.setdefault("precision", "auto")
            # A threshold would leave an n-best list short.
            if values.get("strategy", "beam") == "beam" and values.get("n_best", 1) == 1:
                values.setdefault("beam_threshold", FAST_THRESHOLD)
        return values

    @pydantic.field_validator("glossary", mode="before")
    @classmethod
    def _check_glossary(cls, given: Any) -> Any:
        if isinstance(given, str | os.PathLike):
            return os.fspath(given)
        if given is not None and not isinstance(given, Mapping):
            raise ValueError(
                f"give a file, or a mapping from source to target terms, not {reprlib.repr(given)}"
            )
        for source, target in (given or {}).items():
            if not isinstance(source, str) or not isinstance(target, str):
                raise ValueError(f"terms are text, unlike {source!r}: {target!r}")
        return given

    @pydantic.model_validator(mode="after")
    def _check_decoding(self) -> Self:
        if self.mbr and self.samples < 2:
            raise ValueError("mbr chooses among samples, so it needs 2 or more")
        if self.keep_markup and self.keep_special_tokens:
            raise ValueError("keep_markup would take special tokens for tags, so drop keep_special_tokens")
        if self.max_length and self.min_length > self.max_length:
            raise ValueError(f"min_length {self.min_length} is above max_length {self.max_length}")
        if self.strategy == "exhaustive" and self.max_length is None:
            raise ValueError("exhaustive search tries every output, so it needs a small max_length")
        return self

    @classmethod
    def in_effect(cls, layer: Mapping[str, Any], earlier: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Adds to a caller's options what they need to take effect, and refuses one that can have none."""
        layer = _with_strategy(cls.as_meant(layer))
        if not layer.keys() & {*cls.keys_for(For.RANKING), "beam_rule"}:
            return layer
        if cls.layered(*earlier, layer | {"n_best": 1}).strategy == "greedy":
            layer.setdefault("strategy", "beam")
        for key, reason in cls.layered(*earlier, layer).without_effect(layer).items():
            raise UserError(f"{key} {reason}")
        return layer

    def without_effect(self, given: Collection[str]) -> dict[str, str]:
        """Finds which of the given keys rank outputs in a way that this search ignores, and says why."""
        ranking = [key for key in (*self.keys_for(For.RANKING), "beam_rule") if key in given]
        if self.strategy in ("greedy", "sample"):
            return dict.fromkeys(ranking, f"applies to beam search, but the strategy is {self.strategy}")
        if self.beam_size == 1 and self.glossary is None and "beam_rule" not in given:
            return dict.fromkeys(ranking, "ranks a beam's outputs, but beam_size is 1")
        reasons = {}
        if self.alpha and self.length_penalty == "none":
            reasons["alpha"] = "is the exponent of a length penalty, but length_penalty is none"
        if self.beam_rule != "transformers":
            reasons["transformers_stop"] = f"needs beam_rule transformers, not {self.beam_rule}"
        return {key: reasons[key] for key in ranking if key in reasons}

    @classmethod
    def layered(cls, *layers: Mapping[str, Any]) -> Self:
        """Merges layers of options. Each overrides those before it, and sets aside what no longer applies."""
        values: dict[str, Any] = {}
        for layer in map(_with_strategy, map(cls.as_meant, layers)):
            strategy = layer.get("strategy")
            if strategy not in (None, "beam") and layer.get("beam_size", 1) != 1:
                raise UserError(f"beam_size applies to beam search, but the strategy is {strategy}")
            ends = {
                For.SAMPLING: strategy not in (None, "sample"),
                For.BEAM: strategy not in (None, "beam"),
                For.DOCUMENTS: layer.get("raw") is True,
                For.SPEED: layer.get("fast") is True,
            }
            dropped = {key for purpose, ended in ends.items() if ended for key in cls.keys_for(purpose)}
            values = {key: values[key] for key in values if key not in dropped - BEAM_SHAPE} | layer
            least, most = values.get("min_length"), values.get("max_length")
            if isinstance(least, int) and isinstance(most, int) and least >= most:  # so no output could end
                inherited = LENGTH_KEYS - layer.keys() if LENGTH_KEYS & layer.keys() else ()
                values = {key: value for key, value in values.items() if key not in inherited}
        return cls.parse(values)


HARDWARE_KEYS = frozenset(DecodeConfig.keys_for(For.HARDWARE))


def _with_strategy(options: Mapping[str, Any]) -> dict[str, Any]:
    """Names the strategy that the options imply, unless they name one."""
    given = {key for key, value in options.items() if value is not False and value is not None}
    for strategy, purpose in ("sample", For.SAMPLING), ("beam", For.BEAM):
        if given.intersection(DecodeConfig.keys_for(purpose)):
            return {"strategy": strategy, **options}
    return dict(options)
