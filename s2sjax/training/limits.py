"""Fits the decoding limits that a run inherits to its pairs, so that it can write what it is trained on."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import regex

from s2sjax.data.corpus import Pair
from s2sjax.data.pairs import Pairs
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import DecodeConfig
from s2sjax.pretrained.languages import Coded

_SAMPLE_CHARACTERS = 2_000_000
_TOLERATED = 0.02  # the share of the targets that a setting may rule out and still stay
_MOST_SHOWN = 5
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|[\w--\p{Han}]+|\S", regex.V1)

Ids = list[int]

_log = logging.getLogger(__name__)


def fitted_limits(bundle: Bundle, chosen: Mapping[str, Any], pairs: Pairs, longest: int) -> dict[str, Any]:
    """Returns a layer of `decode` options that lifts whatever rules out the training targets.

    Args:
        bundle: The run's first model, with the options that it inherits.
        chosen: The options that the run's own config sets, which stay as they are.
        pairs: The training pairs.
        longest: The most tokens that a target may have and still be trained on.
    """
    # The minimum is put in unchecked, since it may be above the maximum until both are fitted.
    layers = [*bundle.defaults, chosen]
    least = [layer["min_length"] for layer in layers if "min_length" in layer] or [0]
    options = DecodeConfig.layered(*layers, {"min_length": 0}).model_copy(update={"min_length": least[-1]})
    sample = list(pairs.sample(_SAMPLE_CHARACTERS))
    encoded = bundle.tokenizer.encode_targets([target for _, target in sample])
    kept = [place for place, ids in enumerate(encoded) if len(ids) <= min(longest, bundle.target_limit)]
    sample, targets = [sample[place] for place in kept], [encoded[place] for place in kept]
    changes: dict[str, Any] = {}
    for key, count, relaxed in _conflicts(bundle, options, sample, targets):
        # A minimum or a ban helps where targets seldom break it. A maximum only cuts them off.
        always = key == "glossary" or (key == "max_length" and options.max_length)
        if key not in chosen and count > (0 if always else _TOLERATED * len(targets)):
            changes[key] = relaxed
            _log.warning(
                f"The model's own {key} rules out {count:,} of {len(targets):,} training targets, so "
                f"{_described(getattr(options, key), relaxed)} (decode.{key} sets one)"
            )
    if options.translation is False and options.split_sentences and "split_sentences" not in chosen:
        changes["split_sentences"] = None
        _log.warning("The model's own split_sentences is dropped, since these pairs are no translations")
    return changes


def _conflicts(
    bundle: Bundle, options: DecodeConfig, sample: Sequence[Pair], targets: Sequence[Ids]
) -> Iterator[tuple[str, int, Any]]:
    """Yields for each limit its key, how many targets it rules out, and a value that rules out none."""

    def count(rules_out: Callable[[Ids], bool]) -> int:
        return sum(map(rules_out, targets))

    room = min(int(1.25 * max(map(len, targets), default=0)), bundle.target_limit)
    if most := options.max_length:
        yield "max_length", count(lambda ids: len(ids) > most), room
    else:  # the default is twice the source's length and 32 more
        long = [(pair.source, len(ids)) for pair, ids in zip(sample, targets, strict=True) if len(ids) > 32]
        sources = bundle.tokenizer.encode_sources([options.prefix + source for source, _ in long])
        cut = (size > 2 * len(source.ids) + 32 for source, (_, size) in zip(sources, long, strict=True))
        yield "max_length", sum(cut), room
    if least := options.min_length:
        yield "min_length", count(lambda ids: len(ids) <= least), 0
    if size := options.no_repeat_ngram:
        yield "no_repeat_ngram", count(lambda ids: _repeats(size, ids)), 0

    first = options.forced_first_token
    if first is not None and not isinstance(bundle.tokenizer, Coded):  # whose first token is its language
        yield "forced_first_token", count(lambda ids: ids[0] != first), None
    if prefix := list(options.forced_prefix):
        yield "forced_prefix", count(lambda ids: ids[first is not None :][: len(prefix)] != prefix), []
    if opening := options.target_prefix.strip():
        yield "target_prefix", sum(not target.startswith(opening) for _, target in sample), ""

    yield "banned_tokens", *_without_used({token: (token,) for token in options.banned_tokens}, targets)
    yield "banned_phrases", *_without_used({ids: ids for ids in options.banned_phrases}, targets)
    words = {word: _words(word) for word in options.banned_words}
    yield "banned_words", *_without_used(words, (_words(target) for _, target in sample))
    if isinstance(options.glossary, dict):
        yield "glossary", *_without_contradicted(options.glossary, sample)


def _repeats(size: int, ids: Ids) -> bool:
    ngrams = [tuple(ids[start : start + size]) for start in range(len(ids) - size + 1)]
    return len(set(ngrams)) < len(ngrams)


def _without_used(
    bans: dict[Any, tuple[Any, ...]], targets: Iterable[Sequence[Any]]
) -> tuple[int, list[Any]]:
    """Counts the targets that break a ban, and lists the bans that none breaks."""
    broken = list(_found(bans, targets)) if bans else []
    used = set().union(*broken)
    return sum(map(bool, broken)), [ban for ban in bans if ban not in used]


def _without_contradicted(
    glossary: dict[str, str], sample: Sequence[Pair]
) -> tuple[int, dict[str, str] | None]:
    """Leaves out each term that the pairs translate in another way more often than not."""
    phrases = {term: _words(term.casefold()) for term in glossary}
    found = _found(phrases, (_words(source.casefold()) for source, _ in sample))
    votes: Counter[str] = Counter()
    lacking = []
    for terms, (_, target) in zip(found, sample, strict=True):
        lacking.append({term for term in terms if glossary[term].casefold() not in target.casefold()})
        votes.update({term: -1 if term in lacking[-1] else 1 for term in terms})
    kept = {term: wanted for term, wanted in glossary.items() if votes[term] >= 0}
    return sum(any(term not in kept for term in terms) for terms in lacking), kept or None


def _found(phrases: dict[Any, tuple[Any, ...]], texts: Iterable[Sequence[Any]]) -> Iterator[set[Any]]:
    """Yields for each text the keys of the phrases that it holds."""
    by_first = defaultdict(list)
    for key, phrase in phrases.items():
        by_first[phrase[:1]].append((key, phrase))
    for text in map(tuple, texts):
        yield {
            key
            for start in range(len(text))
            for key, phrase in by_first.get(text[start : start + 1], ())
            if text[start : start + len(phrase)] == phrase
        }


def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text))


def _described(old: Any, new: Any) -> str:
    if not new:
        return "it is dropped"
    if isinstance(new, int):
        return f"it is raised to {new}"
    gone = [repr(item) for item in old if item not in new]
    return f"it loses {', '.join(gone[:_MOST_SHOWN])}" + ", ..." * (len(gone) > _MOST_SHOWN)
