"""What `s2sjax.load` returns."""

import functools
import itertools
import logging
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import nnx

from s2sjax.data.encoded import padded
from s2sjax.data.text import TextFile
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import LENGTH_KEYS, DecodeConfig
from s2sjax.inference.decoding import Result, decode_windows, refined, warm_up
from s2sjax.inference.documents import Documents
from s2sjax.inference.engine import Engine
from s2sjax.inference.likelihood import score_pairs
from s2sjax.inference.records import Record
from s2sjax.inference.tally import Tally
from s2sjax.inference.task import Task
from s2sjax.inference.terms import with_prefixes
from s2sjax.interface import Seq2Seq, Specials, Tokens
from s2sjax.parallel import hosts
from s2sjax.waiting import waiting

_HALF_CHARACTER = re.compile("[\ud800-\udfff]")

_log = logging.getLogger(__name__)


class Generator:
    """A model that takes text. In every method, `options` are keys of a config's `decode` section."""

    def __init__(self, bundle: Bundle, **options: Any) -> None:
        self._bundle, self._layers = bundle, [*bundle.defaults, options]
        self._engines: dict[str, Engine] = {}
        self._dropped: set[str] = set()  # inherited limits, of which the user has been told
        self._task({})

    @functools.cached_property
    def model(self) -> Seq2Seq:
        """The `Seq2Seq` itself, in plain JAX and float32, for the searches or a `Learner`."""
        return jax.device_put(self._bundle.model)

    @property
    def specials(self) -> Specials:
        """The ids that the vocabulary reserves: a named tuple of `pad`, `unknown`, `start` and `end`."""
        return self._task({}).bundle.tokenizer.specials

    def tokenize(self, texts: Iterable[str], **options: Any) -> Tokens:
        """Sources as `model` reads them, padded to the longest.

        Args:
            texts: The sources.
            options: Keys of a config's `decode` section. `prefix` and `truncate` apply.
        """
        rows = [source.ids for source in self._task(options).encode(list(_checked(texts)))]
        if not rows:
            raise UserError("give at least one text to tokenize")
        return jax.device_put(padded(rows, len(rows), max(map(len, rows)), self.specials.pad))

    def detokenize(self, tokens: Any) -> list[str]:
        """The text of each row, up to its end token.

        Args:
            tokens: Ids of shape `[rows, length]`, such as `found.tokens[:, 0]` from a search.
        """
        tokenizer, ids = self._task({}).bundle.tokenizer, np.asarray(tokens)
        if ids.ndim != 2 or ids.dtype.kind not in "iu":
            raise UserError(f"tokens should be ids of shape [rows, length], not {ids.dtype}{list(ids.shape)}")
        if ids.size and not 0 <= ids.min() <= ids.max() < self._bundle.model.vocab_size:
            raise UserError("some tokens are outside the vocabulary; only generate can spell a copied word")
        end = self.specials.end
        return [tokenizer.decode(row[: [*row, end].index(end)]) for row in ids.tolist()]

    def generate(
        self, texts: Iterable[str], *, target_prefixes: Iterable[str] | None = None, **options: Any
    ) -> list[str]:
        """The best output for each text. A blank text gives an empty one.

        Args:
            texts: The sources.
            target_prefixes: For each source, the text that its output starts with. A blank one asks nothing.
            options: Keys of a config's `decode` section.
        """
        found = self.stream(texts, target_prefixes=target_prefixes, **options)
        return [outputs[0] if outputs else "" for outputs in found]

    def stream(
        self, texts: Iterable[str], *, target_prefixes: Iterable[str] | None = None, **options: Any
    ) -> Iterator[list[str]]:
        """The `n_best` outputs for each text, in order. It reads only a little ahead.

        Args:
            texts: The sources.
            target_prefixes: As for `generate`.
            options: Keys of a config's `decode` section.
        """
        if options.get("alignments"):
            raise UserError("alignments come in records, so ask records for them, not generate or stream")
        records = self._records(_lines(texts, target_prefixes), self._task(options))
        return ([hypothesis["text"] for hypothesis in record["hypotheses"]] for record in records)

    def records(
        self,
        texts: Iterable[str],
        *,
        attention: bool = False,
        target_prefixes: Iterable[str] | None = None,
        **options: Any,
    ) -> Iterator[Record]:
        """As `stream`, but with scores and tokens: the records of `--format jsonl`.

        Args:
            texts: The sources.
            attention: Whether to add each output's attention to the source.
            target_prefixes: As for `generate`.
            options: Keys of a config's `decode` section.
        """
        lines = _lines(texts, target_prefixes)
        return self._records(lines, self._task(options), detailed=True, attention=attention)

    def score(self, sources: Iterable[str], targets: Iterable[str], **options: Any) -> list[Record]:
        """For each pair: `log_prob`, `perplexity`, `tokens` and `token_log_probs`.

        Args:
            sources: The texts that the model reads.
            targets: For each, the output to score.
            options: Keys of a config's `decode` section.
        """
        task = self._task(options)
        sources, targets = list(_checked(sources, "sources")), list(_checked(targets, "targets"))
        with waiting(f"Scoring {len(sources):,} pairs"):
            records = score_pairs(self._engine(task), task, sources, targets, tally := Tally(task))
        tally.report()
        return records

    def warm_up(self, source_length: int = 32, **options: Any) -> None:
        """Converts the weights and compiles the search now, so that `generate` and `stream` need not.

        Args:
            source_length: The most tokens that a source will have, with its prefix.
            options: Keys of a config's `decode` section.
        """
        task, limit = self._task(options), self._bundle.source_limit
        if not isinstance(source_length, int) or not 1 <= source_length <= limit:
            raise UserError(f"source_length should be from 1 to {limit:,}, not {source_length!r}")
        warm_up(self._engine(task), task, source_length)

    def _task(self, options: dict[str, Any]) -> Task:
        config = DecodeConfig.layered(*self._layers, options)
        for key in LENGTH_KEYS - config.model_fields_set - self._dropped:
            if given := [layer[key] for layer in self._layers if layer.get(key)]:
                self._dropped.add(key)
                [other] = LENGTH_KEYS - {key}
                _log.warning(
                    f"The model's {key} of {given[-1]} is dropped, since {other} is {getattr(config, other)}"
                )
        if "glossary" not in config.model_fields_set and any(layer.get("glossary") for layer in self._layers):
            _log.warning(f"The glossary is set aside, since the strategy is {config.strategy} and not beam")
        return Task(self._bundle, config)

    def _engine(self, task: Task) -> Engine:
        precision = task.config.precision
        if precision not in self._engines:
            model, specials = self._bundle.model, self._bundle.tokenizer.specials
            self._engines[precision] = Engine(model, specials, precision, keep=True)
        return self._engines[precision].with_specials(task.bundle.tokenizer.specials)

    def _records(self, texts: Iterable[str], task: Task, **views: bool) -> Iterator[Record]:
        documents = Documents(self._engine(task), task, **views)
        return documents.records(texts, functools.partial(self._windows, task=task))

    def _windows(self, texts: Iterable[str], task: Task) -> Iterator[list[Result]]:
        if isinstance(texts, Sequence | TextFile):
            task.check_lengths(texts)
        engine, tally = self._engine(task), Tally(task)
        for window in decode_windows(engine, task, texts):
            results = refined(engine, task, window)
            tally.add_results(results)
            yield results
        tally.report()


