"""What `s2sjax.load` returns."""

import asyncio
import contextlib
import functools
import itertools
import re
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any, TypeVar

import jax
import numpy as np

from s2sjax.data.encoded import padded
from s2sjax.data.text import TextFile
from s2sjax.documents.lines import Line
from s2sjax.documents.records import Record, line_record, pair_record
from s2sjax.documents.tally import Loss, Tally
from s2sjax.documents.traits import Traits
from s2sjax.documents.translation import Documents, FinishedLine
from s2sjax.errors import UserError
from s2sjax.inference.generator import Generator
from s2sjax.inference.likelihood import TextOrIds, score_pairs
from s2sjax.inference.task import Task
from s2sjax.interface import Seq2Seq, Specials, Tokens
from s2sjax.parallel import hosts
from s2sjax.waiting import waiting

_LINES_A_HOST = 4096  # that it decodes before the hosts exchange their results
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")

T = TypeVar("T")


class TextModel:
    """A model that takes text. In every method, `options` are keys of a config's `decode` section."""

    def __init__(self, generator: Generator, options: Mapping[str, Any] | None = None) -> None:
        self._generator, self._options = generator, options or {}
        self._task({})

    @functools.cached_property
    def model(self) -> Seq2Seq:
        """The `Seq2Seq` itself, in plain JAX and float32, for the searches or a `Learner`."""
        return jax.device_put(self._generator.model)

    @property
    def specials(self) -> Specials:
        """The ids that the vocabulary reserves: a named tuple of `pad`, `unknown`, `start` and `end`."""
        return self._task({}).bundle.tokenizer.specials

    @functools.cached_property
    def traits(self) -> Traits:
        """Whether it `translates`, from which `sources` into which `targets`, and with how many `beams`."""
        return Traits(self._task({}))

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
        if ids.size and not 0 <= ids.min() <= ids.max() < self._generator.bundle.model.vocab_size:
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
            options: Keys of a config's `decode` section. `process` may be a constraint of your own, and `mbr`
                a utility, as [searches.md](searches.md#your-own-constraint) shows.
        """
        found = self._decoded(self._plain_task(options), list(_lines(texts, target_prefixes)), _best)
        return list(found)

    async def generate_async(
        self, texts: Iterable[str], *, target_prefixes: Iterable[str] | None = None, **options: Any
    ) -> list[str]:
        """As `generate`, for a coroutine. Concurrent calls share batches, and a cancelled one frees its rows.

        Args:
            texts: The sources.
            target_prefixes: As for `generate`.
            options: Keys of a config's `decode` section.
        """
        task, lines = self._plain_task(options), list(_lines(texts, target_prefixes))
        finished = await Documents(self._generator, task).run_async(lines)
        return await asyncio.to_thread(lambda: list(_shown(task, finished, _best)))

    def stream(
        self, texts: Iterable[str], *, target_prefixes: Iterable[str] | None = None, **options: Any
    ) -> Iterator[list[str]]:
        """The `n_best` outputs for each text, in order. It reads only some batches ahead.

        Args:
            texts: The sources. Those of an iterator are read by another thread, and each is answered at once.
            target_prefixes: As for `generate`.
            options: Keys of a config's `decode` section.
        """
        lines = _lines(texts, target_prefixes)
        return self._decoded(self._plain_task(options), lines, lambda line, _: line.texts)

    def records(
        self,
        texts: Iterable[str],
        *,
        attention: bool = False,
        target_prefixes: Iterable[str] | None = None,
        **options: Any,
    ) -> Iterator[Record]:
        """As `stream`, but with scores and tokens: the records of `generate --format jsonl`.

        Args:
            texts: The sources.
            attention: Whether to add each output's attention to the source.
            target_prefixes: As for `generate`.
            options: Keys of a config's `decode` section.
        """
        task = self._task(options)
        return self._decoded(task, _lines(texts, target_prefixes), _recorder(task, attention), detailed=True)

    async def records_async(
        self,
        texts: Iterable[str],
        *,
        attention: bool = False,
        target_prefixes: Iterable[str] | None = None,
        on_text: Callable[[int, str], object] | None = None,
        **options: Any,
    ) -> list[Record]:
        """As `records`, for a coroutine, in the way of `generate_async`.

        Args:
            texts: The sources.
            attention: As for `records`.
            target_prefixes: As for `generate`.
            on_text: Another thread calls it with a text's index and its output so far, where that can only
                grow: in greedy search or a single sample, of a line that is decoded whole.
            options: Keys of a config's `decode` section.
        """
        task, lines = self._task(options), list(_lines(texts, target_prefixes))
        if on_text:
            lines = [line._replace(on_text=functools.partial(on_text, i)) for i, line in enumerate(lines)]
        record = _recorder(task, attention)
        finished = await Documents(self._generator, task, detailed=True).run_async(lines)
        return await asyncio.to_thread(lambda: list(_shown(task, finished, record)))

    def score(
        self, sources: Iterable[str | Sequence[int]], targets: Iterable[str | Sequence[int]], **options: Any
    ) -> list[Record]:
        """For each pair: `log_prob`, `perplexity`, `tokens`, `token_ids`, `token_log_probs`, `lost`.

        Args:
            sources: The texts that the model reads. Token ids in place of a text are read just as they are.
            targets: For each, the output to score. Ids count the end token only if they hold it.
            options: Keys of a config's `decode` section.
        """
        task = self._task(options)
        read, written = _texts_or_ids(sources, "sources"), _texts_or_ids(targets, "targets")
        if len(read) != len(written):
            raise UserError(f"there are {len(read)} sources but {len(written)} targets")

        def scored(own: slice) -> list[Record]:
            tally, records = Tally(task), []
            with waiting(f"Scoring {len(read[own]):,} pairs"):
                for pair in score_pairs(
                    self._generator.engine(task), task, read[own], written[own], own.start + 1
                ):
                    lost = tally.add_pair(pair)
                    records.append(pair_record(task, pair) | {"lost": [each._asdict() for each in lost]})
            tally.report()
            return records

        return list(self._generator.divided(task, scored, list(zip(read, written, strict=True))))

    def warm_up(self, source_length: int = 32, **options: Any) -> None:
        """Converts the weights and compiles the search now, so that `generate` and `stream` need not.

        Args:
            source_length: The most tokens that a source will have, with its prefix.
            options: Keys of a config's `decode` section.
        """
        task, limit = self._task(options), self._generator.bundle.source_limit
        if not isinstance(source_length, int) or not 1 <= source_length <= limit:
            raise UserError(f"source_length should be from 1 to {limit:,}, not {source_length!r}")
        self._generator.scheduler(task).warm_up(task, source_length)

    def _task(self, options: Mapping[str, Any]) -> Task:
        return self._generator.task(self._options, options)

    def _plain_task(self, options: Mapping[str, Any]) -> Task:
        if options.get("alignments"):
            raise UserError("alignments come in records, so ask records for them, not generate or stream")
        return self._task(options)

    def _decoded(
        self,
        task: Task,
        lines: Iterable[Line],
        shown: Callable[[FinishedLine, list[Loss]], T],
        *,
        detailed: bool = False,
    ) -> Iterator[T]:
        documents = Documents(self._generator, task, detailed=detailed)

        def decode(lines: Iterable[Line]) -> Iterator[T]:
            if not isinstance(lines, Iterator):
                documents.check(lines)
            with contextlib.closing(documents.run(lines)) as finished:  # type: ignore[type-var]
                yield from _shown(task, finished, shown)

        def together(part: list[Line]) -> Sequence[T]:
            return self._generator.divided(task, lambda own: list(decode(part[own])), part)

        if not self._generator.across_hosts:
            return decode(lines)
        rest, size = iter(lines), _LINES_A_HOST * hosts.count()
        parts = iter(lambda: list(itertools.islice(rest, size)), [])
        return itertools.chain.from_iterable(map(together, parts))


def _shown(
    task: Task, lines: Iterable[FinishedLine], shown: Callable[[FinishedLine, list[Loss]], T]
) -> Iterator[T]:
    """Shows each line, and after the last reports what was lost."""
    tally = Tally(task)
    for line in lines:
        yield shown(line, tally.add_line(line))
    tally.report()


def _recorder(task: Task, attention: bool) -> Callable[[FinishedLine, list[Loss]], Record]:
    if (attention or task.config.alignments) and not task.bundle.has_attention:
        raise UserError(f"this model has no attention to {'show' if attention else 'align words by'}")

    def record(line: FinishedLine, lost: list[Loss]) -> Record:
        return line_record(task, line, attention=attention) | {"lost": [each._asdict() for each in lost]}

    return record


def _best(line: FinishedLine, lost: list[Loss]) -> str:
    return next(iter(line.texts), "")


class _FileLines:
    """A file's lines, which can be read more than once and are never all in memory."""

    def __init__(self, file: TextFile) -> None:
        self._file = file

    def __iter__(self) -> Iterator[Line]:
        return itertools.starmap(Line, enumerate(self._file, 1))


def _lines(texts: Iterable[str], prefixes: Iterable[str] | None) -> Iterable[Line]:
    """Numbers the texts, each with its prefix. A stream stays a stream."""
    texts = _checked(texts)
    if prefixes is None and isinstance(texts, TextFile):
        return _FileLines(texts)
    if prefixes is None:
        lines: Iterator[Line] = itertools.starmap(Line, enumerate(texts, 1))
    else:
        lines = _with_prefixes(texts, _checked(prefixes, "target_prefixes"))
    return list(lines) if isinstance(texts, Sized | TextFile) else lines


def _with_prefixes(texts: Iterable[str], prefixes: Iterable[str]) -> Iterator[Line]:
    for number, (text, prefix) in enumerate(itertools.zip_longest(texts, prefixes), 1):
        if text is None or prefix is None:
            ended = "sources" if text is None else "target prefixes"
            raise UserError(f"each source needs one target prefix, but the {ended} end after {number - 1:,}")
        if prefix.strip() and not text.strip():
            raise UserError(f"line {number:,} is blank, but has the target prefix {prefix!r}")
        yield Line(number, text, prefix)


def _texts_or_ids(given: Any, name: str) -> list[TextOrIds]:
    """Refuses what is neither a text nor a row of token ids."""
    is_table = isinstance(given, np.ndarray | jax.Array) and given.ndim == 2
    if not is_table and (
        isinstance(given, str | bytes | Mapping)
        or getattr(given, "ndim", 1) != 1
        or not isinstance(given, Iterable)
    ):
        return list(_checked(given, name))
    items, rows = list(given), {}
    for index, item in enumerate(items):
        if isinstance(item, list | tuple | np.ndarray | jax.Array):
            rows[index] = np.asarray(item, object).tolist()
            if not (np.ndim(item) and rows[index]) or not all(
                isinstance(i, int | np.integer) for i in rows[index]
            ):
                raise UserError(
                    f"{name}[{index}] should be a text, or one token id or more, not {reprlib.repr(item)}"
                )
    texts = _checked(["" if index in rows else item for index, item in enumerate(items)], name)
    return [list(map(int, rows[index])) if index in rows else text for index, text in enumerate(texts)]


def _checked(texts: Iterable[str], name: str = "texts") -> Iterable[str]:
    """Refuses what is no text. A list is checked now and whole, and a stream as it is read."""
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
