"""Decoding options, checked against one model and put in terms of its tokens."""

import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax

from s2sjax.data.languages import languages_asked_for
from s2sjax.data.tokenizers.base import Source, tidy
from s2sjax.errors import UserError
from s2sjax.inference.allowed import allowed_outputs
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import LENGTH_KEYS, DecodeConfig
from s2sjax.inference.mbr import Utility, built_in_utility
from s2sjax.inference.phrases import Ids, hidden_ids, joining_tokens, phrase_ids
from s2sjax.inference.results import Input
from s2sjax.inference.shapes import round_up
from s2sjax.search.config import SearchConfig
from s2sjax.search.process import SentenceProcess
from s2sjax.search.rules import BeamRule, Rules

UNKNOWN = "<unk>"
MAX_CHARACTERS = 100_000
_MOST_ADDED_TOKENS = 4  # to open a source, to name its language, to mark its first word and to end it
_TRANSLATE = "translat|übersetz|tradu[icz]|перев[ео]д|翻译|翻訳"


class Constraints(NamedTuple):
    """What one input's output must hold."""

    terms: Sequence[Ids] = ()
    prefix: Ids | None = None  # in place of the one that all inputs share

    @property
    def size(self) -> int:
        return sum(map(len, self.terms)) + len(self.prefix or ())


def filled(text: str, fills: Sequence[str]) -> str:
    """An output's spelling with the fills, as far as they go, in the places of its unknown tokens."""
    waiting = iter(fills)
    return re.sub(UNKNOWN, lambda _: next(waiting, UNKNOWN), text).strip()


def check_characters(text: str, line: int) -> None:
    """Refuses a text that is too long even to tokenise."""
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"line {line} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")


