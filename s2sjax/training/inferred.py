"""Settles the keys that a config leaves to its pairs. The run stores the outcome, and resumes with it."""

import logging
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from s2sjax.data.pairs import Pairs
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.data.tokenizers.words import WordTokenizer
from s2sjax.inference.loading import is_run
from s2sjax.models.config import PretrainedConfig
from s2sjax.pretrained.adaptation import can_grow, has_layout, missing_pieces
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.hub import find_folder
from s2sjax.runs.folder import DATA_HASHES, RunFolder
from s2sjax.training.run_config import RunConfig
from s2sjax.training.task_kind import TaskKind, task_kind
from s2sjax.waiting import waiting

_MOST_NEW_WORDS = 8000  # that a smaller vocabulary of words takes unasked. A larger one may double.

_log = logging.getLogger(__name__)


class _Earlier(NamedTuple):
    """What is known of the model that a run begins with, without its weights."""

    tokenizer: Tokenizer | None
    decode: Sequence[Mapping[str, Any]]
    means_unknowns: bool = False  # it copies unknown words, or its vocabulary was cut for these very pairs


def settled(config: RunConfig, pairs: Pairs) -> RunConfig:
    """Fills in `tokenizer.normalize`, `model.add_characters` and `decode.translation` for a new run."""
    model = config.model
    if not isinstance(model, PretrainedConfig):
        return with_translation(with_normalize(config, pairs), pairs)
    earlier = _earlier(model.pretrained, pairs)
    if model.add_characters is None:
        with waiting("Comparing the corpus with the model's vocabulary"):
            model = model.model_copy(update={"add_characters": _needs_characters(earlier, pairs)})
    return with_translation(config.model_copy(update={"model": model}), pairs, earlier.decode)


def as_stored(config: RunConfig, stored: RunConfig) -> RunConfig:
    """Fills in the same keys for a run that has begun, from its own config. One that it lacks stays unset."""
    changes: dict[str, Any] = {}
    if not isinstance(config.model, PretrainedConfig):
        if config.tokenizer.normalize is None:
            changes["tokenizer"] = config.tokenizer.model_copy(
                update={"normalize": stored.tokenizer.normalize}
            )
    elif config.model.add_characters is None and isinstance(stored.model, PretrainedConfig):
        changes["model"] = config.model.model_copy(update={"add_characters": stored.model.add_characters})
    if "translation" in stored.decode and "translation" not in config.decode:
        changes["decode"] = config.decode | {"translation": stored.decode["translation"]}
    return config.model_copy(update=changes)


def with_normalize(config: RunConfig, pairs: Pairs) -> RunConfig:
    if config.tokenizer.normalize is not None:
        return config
    if keeps := has_layout(pairs):
        _log.info(
            "The targets have tabs or line breaks, so white space is kept: tokenizer.normalize is false"
        )
    return config.model_copy(
        update={"tokenizer": config.tokenizer.model_copy(update={"normalize": not keeps})}
    )


def with_translation(
    config: RunConfig, pairs: Pairs, inherited: Sequence[Mapping[str, Any]] = ()
) -> RunConfig:
    """`inherited` are the decoding options of the model that the run begins with."""
    if "translation" in config.decode:
        return config
    kind = task_kind(pairs, config.decode.get("source_language"), config.decode.get("target_language"))
    translated = ChainMap(*map(dict, reversed(inherited))).get("translation")
    translates = kind is TaskKind.SENTENCES or (kind is TaskKind.PARAGRAPHS and bool(translated))
    if translates or translated:
        _log.info(
            f"The pairs are {kind.value}, so this run has decode.translation: {str(translates).lower()}"
        )
    elif not inherited:
        return config
    return config.model_copy(update={"decode": config.decode | {"translation": translates}})


def _earlier(name: str, pairs: Pairs) -> _Earlier:
    if not is_run(name):
        description = Description(find_folder(name, weights=False))
        return _Earlier(description.tokenizer, [description.decode_options])
    run = RunFolder(name)
    stored, origin = run.read_config(), run.read_origin()
    decode = [*origin.decode, stored["decode"]]
    if run.is_described():
        return _Earlier(Description(run.pretrained).tokenizer, decode)
    copies = bool((origin.model or stored["model"]).get("pointer"))
    same_pairs = (run.read_json(DATA_HASHES) or {}).get("train") == pairs.digest
    tokenizer = run.read_tokenizer()
    return _Earlier(tokenizer, decode, copies or (same_pairs and isinstance(tokenizer, WordTokenizer)))


def _needs_characters(earlier: _Earlier, pairs: Pairs) -> bool:
    tokenizer = earlier.tokenizer
    if tokenizer is None or earlier.means_unknowns or not can_grow(tokenizer):
        return False
    missing = len(missing_pieces(tokenizer, pairs))
    if isinstance(tokenizer, WordTokenizer) and missing > max(tokenizer.vocab_size, _MOST_NEW_WORDS):
        return False
    return missing > 0
