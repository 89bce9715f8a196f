"""Settles the keys that a config leaves to its pairs. The run stores the outcome, and resumes with it."""

import logging
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from s2sjax.data.pairs import Pairs
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.data.tokenizers.words import WordTokenizer
from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.loading import is_run
from s2sjax.models.config import PretrainedConfig
from s2sjax.pretrained.adaptation import can_grow, has_layout, missing_pieces
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.hub import find_folder
from s2sjax.runs.folder import DATA_HASHES, RunFolder
from s2sjax.training.run_config import RunConfig
from s2sjax.training.sizing import BYTES_PER_TOKEN, estimated_tokens, fine_tuning_rate, fine_tuning_steps
from s2sjax.training.task_kind import TaskKind, task_kind
from s2sjax.waiting import waiting

_MOST_NEW_WORDS = 8000  # that a smaller vocabulary of words takes unasked. A larger one may double.
_FEW = 0.02  # the share of the pairs that may be left out for their length
_DOCUMENT_LENGTH = 1024  # tokens
_MOST_EPOCHS = 10  # of a fine-tune that keeps the default schedule

Layers = Sequence[Mapping[str, Any]]  # of decoding options

_log = logging.getLogger(__name__)


def settled(config: RunConfig, pairs: Pairs) -> RunConfig:
    """Fills in what a new run's config leaves unset. `resumption.as_stored` must know each such key."""
    config, model = _with_max_length(config, pairs), config.model
    if isinstance(model, PretrainedConfig):
        if model.add_characters is None:
            with waiting("Comparing the corpus with the model's vocabulary"):
                config = config.changed("model", add_characters=_needs_characters(model.pretrained, pairs))
        config = _with_schedule(config, pairs)
    else:
        config = _with_normalize(config, pairs)
    inherited = inherited_decoding(config)
    return with_translation(with_strategy(config, inherited), pairs, inherited)


def inherited_decoding(config: RunConfig) -> Layers:
    """Returns the decoding options of the model that a run begins with, the oldest layer first."""
    if not isinstance(config.model, PretrainedConfig):
        return []
    if not is_run(name := config.model.pretrained):
        return [Description(find_folder(name, weights=False)).decode_options]
    run = RunFolder(name)
    described = [Description(run.pretrained).decode_options] if run.is_described() else []
    return [*described, {"translation": False}, *run.read_origin().decode, run.read_config()["decode"]]


def with_strategy(config: RunConfig, inherited: Layers) -> RunConfig:
    """Names the search that the config's options need, as `alpha` needs a beam, or refuses them."""
    try:
        return config.changed("decode", **DecodeConfig.in_effect(config.decode, inherited))
    except UserError as error:
        raise UserError(f"decode: {error}") from None


def with_translation(config: RunConfig, pairs: Pairs, inherited: Layers = ()) -> RunConfig:
    """Sets `decode.translation` by the kind of the pairs, and by whether the inherited model translates."""
    if "translation" in config.decode:
        return config
    if any(corpus.prefix for corpus in config.data.corpora("train")):  # a source must stay with its prefix
        return config.changed("decode", translation=False)
    kind = task_kind(pairs, config.decode.get("source_language"), config.decode.get("target_language"))
    translated = ChainMap(*map(dict, reversed(inherited))).get("translation")
    translates = kind is TaskKind.SENTENCES or (kind is TaskKind.PARAGRAPHS and bool(translated))
    if translates or translated:
        _log.info(
            f"The pairs are {kind.value}, so this run has decode.translation: {str(translates).lower()}"
        )
    return config.changed("decode", translation=translates) if translates or inherited else config


def _with_normalize(config: RunConfig, pairs: Pairs) -> RunConfig:
    if config.sets("tokenizer", "normalize") or config.tokenizer.file:
        return config
    if keeps := has_layout(pairs):
        _log.info(
            "The targets have tabs or line breaks, so white space is kept: tokenizer.normalize is false"
        )
    return config.changed("tokenizer", normalize=not keeps)


def _with_max_length(config: RunConfig, pairs: Pairs) -> RunConfig:
    """Raises the default `data.max_length` for documents, most of which it would leave out."""
    if config.sets("data", "max_length"):
        return config
    most = config.data.max_length * (1 if config.tokenizer.kind == "char" else BYTES_PER_TOKEN)
    if sum(max(len(text.encode()) for text in pair) > most for pair in pairs) <= _FEW * len(pairs):
        return config
    _log.info(f"Many pairs are long, so data.max_length is {_DOCUMENT_LENGTH}")
    return config.changed("data", max_length=_DOCUMENT_LENGTH)


def _with_schedule(config: RunConfig, pairs: Pairs) -> RunConfig:
    """Shortens a fine-tune on a small corpus, where the default schedule would ruin a trained model."""
    if config.sets("train", "steps") or config.data.texts("train"):
        return config
    train, tokens = config.train, estimated_tokens(pairs)
    if train.steps * train.batch_tokens <= _MOST_EPOCHS * tokens:
        return config
    steps, rate = fine_tuning_steps(tokens, train.batch_tokens), fine_tuning_rate(config.model.model_dump())
    usual = {"steps": steps, "warmup_steps": steps // 10, "learning_rate": rate}
    changes = {key: usual[key] for key in usual if not config.sets("train", key)}
    _log.info("For a fine-tune on these pairs: " + ", ".join(f"train.{k} is {v}" for k, v in changes.items()))
    return config.changed("train", **changes)


def _needs_characters(name: str, pairs: Pairs) -> bool:
    """Whether the named model's vocabulary should grow to spell the pairs."""
    tokenizer = _growing_tokenizer(name, pairs) if pairs else None
    if tokenizer is None or not can_grow(tokenizer):
        return False
    missing = len(missing_pieces(tokenizer, pairs))
    if isinstance(tokenizer, WordTokenizer) and missing > max(tokenizer.vocab_size, _MOST_NEW_WORDS):
        return False
    return missing > 0


def _growing_tokenizer(name: str, pairs: Pairs) -> Tokenizer | None:
    """Returns the model's tokenizer, unless it copies unknown words or its words were cut for these pairs."""
    if not is_run(name):
        return Description(find_folder(name, weights=False)).tokenizer
    if (run := RunFolder(name)).is_described():
        return Description(run.pretrained).tokenizer
    copies = (run.read_origin().model or run.read_config()["model"]).get("pointer")
    same_pairs = (run.read_json(DATA_HASHES) or {}).get("train") == pairs.digest
    tokenizer = run.read_tokenizer()
    return None if copies or (same_pairs and isinstance(tokenizer, WordTokenizer)) else tokenizer
