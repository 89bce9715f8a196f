"""The `decode` section of a config. Its keys are also the options of `generate`."""

import os
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import pydantic
from pydantic import Field

from s2sjax.errors import UserError
from s2sjax.search.config import MAX_LENGTH, SearchConfig
from s2sjax.settings import Language

_SAMPLING_KEYS = frozenset({"samples", "temperature", "top_k", "top_p", "mbr"})
_BEAM_KEYS = frozenset({"beam_size", "beam_rule", "coverage_penalty", "beam_threshold", "glossary"})
_FAST_KEYS = frozenset({"precision", "beam_threshold"})
_RANKING_KEYS = ("alpha", "length_penalty", "transformers_stop", "early_stop", "beam_rule")
_DOCUMENT_KEYS = frozenset({"split_sentences", "keep_markup", "replace_unknown"})
LENGTH_KEYS = frozenset({"min_length", "max_length"})
_MBR_SAMPLES = 16
FAST_THRESHOLD = 1.5


class DecodeConfig(SearchConfig):
    # In tokens, the end token included. By default, twice the source's length and 32 more.
    max_length: int | None = Field(None, ge=1, le=MAX_LENGTH)
    batch_size: int = Field(32, ge=1, le=4096)  # sentences that one device decodes together
    precision: Literal["float32", "bfloat16", "int8", "auto"] = "float32"
    fast: bool = False  # the quickest precision, and a beam threshold chosen to cost no BLEU
    seed: int = Field(0, ge=0, lt=2**32)
    prefix: str = ""  # put before every source, as T5 needs
    target_prefix: str = ""  # what every output starts with
    banned_words: tuple[str, ...] = ()
    glossary: str | dict[str, str] | None = None  # a file or a mapping: each source term's target term
    truncate: bool = False  # cut a source that is past the model's limit, instead of refusing it
    raw: bool = False  # the model's own output for each line, as transformers gives it
    translation: bool | None = None  # whether the model translates; if unset, its family or prefix tells
    # Unless these two are set, they are on for a model that translates.
    split_sentences: bool | None = None  # decode a line's sentences one by one
    keep_markup: bool | None = None  # carry tags, URLs and placeholders through, each exactly once
    alignments: bool = False  # add words, their sources and their confidences to records
    source_language: Language | None = None  # for a multilingual model, and for finding the sentences
    target_language: Language | None = None  # for a multilingual model
    keep_special_tokens: bool = False  # in a pretrained model's outputs, such as T5's <extra_id_0>
    replace_unknown: bool = False  # by the source word with the most attention (Jean et al. 2015)
    mbr: bool = False  # of the samples, put first the one that agrees most with the others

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
        if self.glossary is not None and self.strategy != "beam":
            raise ValueError(f"glossary applies to beam search, but the strategy is {self.strategy}")
        if self.mbr and (self.strategy != "sample" or self.samples < 2):
            raise ValueError(
                "mbr chooses among samples, so it needs the sample strategy and 2 or more samples"
            )
        if self.keep_markup and self.keep_special_tokens:
            raise ValueError("keep_markup would take special tokens for tags, so drop keep_special_tokens")
        if self.max_length and self.min_length > self.max_length:
            raise ValueError(f"min_length {self.min_length} is above max_length {self.max_length}")
        if self.strategy == "exhaustive" and self.max_length is None:
            raise ValueError("exhaustive search tries every output, so it needs a small max_length")
        return self

    @classmethod
    def in_effect(cls, layer: Mapping[str, Any], earlier: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """A caller's options, with what they need to take effect. One that can have none is refused."""
        layer = _with_strategy(cls.as_meant(layer))
        if not (ranking := [key for key in _RANKING_KEYS if key in layer]):
            return layer
        if cls.layered(*earlier, layer | {"n_best": 1}).strategy == "greedy":
            layer.setdefault("strategy", "beam")
        config = cls.layered(*earlier, layer)
        if config.strategy in ("greedy", "sample"):
            raise UserError(f"{ranking[0]} applies to beam search, but the strategy is {config.strategy}")
        if config.beam_size == 1 and config.glossary is None and "beam_rule" not in ranking:
            raise UserError(f"{ranking[0]} ranks a beam's outputs, but beam_size is 1")
        if layer.get("alpha") and config.length_penalty == "none":
            raise UserError("alpha is the exponent of a length penalty, but length_penalty is none")
        if "transformers_stop" in layer and config.beam_rule != "transformers":
            raise UserError(f"transformers_stop needs beam_rule transformers, not {config.beam_rule}")
        return layer

    @classmethod
    def layered(cls, *layers: Mapping[str, Any]) -> Self:
        """Each layer overrides those before it, and sets aside what of theirs no longer applies."""
        values: dict[str, Any] = {}
        for layer in map(_with_strategy, map(cls.as_meant, layers)):
            if layer.get("strategy", "sample") != "sample":
                values = {key: value for key, value in values.items() if key not in _SAMPLING_KEYS}
            if layer.get("strategy", "beam") != "beam":
                if layer.get("beam_size", 1) != 1:
                    raise UserError(
                        f"beam_size applies to beam search, but the strategy is {layer['strategy']}"
                    )
                for key in ("coverage_penalty", "beam_threshold", "glossary"):
                    values.pop(key, None)
            if layer.get("raw") is True:
                values = {key: value for key, value in values.items() if key not in _DOCUMENT_KEYS}
            if layer.get("fast") is True:
                values = {key: value for key, value in values.items() if key not in _FAST_KEYS}
            values |= layer
            least, most = values.get("min_length"), values.get("max_length")
            if isinstance(least, int) and isinstance(most, int) and least >= most:  # so no output could end
                inherited = LENGTH_KEYS - layer.keys() if LENGTH_KEYS & layer.keys() else ()
                values = {key: value for key, value in values.items() if key not in inherited}
        return cls.parse(values)


def _with_strategy(options: Mapping[str, Any]) -> dict[str, Any]:
    """An option of one strategy asks for that strategy, unless one is named."""
    given = {key for key, value in options.items() if value is not False and value is not None}
    implied = "sample" if given & _SAMPLING_KEYS else "beam" if given & _BEAM_KEYS else None
    return ({"strategy": implied} if implied else {}) | dict(options)
