"""Runs lines through the generator, and makes each line's outputs whole again."""

import asyncio
import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from s2sjax.data.glossary import read_glossary
from s2sjax.documents import numbers
from s2sjax.documents.alignments import Word, aligned_words, split_words
from s2sjax.documents.lines import Cutter, Layout, Line, Part
from s2sjax.documents.restoration import Restoration, has_inventions
from s2sjax.documents.sentence import Sentence
from s2sjax.documents.spelling import Spelling
from s2sjax.documents.terms import glossary_of
from s2sjax.inference.generator import Generator
from s2sjax.inference.inspection import inspected
from s2sjax.inference.results import Input, Output, Result
from s2sjax.inference.task import Task


class Finished(NamedTuple):
    """One output of a part, with all that was carried past the model back in it."""

    text: str
    words: Sequence[Word] = ()  # only if they have been aligned
    faults: dict[str, str] | None = None  # by kind, an example of what the model got wrong


class FinishedPart(NamedTuple):
    part: Part
    result: Result
    outputs: list[Finished]  # one for each of the result's, or a single one if the model wrote nothing
    source_words: Sequence[str]


class FinishedLine(NamedTuple):
    layout: Layout
    parts: list[FinishedPart]

    @property
    def texts(self) -> list[str]:
        """The line's outputs, best first. The i-th joins each part's i-th, or its last if it has fewer."""
        if self.layout.paragraph is None:
            [only] = self.parts
            return [output.text for output in only.outputs[: len(only.result.outputs)]]
        count = max([1, *(len(part.outputs) for part in self.parts)]) if self.layout.line.text.strip() else 0
        ranks = ([part.outputs[: rank + 1][-1].text for part in self.parts] for rank in range(count))
        return list(map(self.layout.paragraph.joined, ranks))


class Documents:
    """Decodes lines under one task. With `detailed`, every output is inspected, as a record needs."""

    def __init__(self, generator: Generator, task: Task, *, detailed: bool = False) -> None:
        config = task.config
        self._generator, self._task, self._detailed = generator, task, detailed
        self._aligning = detailed and config.alignments
        self._spelling = Spelling(generator, task)
        terms = config.glossary
        if isinstance(terms, str):  # read for each call, so that a change to the file counts
            source, target = task.languages
            terms = read_glossary(terms, source_language=source, target_language=target)
        self._cutter = Cutter(task, self._spelling, None if terms is None else glossary_of(terms))

    def check(self, lines: Iterable[Line]) -> None:
        """Refuses now what decoding would, so that a fault in the last line costs no work."""
        task = self._task
        for line in lines:
            if task.config.glossary or line.target_prefix or not task.is_short(line.text):
                inputs = [part.input for part in self._cutter.cut(line).parts]
                task.sources([given for given in inputs if not task.is_short(given.text)])
                for given in inputs:
                    task.constraints(given)

    def run(self, lines: Iterable[Line]) -> Iterator[FinishedLine]:
        """Yields each line when it is finished. An iterator is taken for a live stream."""
        layouts: deque[Layout] = deque()

        def inputs() -> Iterator[Input]:
            for line in lines:
                layouts.append(layout := self._cutter.cut(line))
                yield from self._inputs(layout)

        results = self._generator.run(self._task, inputs(), live=isinstance(lines, Iterator))
        with contextlib.closing(results):  # type: ignore[type-var]
            yield from self._joined(layouts, results)

    async def run_async(self, lines: Sequence[Line]) -> list[FinishedLine]:
        layouts = await asyncio.to_thread(lambda: deque(map(self._cutter.cut, lines)))
        inputs = [given for layout in layouts for given in self._inputs(layout)]
        results = await self._generator.run_async(self._task, inputs)
        return await asyncio.to_thread(lambda: list(self._joined(layouts, iter(results))))

    def _inputs(self, layout: Layout) -> list[Input]:
        """One input for each part. A line with none gets a blank one, to keep its place among the results."""
        inputs = [part.input for part in layout.parts] or [Input("", layout.line.number)]
        return [
            given._replace(inspect=self._detailed, align=given.align or self._aligning) for given in inputs
        ]

    def _joined(self, layouts: deque[Layout], results: Iterator[Result]) -> Iterator[FinishedLine]:
        for first in results:
            layout = layouts.popleft()
            own = [first, *itertools.islice(results, max(0, len(layout.parts) - 1))]
            yield FinishedLine(
                layout, list(map(functools.partial(self._finished, layout), layout.parts, own))
            )

    def _finished(self, layout: Layout, part: Part, result: Result) -> FinishedPart:
        """Puts back into a part's outputs what was carried past the model."""
        sentence = part.sentence
        if sentence is None and any(self._is_damaged(layout, part, output) for output in result.outputs):
            sentence = Sentence(part.text, [], self._spelling, respell=False)
            if not result.input.align:
                result = result._replace(input=result.input._replace(align=True))
                [result] = inspected(self._generator.engine(self._task), [result])
        align = functools.partial(aligned_words, self._task, result)
        if sentence is None:
            words = split_words(part.text) if self._aligning else []
            outputs = [Finished(o.text, align(o, words) if self._aligning else ()) for o in result.outputs]
            return FinishedPart(part, result, outputs or [Finished("")], words)

        read, words = [word.read for word in sentence.words], [word.text for word in sentence.words]
        if not result.input.text:
            return FinishedPart(part, result, [Finished(sentence.copied, (), {"copied": part.text})], words)
        prefix = result.input.target_prefix.strip() or self._task.config.target_prefix
        restore = functools.partial(Restoration, sentence, prefix=prefix, keep_numbers=layout.translates)
        restored = [restore(align(output, read)) for output in result.outputs] or [restore([])]
        return FinishedPart(part, result, [Finished(r.text, r.output, r.faults) for r in restored], words)

    def _is_damaged(self, layout: Layout, part: Part, output: Output) -> bool:
        """Whether the output of a plain sentence has a wrong number, or markup that the model made up."""
        wanted = [match[1] for match in numbers.long_numbers(part.text) if layout.translates]
        is_wrong = bool(wanted and numbers.missing(wanted, output.text))
        return is_wrong or (layout.keeps_markup and has_inventions(output.text))
