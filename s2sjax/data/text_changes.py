"""Counts the text that is dropped or changed, and reports each kind of change once with an example.

A tokenizer's changes are found by decoding what it has encoded, so none needs to be foreseen.
"""

import logging
import unicodedata
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from s2sjax.data.text import one_line
from s2sjax.data.tokenizers.base import Source, Tokenizer, tidy

_log = logging.getLogger(__name__)

_COMMONEST = 10
_BEFORE, _AFTER = 12, 28  # characters of an example, around its first change
_WORDING = {
    "unknown": "with something that the vocabulary lacks",
    "spaces": "whose tabs, line breaks or other white space became single spaces",
    "accents": "whose accents were composed (NFC)",
    "rewritten": "that the tokenizer rewrote",
    "special": "whose special tokens were left out",
    "closed up": "whose spaces before punctuation were dropped, as the model asks",
    "one line": "whose tabs or line breaks were written as spaces",
}
_REMEDIES = {"one line": "generate --format jsonl keeps them"}


@dataclass
class TextChanges:
    counts: Counter[str] = field(default_factory=Counter)  # texts, by the kind of change
    examples: dict[str, str] = field(default_factory=dict)
    lacking: Counter[str] = field(default_factory=Counter)  # characters or words

    def add(self, kind: str, text: str, changed: str) -> None:
        self.counts[kind] += 1
        if kind not in self.examples:
            self.examples[kind] = _example(text, changed, kind)

    def check(
        self, tokenizer: Tokenizer, text: str, encoded: Source, *, target: bool = False, copying: bool = False
    ) -> None:
        """Counts what encoding has changed. Only a model that is `copying` keeps a source's own words."""
        ids, unknown, size = encoded.ids, tokenizer.specials.unknown, tokenizer.vocab_size
        if encoded.own_words and not copying:
            ids = [i if i < size else unknown for i in ids]
        if (back := tokenizer.spell(ids, encoded.own_words)) == text:
            return
        kinds = []
        if unknown in ids and (lacking := tokenizer.lacking(text, target=target)):
            self.lacking.update(lacking)
            kinds.append("unknown")
        elif tidy(back) != tidy(text):
            kinds.append("rewritten")
        if " ".join(text.split()) != text and " ".join(back.split()) == back:
            kinds.append("spaces")
        if not unicodedata.is_normalized("NFC", text) and unicodedata.is_normalized("NFC", back):
            kinds.append("accents")
        for kind in kinds or ["rewritten"]:
            self.add(kind, text, back)

    def check_output(self, whole: str, shown: str) -> None:
        """Counts an output that is `shown` as less than the `whole` that its tokens spell."""
        if whole != shown:
            is_spacing = "".join(whole.split()) == "".join(shown.split())
            self.add("closed up" if is_spacing else "special", whole, shown)

    def as_line(self, text: str, *, keep_tabs: bool = False) -> str:
        line = " ".join(text.splitlines()) if keep_tabs else one_line(text)
        if line != text:
            self.add("one line", text, line)
        return line

    def update(self, later: "TextChanges") -> None:
        self.counts.update(later.counts)
        self.lacking.update(later.lacking)
        self.examples = later.examples | self.examples

    def report(self, texts: str, remedies: Mapping[str, str] = _REMEDIES) -> None:
        """Logs a warning for each kind of change. `texts` opens it, as in "Training texts"."""
        for kind in filter(self.counts.__contains__, _WORDING):
            parts = [f"{texts} {_WORDING[kind]}: {self.counts[kind]:,}, such as {self.examples[kind]}"]
            if kind == "unknown":
                commonest = ", ".join(repr(item) for item, _ in self.lacking.most_common(_COMMONEST))
                parts.append(f"it lacks {len(self.lacking):,} in all, most often {commonest}")
            _log.warning("; ".join([*parts, remedies.get(kind, "no option of this model avoids that")]))


def _example(text: str, changed: str, kind: str) -> str:
    """Shows the text around its first change of that kind, or failing that, of any kind."""
    if kind in ("unknown", "rewritten") and tidy(text) != tidy(changed):
        text, changed = tidy(text), tidy(changed)
    elif kind in ("spaces", "accents"):
        changed = " ".join(text.split()) if kind == "spaces" else unicodedata.normalize("NFC", text)
    changes = (place for place, (old, new) in enumerate(zip(text, changed, strict=False)) if old != new)
    start = max(0, next(changes, min(len(text), len(changed))) - _BEFORE)
    shown = ascii if kind == "accents" else repr  # the two spellings look the same
    return " -> ".join(shown(each[start : start + _BEFORE + _AFTER]) for each in (text, changed))
