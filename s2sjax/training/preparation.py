"""From a config and its corpora to batches. Nothing here writes to the run folder."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from functools import partial

import jax
import numpy as np
from jaxtyping import Float, Int

from s2sjax import machine, platforms
from s2sjax.data.batches import Batches, BatchSource, Mixture
from s2sjax.data.corpus import Pair
from s2sjax.data.denoising import Denoising
from s2sjax.data.layouts import by_length, packed
from s2sjax.data.pairs import Pairs, Part
from s2sjax.data.subword_dropout import SubwordDropout
from s2sjax.data.text_batches import MixedBatches, TextBatches, encode_documents
from s2sjax.data.text_config import TextConfig
from s2sjax.data.text_corpus import TextCorpus
from s2sjax.data.tokenized import tokenized
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.models.config import PretrainedConfig
from s2sjax.training.run_config import RunConfig
from s2sjax.waiting import waiting

_log = logging.getLogger(__name__)

_FEWEST_PAIRS = 10_000  # to train from scratch without a warning
_CHECKED_CHARACTERS = 100_000  # of raw text, for what the vocabulary lacks
_FEW_UNKNOWN = 0.01  # of its tokens


def training_batches(
    config: RunConfig, pairs: Iterable[Pair], bundle: Bundle, shards: int, texts: Sequence[TextCorpus] = ()
) -> BatchSource:
    """Makes the batches of a run's pairs and raw text, for `shards` devices."""
    pairs = Pairs.of(pairs)
    if not texts:
        return pair_batches(config, pairs, bundle, shards)
    shares = _step_shares(config, pairs, texts)
    streams: list[Batches | TextBatches] = [
        _text_batches(config, corpus, bundle, shards, number, share)
        for number, (corpus, share) in enumerate(zip(texts, shares, strict=False))
    ]
    if pairs:
        streams.append(pair_batches(config, pairs, bundle, shards, shares[-1]))
    return MixedBatches(streams, shares)


def _step_shares(config: RunConfig, pairs: Pairs, texts: Sequence[TextCorpus]) -> list[float]:
    """Shares the steps among the text corpora and, last, all the pairs: by weight, or by bytes of text."""
    if any(corpus.weight for corpus in config.data.listed("train")):
        odds = [corpus.config.weight or 1.0 for corpus in texts]
        odds += [sum(part.weight or 1.0 for part in pairs.parts)] if pairs else []
    else:
        sizes = [corpus.text_bytes for corpus in texts]
        sizes += [sum(len((source + target).encode()) for source, target in pairs)] if pairs else []
        odds = [(size / max(sizes)) ** (1 / config.data.temperature) for size in sizes]
    odds = [max(each, max(odds) * 1e-9) for each in odds]  # Grain takes no share of 0
    return [each / sum(odds) for each in odds]


def denoising_for(text: TextConfig, bundle: Bundle) -> Denoising:
    """Puts a corpus's objective in the model's ids, and refuses rows that the model has no positions for."""
    denoising = Denoising(text, bundle.tokenizer, bundle.decoding.prefix)
    if denoising.source_length > bundle.source_limit or denoising.target_length > bundle.target_limit:
        raise UserError(
            f"{text.name}: its rows have {denoising.source_length:,} source and {denoising.target_length:,} "
            f"target tokens, and the model takes {bundle.source_limit:,} and {bundle.target_limit:,}; "
            "lower its length"
        )
    return denoising


def _text_batches(
    config: RunConfig, corpus: TextCorpus, bundle: Bundle, shards: int, number: int, share: float
) -> TextBatches:
    train, text, tokenizer = config.train, corpus.config, bundle.tokenizer
    denoising, rows = denoising_for(text, bundle), max(1, train.batch_tokens // text.length)
    _log.info(
        f"{text.name}: about {corpus.text_bytes / 1e6:,.1f} MB of text, {share:.1%} of the steps, "
        f"{round(share * train.steps) * rows * denoising.text_length:,} tokens for {text.objective}"
    )
    ids = encode_documents(tokenizer, list(itertools.chain(*corpus.sample(_CHECKED_CHARACTERS))))
    if (unknown := (ids == tokenizer.specials.unknown).sum()) > _FEW_UNKNOWN * len(ids):
        _log.warning(f"{text.name}: the vocabulary lacks {unknown / len(ids):.0%} of the tokens in a sample")
    return TextBatches(
        corpus,
        tokenizer,
        denoising,
        rows=rows,
        lengths=row_lengths(bundle, jax.default_backend(), denoising.source_length, denoising.target_length),
        seed=train.seed,
        number=number,
        multiple=shards * train.accumulate,
    )


def pair_batches(
    config: RunConfig, pairs: Iterable[Pair], bundle: Bundle, shards: int, share: float = 1.0
) -> Batches:
    """Tokenises the pairs, leaves out the long ones, and makes batches for this `share` of the steps."""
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
    if len(sizes) > 1 or share < 1:
        epochs = repeats * share * train.steps / batches.per_epoch
        for (direction, *_), size, own, times in zip(pairs.parts, sizes, shares, epochs, strict=True):
            name = direction.tagged(direction.name, "").source
            _log.info(f"{name}: {size:,} pairs, {own * share:.1%} of those drawn, {times:.1f} epochs")
    if len(pairs) < _FEWEST_PAIRS and share == 1 and not isinstance(config.model, PretrainedConfig):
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