class OnePrecision(Generator):
    """For a command. Once its engine has the weights in its own form, it lets the originals go."""

    def _engine(self, task: Task) -> Engine:
        is_first, engine = not self._engines, super()._engine(task)
        for _, node in nnx.iter_graph(self._bundle.model) if is_first else ():
            if isinstance(node, nnx.Param):
                node.set_value(None)
        return engine


def _lines(texts: Iterable[str], prefixes: Iterable[str] | None) -> Iterable[str]:
    texts = _checked(texts)
    return texts if prefixes is None else with_prefixes(texts, _checked(prefixes, "target_prefixes"))


def _checked(texts: Iterable[str], name: str = "texts") -> Iterable[str]:
    """A list is checked now and whole, and a stream as it is read."""
    if isinstance(texts, str):
        raise UserError(f"give a list of {name}, not one string")
    if (
        isinstance(texts, bytes | Mapping)
        or not isinstance(texts, Iterable)
        or getattr(texts, "ndim", 1) != 1
    ):
        raise UserError(f"{name} should be a list of strings, not this {type(texts).__name__}")

    def checked(index: int, text: Any) -> str:
        if not isinstance(text, str):
            raise UserError(
                f"{name}[{index}] is {reprlib.repr(text)}, not a string; give '' for a missing text"
            )
        if not text.isascii() and _HALF_CHARACTER.search(text):
            raise UserError(
                f"{name}[{index}] holds a lone surrogate, so it was decoded with the wrong encoding"
            )
        return text

    if isinstance(texts, TextFile):
        return texts
    stream = itertools.starmap(checked, enumerate(texts))
    return list(stream) if isinstance(texts, Sized) else stream


def shared(generator: Generator) -> Generator:
    return generator if hosts.count() == 1 else _Shared(generator)


class _Shared(Generator):
    """Several hosts decode one input, each its own part. All make the same calls, and get all results."""

    def __init__(self, own: Generator) -> None:
        vars(self).update(vars(own), _engine=own._engine)  # which may let go of the original weights

    def stream(self, texts: Iterable[str], **options: Any) -> Iterator[list[str]]:
        lines = list(_lines(texts, options.pop("target_prefixes", None)))
        return divided(partial(super().stream, **options), lines)

    def records(self, texts: Iterable[str], **options: Any) -> Iterator[Record]:
        lines = list(_lines(texts, options.pop("target_prefixes", None)))
        return divided(partial(super().records, **options), lines)

    def score(self, sources: Iterable[str], targets: Iterable[str], **options: Any) -> list[Record]:
        score, sources, targets = super().score, list(sources), list(targets)
        if len(sources) != len(targets):
            return score(sources, targets, **options)  # which says so
        return hosts.divided(lambda own: score(sources[own], targets[own], **options), len(sources))


def divided(decode: Callable[[list[str]], Iterable[Any]], texts: list[str]) -> Iterator[Any]:
    def part(own: slice) -> list[Any]:
        # Blank lines cost nothing and keep each source's number, which seeds its sampling.
        return list(decode([*[""] * own.start, *texts[own]]))[own.start :]

    return iter(hosts.divided(part, len(texts)))