class Task:
    def __init__(
        self,
        bundle: Bundle,
        config: DecodeConfig,
        stated: Collection[str] = (),
        *,
        process: Callable[..., Any] | None = None,
        utility: Utility | None = None,
    ) -> None:
        """Checks the options against the model. `stated` names the limits that are a checkpoint's."""
        self.bundle = bundle.in_languages(config.source_language, config.target_language)
        self.config, self._stated = config, frozenset(stated)
        by_prefix = config.translation is None and bool(re.search(_TRANSLATE, config.prefix.lower()))
        self.translates = bool(config.translation or by_prefix) and not config.raw
        self.search = self._search_config()
        self.process = None if process is None else SentenceProcess.of(process)
        self.utility = (utility or built_in_utility(config.utility)) if config.mbr else None
        self.allowed = (
            None
            if config.allowed is None
            else allowed_outputs(
                config.allowed, self.bundle.tokenizer, self.search.forced_first_token, bundle.model.vocab_size
            )
        )
        self._check()
        self._banned = {*self.search.banned_phrases, *zip(self.search.banned_tokens, strict=True)}
        self._rules: dict[int, Rules] = {}

    @classmethod
    def of(cls, bundle: Bundle, *options: Mapping[str, Any]) -> Self:
        """Lays a caller's options over the model's own. Theirs may give functions as `process` and `mbr`."""
        layers, process, utility = list(bundle.defaults), None, None
        for layer in map(dict, options):
            process = layer.pop("process", process)
            if callable(layer.get("mbr")):
                if layer.get("utility"):
                    raise UserError("mbr is given a function, which takes the place of utility; drop one")
                utility, layer["mbr"] = layer["mbr"], True
            elif layer.get("utility") or isinstance(layer.get("mbr"), str):
                utility = None
            layers.append(DecodeConfig.in_effect(layer, layers))
        # A caller's prefix says which of a model's tasks is meant.
        given = {key: value for layer in options for key, value in layer.items()}
        if "translation" not in given and re.search(f"(?i)summar|{_TRANSLATE}", str(given.get("prefix"))):
            layers.append({"translation": None})
        stated, *later = layers if bundle.family else [{}]
        limits = {key for key in LENGTH_KEYS if stated.get(key) and all(key not in layer for layer in later)}
        return cls(bundle, DecodeConfig.layered(*layers), limits, process=process, utility=utility)

    @functools.cached_property
    def languages(self) -> tuple[str | None, str | None]:
        """The codes of the source and target languages, as far as the options or T5's prefix tell."""
        return languages_asked_for(dict(self.config))

    @functools.cached_property
    def method(self) -> Hashable:
        """What must be equal for two tasks' sentences to share a batch. Their `Options` may differ."""
        config, search = self.config, self.search
        static = jax.tree.structure(Rules.of(search, 0, 1))
        bans = (search.banned_tokens, search.banned_phrases, self.allowed, self.process)
        return static, bans, config.glossary is None, config.batch_size, self.bundle.tokenizer.specials

    def limit(self, source_length: int, constrained: int = 0) -> int:
        """The most tokens that the output for such a source may have, given the size of its `Constraints`."""
        if self.allowed:  # with one to spare, since an end token at the limit may count as a cut
            return min(self.allowed.longest + 1, self.bundle.target_limit)
        return self.config.max_length or min(
            self._usual(source_length, constrained), self.bundle.target_limit
        )

    def room(self, source_length: int, constrained: int = 0, *, at_first: bool = False) -> int:
        """The limit, rounded up so that near ones share a program.

        `at_first`, a checkpoint's own limit gets no more than the usual room, since few outputs need it.
        """
        limit = self.limit(source_length, constrained)
        if at_first and "max_length" in self._stated and not self.allowed:
            limit = min(limit, self._usual(source_length, constrained))
        return round_up(limit, fine=True)

    def _usual(self, source_length: int, constrained: int) -> int:
        least = self.config.min_length + len(self.search.forced_prefix)
        return source_length + 16 + max(source_length + 16, constrained) + least

    def min_length(self, source: Source) -> int:
        """The fewest tokens for an output. A checkpoint's minimum would make it pad a shorter source."""
        least = self.config.min_length
        if "min_length" in self._stated and self.allowed:
            return 0
        if "min_length" not in self._stated or self.config.raw:
            return least
        [frame] = self.bundle.tokenizer.encode_sources([self.prefixed("")])
        return least if len(source.ids) - len(frame.ids) >= least else 0

    def rules(self, room: int) -> Rules:
        """The search's rules for a batch whose outputs have that much room."""
        if room not in self._rules:
            joining: Any = None if self.config.glossary is None else joining_tokens(self.bundle.tokenizer)
            rules = Rules.of(self.search, self.bundle.model.vocab_size, room)
            self._rules[room] = dataclasses.replace(
                rules,
                joining=joining,
                allowed=self.allowed.trie if self.allowed else None,
                process=self.process,
            )
        return self._rules[room]

    def constraints(self, given: Input) -> Constraints:
        """Puts an input's terms and prefix in tokens, and refuses those that no output could meet."""
        terms = [phrase_ids(self.bundle.tokenizer, term, mid_sentence=True) for term in given.terms]
        for term, ids in zip(given.terms, terms, strict=True):
            if {ids[start:end] for end in range(len(ids) + 1) for start in range(end)} & self._banned:
                raise UserError(f"line {given.line}: the term {term!r} holds something that is banned")
        own = Constraints(terms, self._own_prefix(given))
        needed = own.size + (self.search.forced_first_token is not None)
        needed += len(self.search.forced_prefix) * (own.prefix is None)
        if own.size and needed > (limit := self.limit(0, own.size)):  # a source only adds room
            raise UserError(
                f"line {given.line}: its terms and prefix take {needed} tokens, and an output at most {limit}"
            )
        return own

    def prefixed(self, text: str) -> str:
        """A source as the model reads it."""
        return self.bundle.tagged(text.strip(), self.config.prefix)

    def encode(self, texts: Sequence[str], first_line: int = 1) -> list[Source]:
        """The `sources` of consecutive lines."""
        return self.sources([Input(text, line) for line, text in enumerate(texts, first_line)])

    def sources(self, inputs: Sequence[Input]) -> list[Source]:
        """Tokenises the inputs. One that is past the model's limit is refused, unless it may be cut."""
        for given in inputs:
            check_characters(given.text, given.line)
        sources = self.bundle.tokenizer.encode_sources([self.prefixed(given.text) for given in inputs])
        limit = self.bundle.source_limit
        over = [i for i, source in enumerate(sources) if len(source.ids) > limit]
        if over and not self.config.truncate:
            raise UserError(
                f"line {inputs[over[0]].line} has {len(sources[over[0]].ids):,} tokens, and this model reads "
                f"at most {limit:,}; shorten it, or ask for it to be cut with --truncate"
            )
        for i in over:
            sources[i] = sources[i]._replace(ids=self.bundle.cut(sources[i].ids))
        return sources

    def is_short(self, text: str) -> bool:
        """Whether a source is within the limit for certain, since a token takes at least a byte."""
        room = self.bundle.source_limit - len(self.config.prefix.encode()) - _MOST_ADDED_TOKENS
        return len(text.encode()) <= room

    def keeps_special_tokens(self, source: Source) -> bool:
        """Whether an output shows its special tokens, as it does for a source with T5's <extra_id_0>."""
        if self.config.keep_special_tokens or self.config.raw:
            return self.config.keep_special_tokens
        return not hidden_ids(self.bundle.tokenizer).isdisjoint(source.ids)

    def text(self, ids: Sequence[int], source: Source, fills: Sequence[str] = ()) -> str:
        """An output's text, with the `fills` in the places of its unknown tokens."""
        tokenizer = self.bundle.tokenizer
        if self.allowed and tuple(ids) in self.allowed.texts:
            return self.allowed.texts[tuple(ids)]
        if not self.keeps_special_tokens(source):
            if not (fills or self.translates):
                return tokenizer.decode(ids, source.own_words)
            ids = [token for token in ids if token not in hidden_ids(tokenizer)]
        return filled(tokenizer.spell(ids, source.own_words), fills)

    def _search_config(self) -> SearchConfig:
        config, tokenizer = self.config, self.bundle.tokenizer
        values = {key: getattr(config, key) for key in SearchConfig.model_fields}
        if not all(words := [tidy(word) for word in config.banned_words]):
            raise UserError("banned_words has a blank one")
        phrases = {
            *config.banned_phrases,
            *(phrase_ids(tokenizer, word, mid_sentence=True) for word in words),
        }
        # Single tokens need no look at what has been written, so the kernels can leave them out.
        banned = {*config.banned_tokens, *tokenizer.unwritten, *(ids[0] for ids in phrases if len(ids) == 1)}
        asks_for_unknown = config.replace_unknown or config.keep_special_tokens
        if self.translates and not asks_for_unknown and self.bundle.family != "t5":  # see unknowns.py
            banned.add(tokenizer.specials.unknown)
        values["banned_tokens"] = tuple(sorted(banned))
        values["banned_phrases"] = tuple(sorted(ids for ids in phrases if len(ids) > 1))
        is_greedy = config.strategy == "beam" and config.beam_size == 1 and config.glossary is None
        if is_greedy and BeamRule.of(config).greedy_alone:
            values |= {"strategy": "greedy", "coverage_penalty": 0.0, "beam_threshold": None}
        if config.mbr and config.strategy == "beam":
            values["n_best"] = config.beam_size
        if self.bundle.first_token is not None:
            values["forced_first_token"] = self.bundle.first_token
        if config.target_prefix:
            values["forced_prefix"] += phrase_ids(tokenizer, config.target_prefix)
        return SearchConfig.parse(values)

    def _own_prefix(self, given: Input) -> Ids | None:
        if not given.target_prefix.strip():
            return None
        try:
            return self.config.forced_prefix + phrase_ids(self.bundle.tokenizer, given.target_prefix.strip())
        except UserError as error:
            raise UserError(f"line {given.line}: the target prefix {error}") from None

    def _check(self) -> None:
        config, search, bundle = self.config, self.search, self.bundle
        for name in ("coverage_penalty", "replace_unknown"):
            if getattr(config, name) and not bundle.has_attention:
                raise UserError(f"{name} needs attention, and this model has none")
        if (config.max_length or 0) > bundle.target_limit:
            raise UserError(
                f"max_length {config.max_length} is past this model's {bundle.target_limit} positions"
            )
        opening = len(search.forced_prefix) + (search.forced_first_token is not None)
        if opening > self.limit(0):
            raise UserError(f"the forced prefix has {opening} tokens, and an output at most {self.limit(0)}")
        forced = (
            search.forced_first_token or 0,
            search.forced_last_token or 0,
            *search.forced_prefix,
            *search.end_tokens,
        )
        if (
            token := max(*forced, *search.banned_tokens, *map(max, search.banned_phrases))
        ) >= bundle.model.vocab_size:
            raise UserError(f"there is no token {token}; this model has {bundle.model.vocab_size:,}")
        if self.allowed:
            asked = None if "max_length" in self._stated else config.max_length
            self.allowed.check_length(asked or bundle.target_limit)
