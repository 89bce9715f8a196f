"""Decoding options, checked against one model and put in terms of its tokens."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from s2sjax.data.tokenizers.base import Source, tidy
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.shapes import round_up
from s2sjax.inference.terms import Ids, Line, glossary_for, spelt
from s2sjax.search.config import Rules, SearchConfig
from s2sjax.search.exhaustive import check_size

MAX_CHARACTERS = 100_000
_MOST_ADDED_TOKENS = 4  # to open a source, to name its language, to mark its first word and to end it


class Demands(NamedTuple):
    """What one line's output must hold."""

    terms: Sequence[Ids] = ()
    prefix: Ids | None = None  # in place of the one that all lines share

    @property
    def size(self) -> int:
        return sum(map(len, self.terms)) + len(self.prefix or ())


class Task:
    def __init__(self, bundle: Bundle, config: DecodeConfig) -> None:
        self.bundle = bundle.in_languages(config.source_language, config.target_language)
        self.config = config
        self.search = self._search_config()
        self._check()
        terms = config.glossary
        self.glossary = None if terms is None else glossary_for(bundle.tokenizer, terms)
        self._banned = {*self.search.banned_phrases, *zip(self.search.banned_tokens, strict=True)}
        self._rules: dict[int, Rules] = {}

    def limit(self, source_length: int, demanded: int = 0) -> int:
        """The most tokens that the output for such a source may have, given the size of its `Demands`."""
        least = self.config.min_length + len(self.search.forced_prefix)
        usual = source_length + 16 + max(source_length + 16, demanded)
        return self.config.max_length or min(usual + least, self.bundle.target_limit)

    def rules(self, source_length: int, demanded: int = 0) -> Rules:
        """The room for an output is rounded up, so that limits that are near each other share a program."""
        limit = self.limit(source_length, demanded)
        room = limit if self.search.strategy == "exhaustive" else round_up(limit, fine=True)
        if room not in self._rules:
            rules = self.search.rules(self.bundle.model.vocab_size, room)
            joining: Any = self.glossary and self.glossary.joining
            self._rules[room] = dataclasses.replace(rules, joining=joining)
        return self._rules[room]

    def demands(self, text: str, line: int) -> Demands:
        """Refuses those that no output could meet."""
        demands = Demands(self.glossary.find(text) if self.glossary else (), self._own_prefix(text, line))
        for term in demands.terms:
            parts = {term[start:end] for end in range(len(term) + 1) for start in range(end)}
            if parts & self._banned:
                raise UserError(
                    f"line {line}: the term {self.text(term, ())!r} holds something that is banned"
                )
        needed = demands.size + (self.search.forced_first_token is not None)
        needed += len(self.search.forced_prefix) * (demands.prefix is None)
        if demands.size and needed > (limit := self.limit(0, demands.size)):  # a source only adds room
            raise UserError(
                f"line {line}: its terms and prefix take {needed} tokens, and an output at most {limit}"
            )
        return demands

    def prefixed(self, text: str) -> str:
        """A source as the model reads it."""
        return self.bundle.tagged(text.strip(), self.config.prefix)

    def encode(self, texts: Sequence[str], first_line: int = 1) -> list[Source]:
        """Refuses a source past the model's limit, unless told to cut it."""
        for line, text in enumerate(texts, first_line):
            if len(text) > MAX_CHARACTERS:
                raise UserError(f"line {line} has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}")
        sources = self.bundle.tokenizer.encode_sources([self.prefixed(text) for text in texts])
        limit = self.bundle.source_limit
        over = [i for i, source in enumerate(sources) if len(source.ids) > limit]
        if over and not self.config.truncate:
            raise UserError(
                f"line {first_line + over[0]} has {len(sources[over[0]].ids):,} tokens, and this model reads "
                f"at most {limit:,}; shorten it, or ask for it to be cut with --truncate"
            )
        for i in over:
            sources[i] = sources[i]._replace(ids=self.bundle.cut(sources[i].ids))
        return sources

    def text(self, ids: Sequence[int], own_words: Sequence[str]) -> str:
        tokenizer = self.bundle.tokenizer
        if self.config.keep_special_tokens:
            return tokenizer.spell(ids, own_words).strip()
        return tokenizer.decode(ids, own_words)

    def check_lengths(self, texts: Iterable[str], of_line: int | None = None) -> None:
        """Refuses now what `encode` or `demands` would. A token takes a byte, so few lines need encoding."""
        safe = self.bundle.source_limit - len(self.config.prefix.encode()) - _MOST_ADDED_TOKENS
        for line, text in enumerate(texts, 1):
            self.demands(text, of_line or line)
            if len(text) > MAX_CHARACTERS or (len(text.encode()) > safe and not self.config.truncate):
                self.encode([text], of_line or line)

    def _search_config(self) -> SearchConfig:
        config, tokenizer = self.config, self.bundle.tokenizer
        values = {key: getattr(config, key) for key in SearchConfig.model_fields}
        if not all(words := [tidy(word) for word in config.banned_words]):
            raise UserError("banned_words has a blank one")
        phrases = {*config.banned_phrases, *(spelt(tokenizer, word, mid_sentence=True) for word in words)}
        # Single tokens need no look at what has been written, so the kernels can leave them out.
        banned = {*config.banned_tokens, *tokenizer.unwritten, *(ids[0] for ids in phrases if len(ids) == 1)}
        values["banned_tokens"] = tuple(sorted(banned))
        values["banned_phrases"] = tuple(sorted(ids for ids in phrases if len(ids) > 1))
        is_greedy = config.strategy == "beam" and config.beam_size == 1 and config.glossary is None
        if is_greedy and config.beam_rule == "transformers":
            values |= {"strategy": "greedy", "coverage_penalty": 0.0, "beam_threshold": None}  # as there
        if self.bundle.first_token is not None:
            values["forced_first_token"] = self.bundle.first_token
        if config.target_prefix:
            values["forced_prefix"] += spelt(tokenizer, config.target_prefix)
        return SearchConfig.parse(values)

    def _own_prefix(self, text: str, line: int) -> Ids | None:
        if not isinstance(text, Line) or not text.target_prefix.strip():
            return None
        try:
            return self.config.forced_prefix + spelt(self.bundle.tokenizer, text.target_prefix.strip())
        except UserError as error:
            raise UserError(f"line {line}: the target prefix {error}") from None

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
        forced = (search.forced_first_token or 0, search.forced_last_token or 0, *search.forced_prefix)
        if (
            token := max(*forced, *search.banned_tokens, *map(max, search.banned_phrases))
        ) >= bundle.model.vocab_size:
            raise UserError(f"there is no token {token}; this model has {bundle.model.vocab_size:,}")
        if config.strategy == "exhaustive":
            check_size(bundle.model.vocab_size + bundle.copies * round_up(1, fine=False), self.limit(0))
