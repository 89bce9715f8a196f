"""Lines as people write them: cut into the sentences that a model can take, and put together again."""

import bisect
import collections
import functools
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from s2sjax.data.sentences import Paragraph, split
from s2sjax.data.text import TextFile
from s2sjax.errors import UserError
from s2sjax.inference.alignments import aligned_words, split_words
from s2sjax.inference.decoding import Output, Result
from s2sjax.inference.engine import Engine
from s2sjax.inference.inspection import Inspected, inspect_pairs
from s2sjax.inference.markup import MOST_TAGS, Marked, Piece, find_markup, masked
from s2sjax.inference.records import Record, as_record, rounded
from s2sjax.inference.task import Task
from s2sjax.inference.terms import Line

Windows = Callable[[Iterable[str]], Iterator[list[Result]]]

_LIKELY = 0.2  # for a copy of a letter; models that do not copy give it far less
_FAULTS = {
    "placed": "with a placeholder that the model did not write, which went where its neighbours did",
    "unknown": "with an <unk>, which would be a tag and so became its source word",
    "invented": "with markup that the model made up, which was left out",
}

_log = logging.getLogger(__name__)


class _Part(NamedTuple):
    """A sentence, or without `split_sentences` all the text from one block tag to the next."""

    source: str  # as the line has it
    read: str  # as the model gets it
    marked: Marked | None


