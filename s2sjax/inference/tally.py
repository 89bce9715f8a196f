"""Counts what decoding drops or changes, to report each kind once, after the last line."""

import logging
from collections.abc import Iterable

from s2sjax.data.losses import Losses
from s2sjax.data.tokenizers.base import Source
from s2sjax.inference.decoding import Result
from s2sjax.inference.task import Task

_log = logging.getLogger(__name__)

_KEEPING = dict.fromkeys(
    ("special", "closed up"), "--keep-special-tokens writes outputs as the model spells them"
)


class Tally:
    def __init__(self, task: Task) -> None:
        self._task, self._tokenizer = task, task.bundle.tokenizer
        self._sources, self._targets, self._outputs = Losses(), Losses(), Losses()
        self._lines = self._terms = self._pairs = 0
        self._limited: dict[str, tuple[int, int]] = {}  # by the kind of limit: how many lines, and the first

    def add_results(self, results: Iterable[Result]) -> None:
        for line, source, outputs in results:
            self._add_source(line, source)
            self._terms += len(self._task.glossary.find(line)) if self._task.glossary else 0
            if line.strip() and not outputs:
                self._count("blank")
            if any(not output.complete for output in outputs):
                self._count("cut")
            for output in () if self._task.config.keep_special_tokens else outputs:
                self._outputs.check_output(self._tokenizer, output.ids, source.own_words)

    def add_pair(self, line: str, source: Source, target: str, ids: list[int]) -> None:
        self._pairs += 1
        self._add_source(line, source)
        encoded, copying = Source(ids, source.own_words), self._task.bundle.copies
        self._targets.check(self._tokenizer, target.strip(), encoded, target=True, copying=copying)

    def report(self) -> None:
        self._sources.report("Sources", self._tokenizer.remedies)
        self._targets.report("Targets", self._tokenizer.remedies)
        self._outputs.report("Outputs", _KEEPING)
        if self._task.glossary and not self._pairs:
            _log.info(f"Terms of the glossary found in the sources: {self._terms:,}")
        unit = "sentence" if self._task.config.split_sentences or self._task.config.keep_markup else "line"
        wording = {
            "truncated": (
                f"{unit.title()}s cut to {self._task.bundle.source_limit:,} tokens",
                "without --truncate they are refused",
            ),
            "blank": (f"{unit.title()}s left blank, as no output meets the constraints", "loosen those"),
            "cut": ("Outputs that reached the length limit before their end", "--max-length raises it"),
        }
        for kind, (count, first) in self._limited.items():
            what, remedy = wording[kind]
            _log.warning(f"{what}: {count:,}, from {unit} {first:,}; {remedy}")

    def _add_source(self, line: str, source: Source) -> None:
        self._lines += 1
        bundle, text = self._task.bundle, self._task.prefixed(line)
        if len(source.ids) == bundle.source_limit:  # and so perhaps cut, which is no loss of the tokenizer's
            [source] = self._tokenizer.encode_sources([text])
            if len(source.ids) > bundle.source_limit:
                self._count("truncated")
        if line.strip():
            self._sources.check(self._tokenizer, text, source, copying=bundle.copies)

    def _count(self, kind: str) -> None:
        count, first = self._limited.get(kind, (0, self._lines))
        self._limited[kind] = count + 1, first
