"""Fits a checkpoint's tokenizer and generation settings to the pairs that it is to be fine-tuned on.

The changes are made to its files, so the run and its export carry them, and transformers sees them too.
"""

import json
import logging
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from s2sjax.data.pairs import Pairs
from s2sjax.data.splits import untagged
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.data.tokenizers.trained import TrainedTokenizer
from s2sjax.data.tokenizers.words import WordTokenizer, glued_forms
from s2sjax.models.weights import VOCABULARY_WEIGHTS, Weights
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.generation import OWN_KEY
from s2sjax.pretrained.languages import TAG
from s2sjax.pretrained.tokenizers import CLOSED_UP, with_pieces, with_tokens

_log = logging.getLogger(__name__)

_SAMPLE_CHARACTERS = 4_000_000
_TOLERATED = 0.02  # the share of the targets that a setting may rule out and still stay
_MOST_SHOWN = 10

Files = dict[str, bytes]


def adapted(
    description: Description,
    weights: Weights,
    pairs: Pairs,
    *,
    chosen: Collection[str],
    tokens: Sequence[str],
    tags: Sequence[str] = (),
    add_characters: bool,
) -> tuple[Description, Files, Weights]:
    """`chosen` holds the keys of the `decode` section that the user has set, which need no second thought."""
    files, tokenizer = description.files(), description.tokenizer
    characters, added = _lacking(tokenizer, pairs) if add_characters else [], 0
    for add, new in ((with_pieces, characters), (with_tokens, [*tokens, *tags])):
        if new:
            files, count = add(files, new)
            added += count
    if added:
        rows = max(description.vocab_size, tokenizer.vocab_size + added)
        _edit(files, "config.json", lambda config: _resized(config, rows))
        weights = _with_new_rows(weights, tokenizer.vocab_size, added, rows)
        _announce(added, [*tokens, *tags, *characters])
    if unmarked := [tag for tag in tags if not TAG.fullmatch(tag)]:  # a language's is known by its form
        _note(files, "tags", unmarked)
    _keep_special_tokens(files, description, pairs)
    texts = [pair.target for pair in pairs.sample(_SAMPLE_CHARACTERS)]
    _keep_spaces(files, description, texts)
    _relax_limits(files, description, tokenizer.encode_targets(texts), chosen)
    if files == description.files():
        return description, files, weights
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            (Path(folder) / name).write_bytes(content)
        return Description(Path(folder)), files, weights


def extended(
    tokenizer: Tokenizer,
    weights: Weights,
    pairs: Pairs,
    *,
    tokens: Sequence[str],
    tags: Sequence[str],
    add_characters: bool,
) -> tuple[Tokenizer, Weights]:
    """The same for the vocabulary of a model that was trained here."""
    assert isinstance(tokenizer, TrainedTokenizer)
    new = [*tokens, *(_lacking(tokenizer, pairs) if add_characters else ())]
    glued = glued_forms(new) if isinstance(tokenizer, WordTokenizer) else ()
    grown = tokenizer.with_tokens([*new, *glued], tags)
    if added := grown.vocab_size - tokenizer.vocab_size:
        weights = _with_new_rows(weights, tokenizer.vocab_size, added, grown.vocab_size)
        _announce(added, [*tags, *new])
    return grown, weights


def _announce(added: int, wanted: Sequence[str]) -> None:
    _log.info(f"Tokens added to the vocabulary: {added:,}, for {_listed(wanted)}")


def _lacking(tokenizer: Tokenizer, pairs: Pairs) -> list[str]:
    counts: Counter[str] = Counter()
    for source, target in untagged(pairs, pairs.parts):
        counts.update([*tokenizer.lacking(source, target=False), *tokenizer.lacking(target, target=True)])
    return [piece for piece, _ in counts.most_common()]


def _resized(config: dict[str, Any], rows: int) -> dict[str, Any]:
    return config | {key: rows for key in ("vocab_size", "decoder_vocab_size") if key in config}


def _with_new_rows(weights: Weights, first: int, count: int, rows: int) -> Weights:
    """Drawn as the known rows are spread. Rows near their mean would be too alike to tell apart."""
    grown, random = dict(weights), np.random.default_rng(0)
    for name in sorted(weights.keys() & VOCABULARY_WEIGHTS):
        old = np.asarray(weights[name])
        table = np.concatenate([old, np.zeros((rows - len(old), *old.shape[1:]), old.dtype)])
        known = old[:first]
        table[first : first + count] = random.normal(known.mean(0), known.std(0), (count, *old.shape[1:]))
        grown[name] = jax.device_put(table)
    return grown


