"""All of a checkpoint but its weights."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import langcodes

from s2sjax.errors import UserError
from s2sjax.models.config import ModelConfig
from s2sjax.pretrained.families import family_of, model_type
from s2sjax.pretrained.generation import (
    OWN_KEY,
    OWN_OPTIONS,
    decode_options,
    generation_settings,
    ignored_settings,
    stated_settings,
)
from s2sjax.pretrained.hub import read_description, read_json
from s2sjax.pretrained.languages import TAG, Coded, Tagging
from s2sjax.pretrained.pieces import leading_tags
from s2sjax.pretrained.tokenizers import read_tokenizer
from s2sjax.search.config import MAX_LENGTH

_log = logging.getLogger(__name__)

_GENERATION, _TOKENIZER = "generation_config.json", "tokenizer_config.json"
# Where a model states no limit, transformers stops after 20 tokens. An export gives it ours for a source of
# 256 tokens, and notes under this key that the limit is not the model's.
_THEIR_LIMIT, _LONG = "transformers_limit", 544
_WITH_OWN_OUTPUT = {"all": "inputs", "target": "none"}  # what becomes of `model.tie`
_IGNORED_BY_TOKENIZER = ("auto_map", "do_lower_case", "sp_model_kwargs", "split_special_tokens")


class Description:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        config = read_json(folder / "config.json")
        self._family = family_of(config, folder)
        self._config = config = {**self._family.defaults(config), **config, "model_type": model_type(config)}
        self._files = read_description(folder)
        separate = read_json(folder / _GENERATION) if _GENERATION in self._files else None
        self._tokenizer_config = read_json(folder / _TOKENIZER) if _TOKENIZER in self._files else {}
        self.generation = generation = stated_settings(config, separate)
        self.own_settings = config.get(OWN_KEY, {})
        if not isinstance(self.own_settings, dict):
            raise UserError(f"{OWN_KEY} in {folder / 'config.json'} should hold a JSON object")
        if generation.get("max_new_tokens", 0) == self.own_settings.get(_THEIR_LIMIT, -1):
            del generation["max_new_tokens"]
        own = {key: self.own_settings[key] for key in OWN_OPTIONS if key in self.own_settings}
        self.decode_options = decode_options(generation) | own
        try:
            self._shape, self.vocab_size = self._family.shape(config), self._family.vocab_size(config)
            stated = {
                key: value for key, value in (*config.items(), *generation.items()) if value is not None
            }
            self.tokenizer = read_tokenizer(folder, stated)
        except KeyError as error:
            raise UserError(f"the description of the model in {folder} lacks {error}") from None
        if isinstance(self.tokenizer, Coded) and self.tokenizer.first_token is not None:
            self.decode_options["forced_first_token"] = self.tokenizer.first_token
        self.model_type: str = config["model_type"]
        # A fine-tune keeps the tokenizer's files, whatever it has learnt to translate since.
        is_stated = self.model_type == "marian" and OWN_KEY not in config
        self.languages = self._marian_languages() if is_stated else {}
        if OWN_KEY in config:  # an export translates only if its run did
            self.decode_options.setdefault("translation", False)
        elif self._is_translator():
            self.decode_options["translation"] = True
        self._ignored = ignored_settings(config, separate) + ["auto_map"] * ("auto_map" in config)
        self._ignored += [
            f"its tokenizer's {key}" for key in _IGNORED_BY_TOKENIZER if self._tokenizer_config.get(key)
        ]

    def _marian_languages(self) -> dict[str, str]:
        """The languages that its tokenizer names, but not a group such as ROMANCE, or what tags choose."""
        tags = self.tokenizer.tags
        # Any tag but Marian's own is from a fine-tune, which may have trained both directions.
        is_fixed = {"source": all(tag.startswith(">>") for tag in tags), "target": not tags}
        named = {side: str(self._tokenizer_config.get(f"{side}_lang")) for side in is_fixed if is_fixed[side]}
        return {side: code for side, code in named.items() if len(code) == 2 and langcodes.tag_is_valid(code)}

    def _is_translator(self) -> bool:
        """Whether it is Marian or is told a target language. A minimum length marks a summariser."""
        tokenizer = self.tokenizer
        by_code = isinstance(tokenizer, Coded) and not tokenizer.has_one_language
        by_tag = any(map(TAG.fullmatch, tokenizer.tags))
        return (self.model_type == "marian" or by_code or by_tag) and not self.decode_options["min_length"]

    def warn_before_use(self) -> None:
        if self._ignored:
            _log.warning(f"These settings of the model are ignored: {', '.join(self._ignored)}")

    def warn_before_training(self) -> None:
        if ignored := [key for key, rate in self._config.items() if key.endswith("_layerdrop") and rate]:
            _log.warning(f"These settings of the model are ignored in training: {', '.join(ignored)}")

    def model_config(self, *, own_output: bool) -> ModelConfig:
        """The model's shape. As in transformers, the weights say whether the output table is its own."""
        tie = self._shape.get("tie", "all")
        return ModelConfig.parse(self._shape | {"tie": _WITH_OWN_OUTPUT[tie] if own_output else tie})

    @property
    def task_prefixes(self) -> list[str]:
        """The prefixes that T5 was trained with."""
        tasks = (self._config.get("task_specific_params") or {}).values()
        return [task["prefix"] for task in tasks if isinstance(task, dict) and task.get("prefix", "").strip()]

    def stored_names(self, ours: str) -> Sequence[str]:
        return self._family.stored_names(ours, self._config)

    def files(self) -> dict[str, bytes]:
        return dict(self._files)

    def exported_files(self, options: Mapping[str, Any], chosen: Collection[str]) -> dict[str, bytes]:
        """The files for float32 weights that decode with `options`, of which a run set `chosen`."""
        own_limits = self.decode_options.keys() & {"min_length", "max_length"}
        dropped = [key for key in own_limits if options[key] != self.decode_options[key]]
        generation, lacking = generation_settings(self.generation, options, [*chosen, *dropped])
        changed, languages = {}, (options.get("source_language"), options.get("target_language"))
        if isinstance(self.tokenizer, Coded):
            for_tokenizer, for_generation = self.tokenizer.in_languages(*languages).settings()
            changed[_TOKENIZER] = self._tokenizer_config | for_tokenizer
            generation |= for_generation
        own = self.own_settings | {key: options[key] for key in OWN_OPTIONS if key in chosen}
        own.pop(_THEIR_LIMIT, None)
        if not generation.keys() & {"max_length", "max_new_tokens"}:
            positions = self.model_config(own_output=False).target_limit or MAX_LENGTH
            generation["max_new_tokens"] = own[_THEIR_LIMIT] = min(_LONG + options["min_length"], positions)
        gone = self.generation.keys() - generation.keys()
        config = {key: value for key, value in self._config.items() if key not in gone}
        config |= {} if _GENERATION in self._files else generation
        config |= {key: "float32" for key in ("dtype", "torch_dtype") if key in config}
        config[OWN_KEY] = own
        tagged = Tagging(self.tokenizer.tags, languages[1], usual=True, leading=leading_tags(self.tokenizer))
        if prefix := tagged("", own.get("prefix", "")):
            config["prefix"] = prefix
            config.pop("task_specific_params", None)  # whose prefixes a pipeline would put in its place
        _explain_to_transformers(own | {"prefix": prefix}, lacking)
        changed |= {"config.json": config} | ({_GENERATION: generation} if _GENERATION in self._files else {})
        return self._files | {
            name: json.dumps(content, indent=2).encode() for name, content in changed.items()
        }


def _explain_to_transformers(own: Mapping[str, Any], lacking: list[str]) -> None:
    if prefix := own.get("prefix"):
        _log.warning(
            f"The model expects {prefix!r} before every source. s2sjax adds it; transformers does not, "
            "so call tokenizer(model.config.prefix + text) there."
        )
    if own.get("written_tokens") or own.get("keep_special_tokens"):
        _log.warning(
            "Its outputs hold special tokens: in transformers, decode with skip_special_tokens=False."
        )
    ours_alone = ("target_prefix", "banned_words", "split_sentences", "keep_markup")
    if others := [key for key in ours_alone if own.get(key)]:
        _log.warning(f"Only s2sjax applies these settings of the export: {', '.join(others)}")
    if lacking:
        _log.warning(f"These decode settings of the run are not in the export: {', '.join(lacking)}")
