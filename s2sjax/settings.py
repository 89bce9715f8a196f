"""The base of every config class: frozen, hashable, and strict about keys and numbers."""

import functools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import pydantic
from pydantic_core import PydanticCustomError

from s2sjax.errors import UserError, suggestion

_TRUTHS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_THOUSANDS = re.compile(r"[-+]?\d{1,3}(\.\d{3})+")

# What transformers' `generate`, its `Trainer` and its models' configs call our keys.
_TRANSFORMERS_NAMES = {
    "beam_size": "num_beams generation_num_beams",
    "beam_groups": "num_beam_groups",
    "allowed": "prefix_allowed_tokens_fn",
    "n_best": "num_return_sequences",
    "max_length": "max_new_tokens generation_max_length max_source_length max_target_length",
    "min_length": "min_new_tokens",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "strategy": "do_sample",
    "transformers_stop": "early_stopping",
    "banned_words": "bad_words bad_words_ids",
    "banned_tokens": "suppress_tokens",
    "forced_first_token": "forced_bos_token_id",
    "forced_last_token": "forced_eos_token_id",
    "forced_prefix": "forced_decoder_ids decoder_input_ids",
    "renormalize": "renormalize_logits",
    "prefix": "source_prefix",
    "truncate": "truncation",
    "precision": "dtype torch_dtype bf16 fp16",
    "target_language": "tgt_lang target_lang",
    "source_language": "src_lang source_lang",
    "stem": "use_stemmer",
    "steps": "max_steps num_train_epochs",
    "batch_tokens": "per_device_train_batch_size train_batch_size",
    "batch_size": "per_device_eval_batch_size",
    "accumulate": "gradient_accumulation_steps",
    "remat": "gradient_checkpointing",
    "optimizer": "optim",
    "schedule": "lr_scheduler_type",
    "warmup_steps": "warmup_ratio",
    "betas": "adam_beta1 adam_beta2",
    "epsilon": "adam_epsilon epsilon_cutoff",
    "clip_norm": "max_grad_norm",
    "label_smoothing": "label_smoothing_factor",
    "log_every": "logging_steps",
    "checkpoint_every": "save_steps",
    "keep_checkpoints": "save_total_limit",
    "validate_every": "eval_steps",
    "select_by": "metric_for_best_model",
    "patience": "early_stopping_patience",
    "pretrained": "model_name_or_path",
    "width": "d_model hidden_size",
    "dropout": "dropout_rate",
    "tie": "tie_word_embeddings",
    "layers": "num_layers num_hidden_layers",
    "heads": "num_heads num_attention_heads",
    "feedforward": "d_ff ffn_dim intermediate_size",
    "key_size": "d_kv",
    "max_positions": "max_position_embeddings",
}
# What we lack, with the nearest thing that we have.
_NO_EQUIVALENT = {
    "target_prefix": ("force_words force_words_ids constraints", "sets how an output starts"),
    "top_p": ("typical_p min_p eta_cutoff", "trims the unlikely tokens too"),
    "samples": ("penalty_alpha", "gives varied outputs too"),
    "no_repeat_ngram": ("encoder_no_repeat_ngram_size", "forbids repeats within an output"),
}


def transformers_hint(name: str, known: Collection[str], spelling: str = "'{}'") -> str | None:
    """Leads from one of transformers' names to the one among `known` that does its job."""
    for ours, theirs in _TRANSFORMERS_NAMES.items():
        if name in theirs.split() and ours in known:
            return f"that is transformers' name, and here {spelling.format(ours)} does its job"
    for ours, (theirs, job) in _NO_EQUIVALENT.items():
        if name in theirs.split() and ours in known:
            return f"this option of transformers has no equivalent, but {spelling.format(ours)} {job}"
    return None


def _check_language(tag: str) -> str:
    import langcodes

    if tag != "ns" and not langcodes.tag_is_valid(tag):  # M2M100's own code for Northern Sotho
        raise ValueError(f"give a language's code, such as de, zh-TW or deu_Latn, not {tag!r}")
    return tag


