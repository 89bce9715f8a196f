"""Fits a checkpoint's tokenizer to the pairs that it is to be fine-tuned on.

The changes are made to its files, so the run and its export carry them, and transformers sees them too.
"""

import json
import logging
import re
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers.decoders import Metaspace

from s2sjax.data.pairs import Pairs
from s2sjax.data.splits import untagged
from s2sjax.data.tokenizers.base import Tokenizer, tidy
from s2sjax.data.tokenizers.trained import TrainedTokenizer
from s2sjax.data.tokenizers.words import WordTokenizer, glued_forms
from s2sjax.models.weights import VOCABULARY_WEIGHTS, Weights
from s2sjax.parallel.shards import on_host
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.generation import OWN_KEY
from s2sjax.pretrained.languages import TAG, Coded
from s2sjax.pretrained.pieces import CLOSED_UP, M2M100Tokenizer, stated_in
from s2sjax.pretrained.tokenizers import JsonTokenizer, as_json, with_pieces, with_tokens

_log = logging.getLogger(__name__)

_SAMPLE_CHARACTERS = 4_000_000
_TOLERATED = 0.02  # the share of the targets that a setting may rule out and still stay
_STRAY = 0.001  # the share of the targets whose tabs and line breaks may be accidents
_LAYOUT = re.compile("[\t\n\r]")
_NUDGE = 0.1  # of a random row, which sets a new token apart from those that it is like
_MOST_SHOWN = 10
_FIRST_DISGUISE = 0x100000  # a plane for private use

Files = dict[str, bytes]


def adapted(
    description: Description,
    weights: Weights,
    pairs: Pairs,
    *,
    tokens: Sequence[str],
    tags: Sequence[str] = (),
    add_characters: bool,
) -> tuple[Description, Files, Weights]:
    """Grows a checkpoint's vocabulary and weights, and makes its outputs keep what the targets have."""
    files, tokenizer = description.files(), description.tokenizer
    characters = missing_pieces(tokenizer, pairs) if add_characters else []
    fresh, alike = characters, {}
    if characters and _is_json(tokenizer) and (kept := _rewritten(files, characters)):
        known = as_json(files).get_vocab()
        files, fresh = _keeping(files, kept), [char for char in characters if char not in known]
        alike = {row: _spelling(tokenizer, char) for row, char in enumerate(fresh) if char in kept}
    added = 0
    for add, new in ((with_pieces, fresh), (with_tokens, [*tokens, *tags])):
        if new:
            files, count = add(files, new)
            added += count
    if added:
        rows = max(description.vocab_size, tokenizer.vocab_size + added)
        config = stated_in(files, "config.json")
        halves = {
            half: config[half] | {"vocab_size": rows} for half in config.keys() & {"encoder", "decoder"}
        }
        sizes = dict.fromkeys(config.keys() & {"vocab_size", "decoder_vocab_size"}, rows)
        _update(files, "config.json", sizes | halves)
        weights = _with_new_rows(weights, tokenizer.vocab_size, added, rows, alike)
        _announce(added, [*tokens, *tags, *characters])
    if unmarked := [tag for tag in tags if not TAG.fullmatch(tag)]:  # a language's is known by its form
        _note(files, "tags", unmarked)
    _keep_special_tokens(files, description, pairs)
    texts = [pair.target for pair in pairs.sample(_SAMPLE_CHARACTERS)]
    _keep_spaces(files, description, texts)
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
    """Grows the vocabulary and weights of a model that was trained here."""
    assert isinstance(tokenizer, TrainedTokenizer)
    characters = missing_pieces(tokenizer, pairs) if add_characters else []
    grown = tokenizer.keeping_white_space() if "\n" in characters else tokenizer
    new = [*tokens, *(characters if grown is tokenizer else missing_pieces(grown, pairs))]
    glued = glued_forms(new) if isinstance(tokenizer, WordTokenizer) else ()
    grown = grown.with_tokens([*new, *glued], tags)
    if added := grown.vocab_size - tokenizer.vocab_size:
        weights = _with_new_rows(weights, tokenizer.vocab_size, added, grown.vocab_size, {})
        _announce(added, [*tags, *tokens, *characters])
    return grown, weights


def _announce(added: int, wanted: Sequence[str]) -> None:
    _log.info(f"Tokens added to the vocabulary: {added:,}, for {_listed(wanted)}")


def can_grow(tokenizer: Tokenizer) -> bool:
    """Whether a vocabulary can take new pieces. M2M100's cannot, as its language codes follow them."""
    return not isinstance(_plain(tokenizer), M2M100Tokenizer)


def has_layout(pairs: Pairs) -> bool:
    """Whether the targets have more tabs and line breaks than a corpus picks up by accident."""
    count = sum(bool(_LAYOUT.search(target)) for chunk in pairs.spool.chunks() for _, target in chunk)
    return count > _STRAY * len(pairs)


