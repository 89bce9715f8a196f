"""Finds what decoding dropped or changed in each line, and reports each kind once, after the last."""

import logging
from typing import NamedTuple

from s2sjax.data.text_changes import TextChanges
from s2sjax.data.tokenizers.base import Source
from s2sjax.documents.translation import FinishedLine, FinishedPart
from s2sjax.inference.likelihood import Likelihood
from s2sjax.inference.task import UNKNOWN, Task, filled

_log = logging.getLogger(__name__)

_KEEPING = dict.fromkeys(
    ("special", "closed up"), "--keep-special-tokens writes outputs as the model spells them"
)
_WORDING = {
    "truncated": "Lines cut to the model's limit: {}; without --truncate they are refused",
    "blank": "Lines left blank, as the search found no output that meets the constraints: {}; loosen those",
    "unproved": "Lines whose search ran out of budget, so a better output may exist: {}; --budget raises it",
    "cut": "Outputs that reached the length limit before their end: {}; --max-length raises it",
    "copied": "Lines with a sentence of which the model can read no word, and which was copied: {}",
    "placed": "Outputs with something that the model did not write, which went where its neighbours did: {}",
    "unknown": "Outputs with an <unk>, which would be a tag and so became its source word: {}",
    "invented": "Outputs with markup that the model made up, which was left out: {}",
}


class Loss(NamedTuple):
    """One thing that a line lost."""

    where: str  # source, target or output
    kind: str
    detail: str = ""


class Tally:
    def __init__(self, task: Task) -> None:
        self._task, self._tokenizer = task, task.bundle.tokenizer
        self._texts = {"source": TextChanges(), "target": TextChanges(), "output": TextChanges()}
        self._lines: dict[str, tuple[int, int]] = {}  # by kind: how many lines, and the first
        self._terms: int | None = None

    def add_line(self, line: FinishedLine) -> list[Loss]:
        """Counts a line's losses, and returns them."""
        changes, faults = [], list[Loss]()
        for part in line.parts:
            own, truncated = self._check_source(part.result.input.text, part.result.source)
            changes += own + self._check_outputs(part)
            faults += truncated + _faults(part)
        self._count(faults, line.layout.line.number)
        if self._task.config.glossary:
            self._terms = (self._terms or 0) + sum(part.part.terms for part in line.parts)
        return list(dict.fromkeys(changes + faults))

    def add_pair(self, pair: Likelihood) -> list[Loss]:
        """Counts the losses of a pair that was scored, and returns them."""
        changes, truncated = self._check_source(pair.input.text, pair.source)
        self._count(truncated, pair.input.line)
        encoded, own = Source(pair.ids, pair.source.own_words), TextChanges()
        if pair.target is not None:
            own.check(
                self._tokenizer, pair.target.strip(), encoded, target=True, copying=self._task.bundle.copies
            )
        return changes + self._noted("target", own) + truncated

    def report(self) -> None:
        self._texts["source"].report("Sources", self._tokenizer.remedies)
        self._texts["target"].report("Targets", self._tokenizer.remedies)
        self._texts["output"].report("Outputs", _KEEPING)
        if self._terms is not None:
            _log.info(f"Terms of the glossary found in the sources: {self._terms:,}")
        for kind, (count, first) in self._lines.items():
            _log.warning(_WORDING[kind].format(f"{count:,}, from line {first:,}"))

    def _check_source(self, text: str, source: Source) -> tuple[list[Loss], list[Loss]]:
        """What the tokenizer changed, and apart from that, whether the source was cut."""
        bundle, read, own, truncated = self._task.bundle, self._task.prefixed(text), TextChanges(), []
        if text and len(source.ids) == bundle.source_limit:
            [source] = self._tokenizer.encode_sources([read])
            if len(source.ids) > bundle.source_limit:
                truncated = [Loss("source", "truncated", f"{len(source.ids) - bundle.source_limit:,} tokens")]
        if text.strip():
            own.check(self._tokenizer, read, source, copying=bundle.copies)
        return self._noted("source", own), truncated

    def _check_outputs(self, part: FinishedPart) -> list[Loss]:
        source, own = part.result.source, TextChanges()
        for output in () if self._task.allowed else part.result.outputs:
            whole = filled(
                self._tokenizer.spell(output.ids, source.own_words), [f or UNKNOWN for f in output.fills]
            )
            own.check_output(whole, output.text)
        return self._noted("output", own)

    def _noted(self, where: str, own: TextChanges) -> list[Loss]:
        if own.counts:
            self._texts[where].update(own)
        return [Loss(where, kind, example) for kind, example in own.examples.items()]

    def _count(self, faults: list[Loss], number: int) -> None:
        for kind in dict.fromkeys(fault.kind for fault in faults):
            count, first = self._lines.get(kind, (0, number))
            self._lines[kind] = count + 1, first


def _faults(part: FinishedPart) -> list[Loss]:
    result = part.result
    faults = [Loss("output", *fault) for output in part.outputs for fault in (output.faults or {}).items()]
    if result.input.text.strip() and not result.outputs:
        faults.append(Loss("output", "blank", part.part.text))
    if result.proved is False:
        faults.append(Loss("output", "unproved", part.part.text))
    return faults + [
        Loss("output", "cut", output.text[-30:]) for output in result.outputs if not output.complete
    ]
