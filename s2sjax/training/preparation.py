"""From a config and its pairs to a tokenizer and batches. Nothing here writes to the run folder."""

import itertools
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Float, Int

from s2sjax import machine, platforms
from s2sjax.data.batches import Batches, Mixture
from s2sjax.data.corpus import Pair
from s2sjax.data.layouts import by_length, packed
from s2sjax.data.pairs import Pairs, Part
from s2sjax.data.prepared import key_of
from s2sjax.data.splits import untagged
from s2sjax.data.subword_dropout import SubwordDropout
from s2sjax.data.tokenized import tokenized
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.data.tokenizers.subwords import SubwordTokenizer
from s2sjax.data.tokenizers.trained import longest_first
from s2sjax.data.tokenizers.words import WordTokenizer
from s2sjax.errors import UserError
from s2sjax.files import read_bytes
from s2sjax.inference.bundle import Bundle
from s2sjax.models.config import PretrainedConfig
from s2sjax.training.run_config import RunConfig
from s2sjax.training.sizing import distinct_characters
from s2sjax.waiting import waiting

_log = logging.getLogger(__name__)

# What a tokenizer trains on, at most. A unigram one needs about 25 bytes of memory for each.
_SAMPLE_CHARACTERS = 40_000_000
_FEWEST_PAIRS = 10_000  # to train from scratch without a warning


def new_tokenizer(config: RunConfig, pairs: Pairs) -> Tokenizer:
    """Trains the config's tokenizer on a sample of the pairs, unless a prepared folder has it."""

    def train() -> Tokenizer:
        tags = config.data.tags
        texts: Iterable[str] = (text for pair in pairs.sample(_SAMPLE_CHARACTERS) for text in pair)
        if tags:
            texts = map(partial(re.compile(f"^(?:{longest_first(tags)}) ").sub, ""), texts)
        with waiting("Training the tokenizer"):
            tokenizer = config.tokenizer.train(texts, tags)
            if isinstance(tokenizer, SubwordTokenizer):  # a large corpus has characters that its sample lacks
                characters = distinct_characters(untagged(pairs, pairs.parts))
                tokenizer = tokenizer.with_tokens(_lacking(tokenizer, characters))
        machine.release_freed_memory()
        return tokenizer

    kind = WordTokenizer if config.tokenizer.kind == "word" else SubwordTokenizer
    settings = config.tokenizer.model_dump(mode="json") | {
        "normalize": config.tokenizer.normalize is not False
    }
    key = key_of([settings, pairs.digest])
    return pairs.prepared.get(
        f"tokenizers/{key}-{kind.file_name}",
        "the tokenizer of this corpus",
        make=train,
        write=lambda stream: stream.write(train().files[kind.file_name]),
        read=lambda path: kind(read_bytes(path)),
    )


def _lacking(tokenizer: SubwordTokenizer, characters: str) -> list[str]:
    """Lists the pieces that it lacks for these characters, but for accents that it would compose."""
    alone = (char for char in characters if not (tokenizer.normalizes and unicodedata.combining(char)))
    return [piece for char in alone for piece in tokenizer.lacking(char, target=True)]


def training_batches(config: RunConfig, pairs: Iterable[Pair], bundle: Bundle, shards: int) -> Batches:
    """Tokenises the pairs, leaves out the long ones, and makes batches for `shards` devices."""
    train, tokenizer = config.train, bundle.tokenizer
    pairs, prefix = Pairs.of(pairs), bundle.decoding.prefix
    positions, rate = (bundle.source_limit, bundle.target_limit), config.data.subword_dropout
    dropout = SubwordDropout(tokenizer, rate, positions, prefix) if rate else None
    corpus = tokenized(pairs, tokenizer, copying=bundle.copies, prefix=prefix)
    lengths = np.stack([corpus.sources.lengths, corpus.targets.lengths], axis=1, dtype=np.int32)
    limits = np.minimum(config.data.max_length, positions)
    kept = np.flatnonzero((lengths <= limits).all(1)).astype(np.int32)
    too_long = f"over {limits[0]} source or {limits[1]} target tokens (see data.max_length)"
    ends = np.cumsum([part.size for part in pairs.parts])
    sizes = np.diff(kept.searchsorted(ends), prepend=0)
    if not sizes.all():
        which = f" of {pairs.parts[int(sizes.argmin())].direction.name}" * (len(sizes) > 1)
        raise UserError(f"every training pair{which} is {too_long}")
    if len(kept) < len(lengths):
        source, _ = next(itertools.islice(pairs, int((lengths > limits).any(1).argmax()), None))
        _log.warning(
            f"Training pairs left out, being {too_long}: {len(lengths) - len(kept):,}, "
            f"such as the one that begins {source[:40]!r}"
        )
    may_pack = config.may_pack and all(getattr(member, "can_pack", True) for member in bundle.members)
    if train.pack and not may_pack:
        raise UserError(
            "train.pack needs a Transformer encoder and decoder with no coverage, which this is not"
        )
    pack = may_pack and train.pack is not False
    shares = _shares(pairs.parts, sizes, config.data.temperature)
    repeats = shares * sizes.sum() / sizes
    mixture = Mixture() if np.allclose(repeats, 1) else Mixture(ends[:-1].tolist(), repeats.tolist())
    with waiting("Fitting the pairs into batches"):
        groups = [packed(lengths, kept, mixture.cuts)] if pack else by_length(lengths, kept, train.buckets)
    del lengths, kept
    machine.release_freed_memory()
    batches = Batches(
        corpus,
        groups,
        batch_tokens=train.batch_tokens,
        pad=tokenizer.specials.pad,
        seed=train.seed,
        multiple=shards * train.accumulate,
        lengths=partial(row_lengths, bundle, jax.default_backend()),
        mixture=mixture,
        dropout=dropout,
    )
    if len(sizes) > 1:
        epochs = repeats * train.steps / batches.per_epoch
        for (direction, *_), size, share, times in zip(pairs.parts, sizes, shares, epochs, strict=True):
            name = direction.tagged(direction.name, "").source
            _log.info(f"{name}: {size:,} pairs, {share:.1%} of those drawn, {times:.1f} epochs")
    if len(pairs) < _FEWEST_PAIRS and not isinstance(config.model, PretrainedConfig):
        _log.warning(
            f"{len(pairs):,} pairs are too few to learn a language from scratch, which takes tens of "
            "thousands; fine-tuning needs far fewer (--set model.pretrained=MODEL)"
        )
    return batches


def _shares(
    parts: Sequence[Part], sizes: Int[np.ndarray, " parts"], temperature: float
) -> Float[np.ndarray, " parts"]:
    """Gives each corpus its share: by weight, or by size with a temperature (Arivazhagan et al. 2019)."""
    if any(part.weight for part in parts):
        odds = np.array([part.weight or 1.0 for part in parts])
    else:
        odds = (sizes / sizes.max()) ** (1 / temperature)
    return odds / odds.sum()


def row_lengths(bundle: Bundle, platform: str, source: int, target: int) -> tuple[int, int]:
    """Pads two row lengths as the platform wants, as far as the model has positions for it."""

    def aligned(length: int, limit: int) -> int:
        padded = platforms.aligned(length, platform)
        return padded if length > limit else min(padded, limit)

    return aligned(source, bundle.source_limit), aligned(target, bundle.target_limit)