def missing_pieces(tokenizer: Tokenizer, pairs: Pairs) -> list[str]:
    """What the vocabulary needs to spell the pairs, the commonest first."""
    sides: tuple[Counter[str], Counter[str]] = Counter(), Counter()
    for pair in untagged(pairs, pairs.parts):
        for words, text in zip(sides, pair, strict=True):
            words.update(text.split(" "))  # a corpus has far fewer distinct words than texts to tokenise
    counts: Counter[str] = Counter()
    for side, words in enumerate(sides):
        for word, count in words.items():
            for piece in tokenizer.lacking(word, target=bool(side)):
                counts[piece] += count
    missing = [piece for piece, _ in counts.most_common()]
    layout = list("\n\t\r") if has_layout(pairs) else []
    if isinstance(tokenizer, TrainedTokenizer) and tokenizer.normalizes:
        missing += layout
    elif _is_json(tokenizer):
        written = {char for word in sides[True] for char in tidy(word)} - {" "}
        missing += _rewritten(tokenizer.files, [*layout, *sorted(written)])
    return list(dict.fromkeys(missing))


def _plain(tokenizer: Tokenizer) -> Tokenizer:
    return tokenizer.plain if isinstance(tokenizer, Coded) else tokenizer


def _is_json(tokenizer: Tokenizer) -> bool:
    return isinstance(_plain(tokenizer), JsonTokenizer)


def _spelling(tokenizer: Tokenizer, char: str) -> list[int]:
    """The known tokens that the character used to become."""
    ids = tokenizer.encode_phrase(char)
    return [i for i in ids if i != tokenizer.specials.unknown and tokenizer.pieces([i]) != ["▁"]]


def _rewritten(files: Mapping[str, bytes], characters: Iterable[str]) -> list[str]:
    """Lists those that a tokenizer.json changes, such as `½`, if it can be made to keep them."""
    inner = as_json(files)
    if not inner.normalizer or not isinstance(inner.decoder, Metaspace):
        return []
    splits_at_any_space = len(inner.pre_tokenizer.pre_tokenize_str("a\nb")) > 1
    return [
        char
        for char in characters
        if f"x{char}x" not in inner.normalizer.normalize_str(f"x{char}x")
        or (char.isspace() and splits_at_any_space)
    ]


def _keeping(files: Files, characters: Sequence[str]) -> Files:
    """Returns the files of a tokenizer that keeps these. With a line break, it keeps indentation too.

    The normaliser is a compiled table that cannot be edited, so each character goes through it in disguise.
    """
    described = json.loads(as_json(files).to_str())
    old = described["normalizer"]
    patterns: list[tuple[dict[str, str], str]] = [({"String": char}, char) for char in characters]
    after = []
    if "\n" in characters:
        patterns.insert(0, ({"Regex": r"(?<=\s) "}, " "))
        steps = described["pre_tokenizer"].get("pretokenizers", [described["pre_tokenizer"]])
        steps = [step for step in steps if step["type"] != "WhitespaceSplit"]
        described["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
        # That split also dropped a space before a special token.
        after = [_replace({"Regex": r" +\z"}, "")]
    first = _FIRST_DISGUISE + json.dumps(old).count('"Replace"')  # past those of an earlier fine-tune
    before = [_replace(pattern, chr(code)) for code, (pattern, _) in enumerate(patterns, first)]
    back = [_replace({"String": chr(code)}, char) for code, (_, char) in enumerate(patterns, first)]
    described["normalizer"] = {"type": "Sequence", "normalizers": [*before, old, *back, *after]}
    return {**files, "tokenizer.json": json.dumps(described).encode()}


def _replace(pattern: dict[str, str], content: str) -> dict[str, Any]:
    return {"type": "Replace", "pattern": pattern, "content": content}


def _with_new_rows(
    weights: Weights, first: int, count: int, rows: int, alike: Mapping[int, list[int]]
) -> Weights:
    """Adds rows, spread as the known ones are. Rows near their mean would be too alike to tell apart."""
    grown, random = dict[str, Any](weights), np.random.default_rng(0)
    for name in sorted(weights.keys() & VOCABULARY_WEIGHTS):
        old = on_host(weights[name])
        table = np.concatenate([old, np.zeros((rows - len(old), *old.shape[1:]), old.dtype)])
        known = old[:first]
        table[first : first + count] = random.normal(known.mean(0), known.std(0), (count, *old.shape[1:]))
        for row, ids in alike.items():
            if ids:
                table[first + row] = (known[ids].sum(0) + _NUDGE * table[first + row]) / len(ids)
        grown[name] = table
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
        _update(files, "tokenizer_config.json", {"clean_up_tokenization_spaces": False})
        _log.info(
            f"Outputs will keep spaces before punctuation, as {count / len(targets):.0%} of the targets do"
        )


def _note(files: Files, key: str, tokens: Collection[str]) -> None:
    """Adds items to a list among our own settings in config.json."""
    own = stated_in(files, "config.json").get(OWN_KEY, {})
    own[key] = sorted({*tokens, *own.get(key, ())})
    _update(files, "config.json", {OWN_KEY: own})


def _update(files: Files, name: str, changes: dict[str, Any]) -> None:
    files[name] = json.dumps(stated_in(files, name) | changes, indent=2).encode()


def _listed(pieces: Sequence[str]) -> str:
    return ", ".join(map(repr, pieces[:_MOST_SHOWN])) + ", ..." * (len(pieces) > _MOST_SHOWN)