class Documents:
    """Gives a record for each line. Unless it is `detailed`, a record's hypotheses have only their text."""

    def __init__(
        self, engine: Engine, task: Task, *, detailed: bool = False, attention: bool = False
    ) -> None:
        config, tags = task.config, sorted(task.bundle.tokenizer.tags, key=len, reverse=True)
        self._engine, self._task, self._config = engine, task, config
        self._detailed, self._attention, self._aligning = detailed, attention, detailed and config.alignments
        self._tag = re.compile(rf"(\s*({'|'.join(map(re.escape, tags))}) ?)?" if tags else "")
        self._found: dict[str, tuple[int, int]] = {}  # by the kind of fault: how many lines, and the first
        # Nothing is amiss if the user has chosen, or if the prefix or the least length is a summariser's.
        least = config.min_length or any(layer.get("min_length") for layer in task.bundle.defaults)
        self._minds_paragraphs = config.split_sentences is None and not least
        self._minds_paragraphs &= "summar" not in config.prefix.lower()
        if (attention or self._aligning) and not task.bundle.has_attention:
            raise UserError(f"this model has no attention to {'show' if attention else 'align words by'}")
        self._check_prefix(config.target_prefix)

    def records(self, texts: Iterable[str], windows: Windows) -> Iterator[Record]:
        """`windows` decodes. The texts are read no further ahead than it reads."""
        cuts = self._config.split_sentences or self._config.keep_markup
        yield from self._cut_lines(texts, windows) if cuts else self._whole_lines(texts, windows)
        for kind, (count, first) in self._found.items():
            if kind in _FAULTS:
                _log.warning(f"Outputs {_FAULTS[kind]}: {count:,}, from line {first:,}")
            else:
                _log.warning(
                    f"Lines with several sentences: {count:,}, from line {first}. A model that was trained "
                    "on single ones may drop some; --split-sentences decodes them one by one."
                )

    def _whole_lines(self, texts: Iterable[str], windows: Windows) -> Iterator[Record]:
        numbers = itertools.count(1)
        for window in windows(texts):
            parts = [_Part(result.line, result.line, None) for result in window]
            for (record, faults), number in zip(self._finished(window, parts), numbers, strict=False):
                self._count(faults, number)
                yield record

    def _cut_lines(self, texts: Iterable[str], windows: Windows) -> Iterator[Record]:
        paragraphs: collections.deque[Paragraph] = collections.deque()
        waiting: collections.deque[_Part] = collections.deque()

        def sources() -> Iterator[str]:
            for number, line in enumerate(texts, 1):
                paragraph, parts = self._cut(line, number)
                paragraphs.append(paragraph)
                waiting.extend(parts := parts or [_Part("", "", None)])  # so that no line has to wait
                yield from (part.read for part in parts)

        if isinstance(texts, Sequence | TextFile):  # so that a fault in the last line costs no decoding
            collections.deque(map(self._cut, texts, itertools.count(1)), 0)
        finished = itertools.chain.from_iterable(
            self._finished(window, [waiting.popleft() for _ in window]) for window in windows(sources())
        )
        for number, first in enumerate(finished, 1):
            paragraph = paragraphs.popleft()
            count = len(paragraph.sentences)
            found = [first, *itertools.islice(finished, count - 1)] if count else []
            self._count({kind for _, faults in found for kind in faults}, number)
            yield self._joined(paragraph, [record for record, _ in found])

    def _cut(self, line: str, number: int) -> tuple[Paragraph, list[_Part]]:
        """A tag that tells the model what to do, such as <2de>, opens each of the line's parts."""
        tag = self._opening_tag(line)
        text, tag = line[len(tag) :], tag.strip() + " " * bool(tag)
        pieces = find_markup(text) if self._config.keep_markup else []
        spans, starts, parts = list(self._spans(text, pieces)), [piece.start for piece in pieces], []
        for start, end in spans:
            own = pieces[bisect.bisect_left(starts, start) : bisect.bisect_left(starts, end)]
            if sum(piece.is_tag for piece in own) > MOST_TAGS:
                raise UserError(f"line {number:,} has more than {MOST_TAGS} tags in one sentence")
            marked = self._marked(text, (start, end), own) if own else None
            parts.append(_Part(text[start:end], tag + (marked.text if marked else text[start:end]), marked))
        if prefix := getattr(line, "target_prefix", "").strip():
            self._check_prefix(prefix)
            if not parts:
                raise UserError(f"line {number:,} has no words, but has the target prefix {prefix!r}")
            parts[0] = parts[0]._replace(read=Line(parts[0].read, prefix))
        self._task.check_lengths([part.read for part in parts], number)
        edges = [0, *itertools.chain.from_iterable(spans), len(text)]
        gaps = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        return Paragraph(line, [part.source for part in parts], gaps), parts

    def _spans(self, text: str, pieces: Sequence[Piece]) -> Iterator[tuple[int, int]]:
        """Where the parts are. Each takes the tags that open just before it, and those that close after."""
        prose, bare = masked(text, pieces, "Xx"), masked(text, pieces, "")
        earlier = {piece.end: piece.start for piece in pieces if piece.kind == "open"}
        later = {piece.start: piece.end for piece in pieces if piece.kind == "close"}
        later |= {p.start + len(p.name): p.end for p in pieces if p.kind == "entity"}  # past its padding
        edges = [0, *(edge for piece in pieces if piece.kind == "block" for edge in piece[:2]), len(text)]
        for cursor, stop in zip(edges[::2], edges[1::2], strict=True):
            sentences = [prose[cursor:stop].strip()]
            if self._config.split_sentences:
                sentences = split(prose[cursor:stop], self._config.source_language).sentences
            for sentence in sentences:
                start = prose.index(sentence, cursor)
                cursor = end = start + len(sentence)
                if not self._config.keep_markup or any(map(str.isalpha, bare[start:end])):
                    while start in earlier:
                        start = earlier[start]
                    while end in later:
                        end = later[end]
                    yield start, end

    def _finished(
        self, window: Sequence[Result], parts: Sequence[_Part]
    ) -> Iterator[tuple[Record, set[str]]]:
        """Each part's record, and the kinds of fault that it has."""
        parts = [self._minding_outputs(part, result) for part, result in zip(parts, window, strict=True)]
        pairs = list(zip(window, parts, strict=True))
        looked_at = [result.outputs if self._detailed or part.marked else [] for result, part in pairs]
        inspected = iter(
            inspect_pairs(
                self._engine,
                [
                    result.source.ids
                    for result, outputs in zip(window, looked_at, strict=True)
                    for _ in outputs
                ],
                [output.ids for outputs in looked_at for output in outputs],
                self._task.bundle.tokenizer.specials,
                aligning=self._aligning or self._config.keep_markup,
            )
        )
        for result, part, outputs in zip(window, parts, looked_at, strict=True):
            yield self._record(result, part, list(itertools.islice(inspected, len(outputs))))

    def _record(self, result: Result, part: _Part, inspected: Sequence[Inspected]) -> tuple[Record, set[str]]:
        marked, faults = part.marked, set[str]()
        if self._minds_paragraphs and len(split(part.read, self._config.source_language).sentences) > 1:
            faults.add("unsplit")
        record: Record = {"hypotheses": [{"text": output.text} for output in result.outputs]}
        if self._detailed:
            record = as_record(self._task, result, inspected, attention=self._attention)
        if marked or self._aligning:
            read = [word.read for word in marked.words] if marked else self._words(part.read)
            for hypothesis, output, seen in zip(record["hypotheses"], result.outputs, inspected, strict=True):
                words = aligned_words(self._task, result.line, read, result.source, output, seen)
                if marked:
                    hypothesis["text"], words = marked.restored(words, faults)
                if self._aligning:
                    hypothesis["words"] = [word.text for word in words]
                    hypothesis["word_confidences"] = rounded([word.confidence for word in words])
                    hypothesis["alignments"] = [[word.link, i] for i, word in enumerate(words) if read]
            if self._aligning:
                record["source_words"] = [word.text for word in marked.words] if marked else read
        nothing = marked.restored([], faults)[0] if marked and not result.outputs else ""
        return self._with_best(record | {"source": part.source, "text": nothing}), faults

    def _joined(self, paragraph: Paragraph, parts: Sequence[Record]) -> Record:
        """A line's i-th hypothesis is made of each part's i-th, or of its last if it has fewer."""
        count = max([1, *(len(part["hypotheses"]) for part in parts)]) if paragraph.text.strip() else 0
        record: Record = {"source": paragraph.text, "text": "", "hypotheses": []}
        for rank in range(count):
            chosen = [[{"text": part["text"]}, *part["hypotheses"][: rank + 1]][-1] for part in parts]
            whole: Record = {"text": paragraph.joined([each["text"] for each in chosen])}
            if self._detailed:
                whole |= {
                    key: round(sum(each.get(key, 0) for each in chosen), 5) for key in ("score", "log_prob")
                }
                whole["complete"] = all(each.get("complete") for each in chosen)
                for key in ("tokens", "token_log_probs", *("words", "word_confidences") * self._aligning):
                    whole[key] = [item for each in chosen for item in each.get(key, ())]
            if self._aligning:
                whole["alignments"], read, written = [], 0, 0
                for part, each in zip(parts, chosen, strict=True):
                    whole["alignments"] += [[read + i, written + j] for i, j in each.get("alignments", ())]
                    read, written = read + len(part["source_words"]), written + len(each.get("words", ()))
            record["hypotheses"].append(whole)
        if self._aligning:
            record["source_words"] = [word for part in parts for word in part["source_words"]]
        return self._with_best(record) | {"sentences": list(parts)}

    def _with_best(self, record: Record) -> Record:
        best = record["hypotheses"][0] if record["hypotheses"] else record
        views = ("words", "word_confidences", "alignments") * self._aligning
        return record | {"text": best["text"]} | {key: best.get(key, []) for key in views}

    def _minding_outputs(self, part: _Part, result: Result) -> _Part:
        """A source with no markup is looked after too, if the model has written some."""
        if self._config.keep_markup and not part.marked and any(find_markup(o.text) for o in result.outputs):
            return part._replace(marked=self._marked(part.source, (0, len(part.source)), []))
        return part

    def _opening_tag(self, line: str) -> str:
        match = self._tag.match(line)
        return match[0] if match else ""

    def _words(self, line: str) -> list[str]:
        return split_words(line[len(self._opening_tag(line)) :].strip())

    def _marked(self, text: str, span: tuple[int, int], pieces: Sequence[Piece]) -> Marked:
        bundle = self._task.bundle

        def can_copy(read: str) -> bool:
            if bundle.copies:
                return True
            lacks = any(bundle.tokenizer.lacking(read, target=side) for side in (False, True))
            return not lacks and (not (read.isascii() and read.isalpha()) or self._copies_letters)

        return Marked(text, span, pieces, can_copy)

    @functools.cached_property
    def _copies_letters(self) -> bool:
        """A small model makes a letter into some word, and does better with a gap in its source."""
        task, text = self._task, "X, Y, Z"
        [source], [ids] = task.encode([text]), task.bundle.tokenizer.encode_targets([text])
        [seen] = inspect_pairs(
            self._engine, [source.ids], [ids], task.bundle.tokenizer.specials, aligning=True
        )
        words = aligned_words(task, text, split_words(text), source, Output(text, ids, 0, 0, True), seen)
        return any(word.confidence > _LIKELY for word in words if word.text.isalpha())

    def _check_prefix(self, prefix: str) -> None:
        if self._config.keep_markup and find_markup(prefix):
            raise UserError(
                f"keep_markup writes all the markup itself, so leave it out of the prefix {prefix!r}"
            )

    def _count(self, faults: Iterable[str], number: int) -> None:
        for kind in sorted(faults):
            count, first = self._found.get(kind, (0, number))
            self._found[kind] = count + 1, first
