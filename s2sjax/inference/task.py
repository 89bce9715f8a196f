"""Decoding options, checked against one model and put in terms of its tokens."""

from collections.abc import Iterable, Sequence

from s2sjax.data.tokenizers.base import Source, tidy
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.shapes import round_up
from s2sjax.search.config import Rules, SearchConfig
from s2sjax.search.exhaustive import check_size

MAX_CHARACTERS = 100_000
_MOST_ADDED_TOKENS = 4  # to open a source, to name its language, to mark its first word and to end it


class Task:
    def __init__(self, bundle: Bundle, config: DecodeConfig) -> None:
        self.bundle = bundle.in_languages(config.source_language, config.target_language)
        self.config = config
        self.search = self._search_config()
        self._check()
        self._rules: dict[int, Rules] = {}

    def limit(self, source_length: int) -> int:
        """The most tokens that the output for such a source may have."""
        least = self.config.min_length + len(self.search.forced_prefix)
        return self.config.max_length or min(2 * source_length + 32 + least, self.bundle.target_limit)

    def rules(self, source_length: int) -> Rules:
        """The room for an output is rounded up, so that limits that are near each other share a program."""
        limit = self.limit(source_length)
        room = limit if self.search.strategy == "exhaustive" else round_up(limit, fine=True)
        if room not in self._rules:
            self._rules[room] = self.search.rules(self.bundle.model.vocab_size, room)
        return self._rules[room]

    def prefixed(self, text: str) -> str:
        """A source as the model reads it."""
        return self.bundle.tagged(self.config.prefix + text.strip())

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
        """Refuses now what `encode` would refuse later. A token takes a byte, so most lines need no look."""
        safe = self.bundle.source_limit - len(self.config.prefix.encode()) - _MOST_ADDED_TOKENS
        for line, text in enumerate(texts, 1):
            if len(text) > MAX_CHARACTERS or (len(text.encode()) > safe and not self.config.truncate):
                self.encode([text], of_line or line)

    def _search_config(self) -> SearchConfig:
        config, tokenizer = self.config, self.bundle.tokenizer
        values = {key: getattr(config, key) for key in SearchConfig.model_fields}
        banned = {*config.banned_tokens, *tokenizer.unwritten, *map(self._only_token, config.banned_words)}
        values["banned_tokens"] = tuple(sorted(banned))
        if config.strategy == "beam" and config.beam_size == 1 and config.beam_rule == "transformers":
            values |= {"strategy": "greedy", "coverage_penalty": 0.0, "beam_threshold": None}  # as there
        if self.bundle.first_token is not None:
            values["forced_first_token"] = self.bundle.first_token
        if config.target_prefix:
            values["forced_prefix"] += self._known_tokens(config.target_prefix)
        return SearchConfig.parse(values)

    def _known_tokens(self, text: str) -> tuple[int, ...]:
        tokenizer = self.bundle.tokenizer
        ids = tokenizer.encode_phrase(text)
        if tokenizer.specials.unknown in ids:
            raise UserError(f"{text!r} cannot be spelt in this model's vocabulary")
        return tuple(ids)

    def _only_token(self, word: str) -> int:
        # With a space before it, as it stands in the middle of a sentence.
        ids = self._known_tokens(" " + tidy(word))
        if len(ids) != 1:
            pieces = " ".join(self.bundle.tokenizer.pieces(ids))
            raise UserError(f"only single tokens can be banned, and {word!r} is {len(ids)}: {pieces}")
        return ids[0]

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
        if (token := max(*forced, *search.banned_tokens)) >= bundle.model.vocab_size:
            raise UserError(f"there is no token {token}; this model has {bundle.model.vocab_size:,}")
        if config.strategy == "exhaustive":
            check_size(bundle.model.vocab_size + bundle.copies * round_up(1, fine=False), self.limit(0))
