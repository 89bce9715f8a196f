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
from s2sjax.training.config import TrainConfig
from s2sjax.training.run_config import RunConfig
from s2sjax.training.sizing import BYTES_PER_TOKEN, estimated_tokens, fine_tuning_rate, fine_tuning_steps
from s2sjax.training.task_kind import TaskKind, task_kind
from s2sjax.waiting import waiting

_MOST_NEW_WORDS = 8000  # that a smaller vocabulary of words takes unasked. A larger one may double.
_FEW = 0.02  # the share of the pairs that may be left out for their length
_DOCUMENT_LENGTH = 1024  # tokens
_MOST_EPOCHS = 10  # of a fine-tune that keeps the default schedule
_SCHEDULE = {"steps", "warmup_steps", "learning_rate"}

_log = logging.getLogger(__name__)


class _Earlier(NamedTuple):
    """What is known of the model that a run begins with, without its weights."""

    tokenizer: Tokenizer | None
    decode: Sequence[Mapping[str, Any]]
    means_unknowns: bool = False  # it copies unknown words, or its vocabulary was cut for these very pairs


def settled(config: RunConfig, pairs: Pairs) -> RunConfig:
    """Fills in what a new run's config leaves unset: its text's treatment, its task and its lengths."""
    config, model = _with_room(config, pairs), config.model
    if not isinstance(model, PretrainedConfig):
        return with_translation(with_normalize(config, pairs), pairs)
    earlier = _earlier(model.pretrained, pairs)
    if model.add_characters is None:
        with waiting("Comparing the corpus with the model's vocabulary"):
            model = model.model_copy(update={"add_characters": _needs_characters(earlier, pairs)})
    config = config.model_copy(update={"model": model, "train": _schedule(config.train, model, pairs)})
    return with_translation(config, pairs, earlier.decode)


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
    if isinstance(config.model, PretrainedConfig) and "steps" not in config.train.model_fields_set:
        unset = _SCHEDULE - config.train.model_fields_set
        changes["train"] = config.train.model_copy(update=stored.train.model_dump(include=unset))
    if "max_length" not in config.data.model_fields_set:
        changes["data"] = config.data.model_copy(update={"max_length": stored.data.max_length})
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


def _with_room(config: RunConfig, pairs: Pairs) -> RunConfig:
    """The default `data.max_length` is for sentences, and would leave most documents out."""
    if "max_length" in config.data.model_fields_set:
        return config
    most = config.data.max_length * (1 if config.tokenizer.kind == "char" else BYTES_PER_TOKEN)
    if sum(max(len(text.encode()) for text in pair) > most for pair in pairs) <= _FEW * len(pairs):
        return config
    _log.info(f"Many pairs are long, so data.max_length is {_DOCUMENT_LENGTH}")
    return config.model_copy(update={"data": config.data.model_copy(update={"max_length": _DOCUMENT_LENGTH})})


def _schedule(train: TrainConfig, model: PretrainedConfig, pairs: Pairs) -> TrainConfig:
    """The default schedule is for training from scratch, and on a small corpus ruins a trained model."""
    if "steps" in train.model_fields_set:
        return train
    tokens = estimated_tokens(pairs)
    if train.steps * train.batch_tokens <= _MOST_EPOCHS * tokens:
        return train
    steps = fine_tuning_steps(tokens, train.batch_tokens)
    usual = {
        "steps": steps,
        "warmup_steps": steps // 10,
        "learning_rate": fine_tuning_rate(model.model_dump()),
    }
    changes = {key: usual[key] for key in usual if key not in train.model_fields_set}
    _log.info("For a fine-tune on these pairs: " + ", ".join(f"train.{k} is {v}" for k, v in changes.items()))
    return train.model_copy(update=changes)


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
