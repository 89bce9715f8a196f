"""From a config and its pairs to a tokenizer and batches. Nothing here writes to the run folder."""

import itertools
import logging
from collections.abc import Iterable
from functools import partial

import jax
import numpy as np

from s2sjax import machine
from s2sjax.data import prepared
from s2sjax.data.batches import Batches
from s2sjax.data.corpus import Pair
from s2sjax.data.files import read_bytes
from s2sjax.data.layouts import by_length, packed
from s2sjax.data.pairs import Pairs
from s2sjax.data.tokenized import tokenized
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.data.tokenizers.subwords import SubwordTokenizer
from s2sjax.data.tokenizers.words import WordTokenizer
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import DecodeConfig
from s2sjax.models.config import PretrainedConfig
from s2sjax.training.run_config import RunConfig
from s2sjax.waiting import waiting

_log = logging.getLogger(__name__)

# What a tokenizer trains on, at most. A unigram one needs about 25 bytes of memory for each.
_SAMPLE_CHARACTERS = 40_000_000
_FEWEST_PAIRS = 10_000  # to train from scratch without a warning
_MOST_EPOCHS = 10  # of a fine-tune of the default length, without a warning


def new_tokenizer(config: RunConfig, pairs: Pairs) -> Tokenizer:
    def train() -> Tokenizer:
        sample = pairs.sample(_SAMPLE_CHARACTERS)
        with waiting("Training the tokenizer"):
            tokenizer = config.tokenizer.train(text for pair in sample for text in pair)
        machine.release_freed_memory()
        return tokenizer

    if not (folder := prepared.in_use()):
        return train()
    kind = WordTokenizer if config.tokenizer.kind == "word" else SubwordTokenizer
    key = prepared.key_of([config.tokenizer.model_dump(mode="json"), pairs.digest])
    name, what = f"tokenizers/{key}-{kind.file_name}", "the tokenizer of this corpus"
    return kind(read_bytes(folder.file(name, what, lambda file: file.write(train().files[kind.file_name]))))


def training_batches(config: RunConfig, pairs: Iterable[Pair], bundle: Bundle, shards: int) -> Batches:
    train, tokenizer = config.train, bundle.tokenizer
    pairs, prefix = Pairs.of(pairs), DecodeConfig.layered(*bundle.defaults).prefix
    corpus = tokenized(pairs, tokenizer, copying=bundle.copies, prefix=prefix)
    lengths = np.stack([corpus.sources.lengths, corpus.targets.lengths], axis=1, dtype=np.int32)
    limits = np.minimum(config.data.max_length, [bundle.source_limit, bundle.target_limit])
    kept = np.flatnonzero((lengths <= limits).all(1)).astype(np.int32)
    too_long = f"over {limits[0]} source or {limits[1]} target tokens (see data.max_length)"
    if len(kept) == 0:
        raise UserError(f"every training pair is {too_long}")
    if len(kept) < len(lengths):
        source, _ = next(itertools.islice(pairs, int((lengths > limits).any(1).argmax()), None))
        _log.warning(
            f"Training pairs left out, being {too_long}: {len(lengths) - len(kept):,}, "
            f"such as the one that begins {source[:40]!r}"
        )
    pack = config.may_pack if train.pack is None else train.pack
    with waiting("Fitting the pairs into batches"):
        buckets = [packed(lengths, kept)] if pack else by_length(lengths, kept, train.buckets)
    del lengths, kept
    machine.release_freed_memory()
    batches = Batches(
        corpus,
        buckets,
        batch_tokens=train.batch_tokens,
        pad=tokenizer.specials.pad,
        seed=train.seed,
        multiple=shards * train.accumulate,
        lengths=partial(row_lengths, bundle, jax.default_backend()),
    )
    _advise(config, len(pairs), batches.per_epoch)
    return batches


def _advise(config: RunConfig, pairs: int, steps_per_epoch: int) -> None:
    steps = config.train.steps
    if not isinstance(config.model, PretrainedConfig):
        if pairs < _FEWEST_PAIRS:
            _log.warning(
                f"{pairs:,} pairs are too few to learn a language from scratch, which takes tens of "
                "thousands; fine-tuning needs far fewer (--set model.pretrained=MODEL)"
            )
    elif "steps" not in config.train.model_fields_set and steps > _MOST_EPOCHS * steps_per_epoch:
        _log.warning(
            f"The default of {steps:,} steps is long for fine-tuning on these pairs; three epochs are "
            f"train.steps: {3 * steps_per_epoch}, and a usual train.learning_rate is 0.0003"
        )


def row_lengths(bundle: Bundle, platform: str, source: int, target: int) -> tuple[int, int]:
    """With their padding: cuDNN refuses odd lengths, and tensor cores and a TPU's tiles work by eights."""

    def aligned(length: int, limit: int) -> int:
        padded = length if platform == "cpu" else length + -length % 8
        return padded if length > limit else min(padded, limit)

    return aligned(source, bundle.source_limit), aligned(target, bundle.target_limit)
