"""The `decode` section of a config. Its keys are also the options of `generate`."""

import os
import reprlib
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from s2sjax.errors import UserError
from s2sjax.search.config import BEAM_SHAPE, MAX_LENGTH, PURPOSES, For, SearchConfig
from s2sjax.settings import Language

LENGTH_KEYS = frozenset({"min_length", "max_length"})
_MBR_SAMPLES, _EXHAUSTIVE_BUDGET = 16, 1_000_000
CLOSED_BATCH_SIZE = 32  # by default, where rows cannot be refilled
FAST_THRESHOLD = 1.5


class DecodeConfig(SearchConfig):
    max_length: int | None = Field(None, ge=1, le=MAX_LENGTH)
    """The most tokens, counting the end token. By default, twice the source's length and 32 more."""
    mbr: Annotated[bool, For.MBR] = False
    """Pick the output most like the others ([minimum Bayes risk](searches.md#minimum-bayes-risk))."""
    utility: Annotated[Literal["chrf", "bleu"] | None, For.MBR] = None
    """How `mbr` compares two candidates. By default, chrF."""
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
    allowed: str | tuple[str, ...] | None = None
    """A file with one [allowed output](searches.md#allowed-outputs) a line, or a list of them."""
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
        values = _with_strategy(values, {})
        strategy = values.get("strategy")
        if _purpose(strategy) is For.SAMPLING:
            values.setdefault("samples", _MBR_SAMPLES if values.get("mbr") else values.get("n_best", 1))
        if strategy == "exact" and "alpha" not in values:
            values.setdefault("length_penalty", "none")
        if strategy == "exhaustive":
            values.setdefault("budget", _EXHAUSTIVE_BUDGET)
        if values.get("allowed") is not None:  # joining or mending outputs would take them off the list
            values["raw"] = True
        if values.get("fast") is True:
            values.setdefault("precision", "auto")
            # A threshold would leave an n-best list short.
            if (
                values.get("strategy", "beam") == "beam"
                and values.get("n_best", 1) == 1
                and not values.get("mbr")
            ):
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

    @pydantic.field_validator("allowed", mode="before")
    @classmethod
    def _check_allowed(cls, given: Any) -> Any:
        if given is None or isinstance(given, str | os.PathLike):
            return given and os.fspath(given)
        if isinstance(given, bytes | Mapping) or not isinstance(given, Collection):
            raise ValueError(f"give a file, or a list of texts, not {reprlib.repr(given)}")
        for text in given:
            if not isinstance(text, str):
                raise ValueError(f"outputs are text, unlike {reprlib.repr(text)}")
        return tuple(given)

    @pydantic.model_validator(mode="after")
    def _check_decoding(self) -> Self:
        if self.mbr and self.strategy == "greedy":
            raise ValueError("mbr chooses among several outputs, and greedy search finds one")
        count = (
            "samples"
            if self.purpose is For.SAMPLING
            else "beam_size"
            if self.strategy == "beam"
            else "n_best"
        )
        if self.mbr and getattr(self, count) < 2:
            raise ValueError(f"mbr chooses among several outputs, so {count} must be 2 or more")
        if self.glossary is not None and self.beam_groups > 1:
            raise ValueError("a glossary and beam_groups would each divide the beam, so drop one")
        for key in ("glossary", *self.keys_for(For.DOCUMENTS)) if self.allowed is not None else ():
            if getattr(self, key):
                raise ValueError(f"{key} changes outputs, and allowed ones are written as they are listed")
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
        layer = _with_strategy(cls.as_meant(layer), cls._merged(earlier))
        if "diversity_penalty" in layer and cls.layered(*earlier, layer).beam_groups == 1:
            raise UserError("diversity_penalty sets groups apart, so it needs beam_groups of 2 or more")
        if layer.get("utility") and not layer["mbr"]:
            raise UserError("utility is what mbr chooses by, but mbr is off")
        counts = {str(layer[key]) for key in ("beam_size", "samples") if key in layer}
        if layer.get("strategy") == "stochastic-beam" and len(counts) > 1:
            raise UserError("for stochastic beams, beam_size means samples; give one of them")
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
        if self.strategy in ("greedy", "sample", "stochastic-beam"):
            return dict.fromkeys(ranking, f"applies to beam search, but the strategy is {self.strategy}")
        if self.beams == 1 and self.glossary is None and "beam_rule" not in given:
            return dict.fromkeys(ranking, "ranks a beam's outputs, but beam_size is 1")
        reasons = {}
        if self.alpha and self.length_penalty == "none":
            reasons["alpha"] = "is the exponent of a length penalty, but length_penalty is none"
        if self.beam_groups > 1 and self.beam_rule != "textbook":
            reasons["beam_rule"] = "is always textbook with beam_groups"
        if self.beam_rule != "transformers":
            reasons["transformers_stop"] = f"needs beam_rule transformers, not {self.beam_rule}"
        if self.strategy == "exact":
            stopping = ("beam_rule", "transformers_stop", "early_stop")
            reasons |= dict.fromkeys(stopping, "applies to beam search, but the strategy is exact")
        return {key: reasons[key] for key in ranking if key in reasons}

    @classmethod
    def layered(cls, *layers: Mapping[str, Any]) -> Self:
        """Merges layers of options. Each overrides those before it, and sets aside what no longer applies."""
        return cls.parse(cls._merged(layers))

    @classmethod
    def _merged(cls, layers: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for given in layers:
            layer = _with_strategy(cls.as_meant(given), values)
            before, strategy = values.get("strategy", "beam"), layer.get("strategy")
            if strategy in ("greedy", "sample") and layer.get("beam_size", 1) != 1:
                raise UserError(f"beam_size applies to beam search, but the strategy is {strategy}")
            ends = {
                **{
                    each: strategy is not None and _purpose(strategy) is not each
                    for each in PURPOSES.values()
                },
                For.MBR: strategy not in (None, before) and _purpose(strategy) is not For.SAMPLING,
                For.RANKING: strategy == "exact" != before,  # it looks for the likeliest output
                For.DOCUMENTS: layer.get("raw") is True or layer.get("allowed") is not None,
                For.SPEED: layer.get("fast") is True,
            }
            dropped = {key for purpose, ended in ends.items() if ended for key in cls.keys_for(purpose)}
            values = {key: values[key] for key in values if key not in dropped - BEAM_SHAPE} | layer
            least, most = values.get("min_length"), values.get("max_length")
            if isinstance(least, int) and isinstance(most, int) and least >= most:  # so no output could end
                inherited = LENGTH_KEYS - layer.keys() if LENGTH_KEYS & layer.keys() else ()
                values = {key: value for key, value in values.items() if key not in inherited}
        return values


HARDWARE_KEYS = frozenset(DecodeConfig.keys_for(For.HARDWARE))


def _purpose(strategy: Any) -> For | None:
    return PURPOSES.get(str(strategy))


def _with_strategy(options: Mapping[str, Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """Adds what the options imply, above all their strategy. An earlier one stays if it takes them."""
    options = dict(options)
    if options.get("mbr") in ("chrf", "bleu"):
        options |= {"mbr": True, "utility": options["mbr"]}
    if options.get("utility"):
        options.setdefault("mbr", True)
    if options.get("strategy") == "stochastic-beam" and "beam_size" in options:
        options.setdefault("samples", options["beam_size"])

    given = {key for key, value in options.items() if value is not False and value is not None}
    implied = [
        name for name, purpose in PURPOSES.items() if given.intersection(DecodeConfig.keys_for(purpose))
    ]
    if "mbr" in given and not earlier.get("mbr"):
        implied.append("sample")
    if implied:
        before = earlier.get("strategy")
        options.setdefault("strategy", before if _purpose(before) is PURPOSES[implied[0]] else implied[0])
    return options