Language = Annotated[str, pydantic.AfterValidator(_check_language)]


class ParsedNumber:
    """A number from a config that remembers how it was written, since only its key can tell what is meant."""

    text: str


class ParsedInt(int, ParsedNumber):
    pass


class ParsedFloat(float, ParsedNumber):
    pass


class Settings(pydantic.BaseModel):
    """A section of a config. Being hashable, it can be a static argument of `jax.jit`.

    A field's docstring is its help on the command line, and its row in docs/config.md.
    """

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Builds the section from user input, or raises a `UserError` about its first fault."""
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            place = [*fault["loc"], *([fault["ctx"]["key"]] if fault["type"] == "misspelt" else [])]
            # A part in angle brackets names one form of a section, and is no key.
            key = ".".join(str(part) for part in place if not str(part).startswith("<"))
            reason = fault["msg"].removeprefix("Value error, ")
            if fault["type"] not in ("value_error", "missing", "misspelt"):
                reason += f", not {fault['input']!r}"
            if key.endswith("length_penalty") and re.fullmatch(r"-?[\d.]+", str(fault["input"])):
                reason += "; transformers' length_penalty is alpha here"
            raise UserError(f"{key}: {reason}" if key else reason) from None

    def updated(self, **changes: Any) -> Self:
        """A checked copy with some keys changed."""
        return self.parse(self.model_dump(exclude_unset=True) | changes)

    @classmethod
    def check_keys(cls, keys: Iterable[Any], also: Sequence[str] = ()) -> None:
        known = [*also, *cls.model_fields]
        for key in keys:
            if key not in known:
                hint = suggestion(str(key), known, "keys")
                if str(key).isdecimal():
                    hint = "a comma ends a value between braces, so write 10000 and 0.5"
                raise ValueError(f"unknown key {key!r}; {transformers_hint(key, known) or hint}")

    @classmethod
    def as_meant(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Reads each value as its key needs: `no` as false for a truth value, and `2024` as text for text."""
        return {key: _as_meant(value, _kinds(cls).get(key, set())) for key, value in values.items()}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_input(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        cls.check_keys(values)
        for key, value in values.items():
            if reason := _misspelling(value, _kinds(cls)[key]):
                raise PydanticCustomError("misspelt", "{reason}", {"key": key, "reason": reason})
        return cls.as_meant(values)


def choices(annotation: Any) -> list[str]:
    """The words that a key may have as its value, if it takes only certain ones."""
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    return [word for inner in get_args(annotation) for word in choices(inner)]


@functools.cache
def _kinds(section: type[Settings]) -> dict[str, set[Any]]:
    """For each key, the types that its value or the value's items may have."""

    def leaves(annotation: Any) -> set[Any]:
        if inner := get_args(annotation)[get_origin(annotation) is dict :]:
            return set().union(*map(leaves, inner))
        return {annotation} if isinstance(annotation, type) else set()

    return {key: leaves(field.annotation) for key, field in section.model_fields.items()}


def _as_meant(value: Any, kinds: set[Any]) -> Any:
    if isinstance(value, list) and str in kinds:
        return [_as_meant(item, kinds) for item in value]
    if isinstance(value, ParsedNumber) and str in kinds:
        return value.text
    if isinstance(value, str) and bool in kinds and str not in kinds:
        return _TRUTHS.get(value.lower(), value)
    return value


def _misspelling(value: Any, kinds: set[Any]) -> str | None:
    """Why a value that pydantic would take for a number is none, or may be another."""
    if str in kinds or not kinds & {int, float}:
        return None
    if isinstance(value, list | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        return next(filter(None, (_misspelling(item, kinds) for item in items)), None)
    if isinstance(value, bool) and bool not in kinds:
        return f"give a number, not {str(value).lower()}"
    text = value.text if isinstance(value, ParsedNumber) else value
    if float not in kinds and isinstance(text, str) and _THOUSANDS.fullmatch(text := text.strip()):
        return f"write a whole number with no separator, as {text.replace('.', '')}, not {text}"
    return None