def _keep_special_tokens(files: Files, description: Description, pairs: Pairs) -> None:
    used: set[str] = set()
    for chunk in pairs.spool.chunks():
        targets = "\n".join(target for _, target in chunk)
        used.update(token for token in description.tokenizer.hidden_tokens if token in targets)
    if used:
        _note(files, "written_tokens", used)
        _log.info(f"Special tokens that outputs will keep, as the targets use them: {_listed(sorted(used))}")


def _keep_spaces(files: Files, description: Description, targets: Sequence[str]) -> None:
    count = sum(any(spaced in target for spaced in CLOSED_UP) for target in targets)
    if description.tokenizer.closes_up and count > _TOLERATED * len(targets):
        _edit(files, "tokenizer_config.json", lambda config: config | {"clean_up_tokenization_spaces": False})
        _log.info(
            f"Outputs will keep spaces before punctuation, as {count / len(targets):.0%} of the targets do"
        )


def _relax_limits(
    files: Files, description: Description, targets: Sequence[list[int]], chosen: Collection[str]
) -> None:
    options = description.decode_options
    positions = description.model_config(own_output=False).target_limit or np.inf
    longest = 1 + int(min(1.25 * max(map(len, targets), default=0), positions))  # with the start token
    # For each of our keys: whether its value rules a target out, and the checkpoint's keys that replace it.
    rules: dict[str, tuple[Callable[[Any, list[int]], bool], dict[str, Any]]] = {
        "min_length": (lambda least, ids: len(ids) <= least, {"min_length": None, "min_new_tokens": None}),
        "max_length": (lambda most, ids: len(ids) > most, {"max_length": longest, "max_new_tokens": None}),
        "no_repeat_ngram": (_repeats, {"no_repeat_ngram_size": None}),
        "banned_tokens": (
            lambda banned, ids: not set(banned).isdisjoint(ids),
            _without_bans(description, {i for ids in targets for i in ids}),
        ),
    }
    for key, (rules_out, changes) in rules.items():
        if key in chosen or not (value := options.get(key)):
            continue
        if not (count := sum(rules_out(value, ids) for ids in targets)):
            continue
        fact = f"The model's own {key} rules out {count:,} of {len(targets):,} training targets"
        if count <= _TOLERATED * len(targets):
            _log.warning(f"{fact}; decode.{key} overrides it")
            continue
        _log.warning(
            f"{fact}, so it is {'raised' if key == 'max_length' else 'dropped'} (decode.{key} sets one)"
        )
        _change_settings(files, changes)


def _repeats(size: int, ids: list[int]) -> bool:
    ngrams = [tuple(ids[start : start + size]) for start in range(len(ids) - size + 1)]
    return len(set(ngrams)) < len(ngrams)


def _without_bans(description: Description, used: set[int]) -> dict[str, Any]:
    suppressed, phrases = (
        description.generation.get(key) or () for key in ("suppress_tokens", "bad_words_ids")
    )
    return {
        "suppress_tokens": [i for i in suppressed if i not in used] or None,
        "bad_words_ids": [ids for ids in phrases if len(ids) > 1 or ids[0] not in used] or None,
    }


def _change_settings(files: Files, changes: dict[str, Any]) -> None:
    """None removes a key. Where there are two files, config.json may still have a copy, which goes."""

    def without(settings: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in settings.items() if key not in changes}

    new = {key: value for key, value in changes.items() if value is not None}
    _edit(files, "config.json", without)
    name = "generation_config.json" if "generation_config.json" in files else "config.json"
    _edit(files, name, lambda settings: without(settings) | new)


def _note(files: Files, key: str, tokens: Collection[str]) -> None:
    """Adds them to a list among our own settings."""
    own = json.loads(files["config.json"]).get(OWN_KEY, {})
    own[key] = sorted({*tokens, *own.get(key, ())})
    _edit(files, "config.json", lambda config: config | {OWN_KEY: own})


def _edit(files: Files, name: str, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    files[name] = json.dumps(change(json.loads(files[name])), indent=2).encode()


def _listed(pieces: Sequence[str]) -> str:
    return ", ".join(map(repr, pieces[:_MOST_SHOWN])) + ", ..." * (len(pieces) > _MOST_SHOWN)
