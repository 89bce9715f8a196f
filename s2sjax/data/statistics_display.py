"""Lays a corpus's statistics out as plain text."""

import math
import statistics
import unicodedata
from collections import Counter
from collections.abc import Sequence

from s2sjax.data.statistics import LONG_WORDS, ODD_RATIO, Overlap, Summary

_SAMPLE_WIDTH = 100
_BAR_WIDTH = 40
_EXAMPLES = 5


def format_summary(summary: Summary) -> str:
    samples = [
        f"{number:>8}  source  {_one_line(pair.source)}\n{'':>8}  target  {_one_line(pair.target)}"
        for number, pair in summary.samples.items()
    ]
    faults = [
        _fault("empty on either side", summary.empty),
        _fault("duplicate", summary.duplicate),
        _fault("copy of its source", summary.copy),
        _fault(f"over {LONG_WORDS} words", summary.over_long),
        _fault(f"odd length ratio ({ODD_RATIO}x off)", summary.odd_ratio),
    ]
    sections = [
        [f"{len(summary.source_lengths):,} pairs"],
        samples,
        _histogram("Source", summary.source_lengths),
        _histogram("Target", summary.target_lengths),
        faults,
    ]
    return "\n\n".join("\n".join(lines) for lines in sections)


def format_overlap(name: str, overlap: Overlap) -> str:
    counts = {
        "same pair": overlap.same_pair,
        "but for case or punctuation": overlap.similar_pair,
        "the other way round": overlap.reversed_pair,
        "same source": overlap.same_source,
    }
    lines = [f"  {label:<28}{count:>8,}  {count / overlap.pairs:.1%}" for label, count in counts.items()]
    return "\n".join([f"Overlap with the {overlap.pairs:,} pairs of {name}", *lines])


def _histogram(side: str, lengths: Sequence[int]) -> list[str]:
    """Each bar spans twice the lengths of the one before, so an outlier adds only a few lines."""
    counts = Counter(length.bit_length() for length in lengths)
    lines = [f"{side} words: median {statistics.median(lengths):g}, longest {max(lengths):,}"]
    for bits in range(min(counts), max(counts) + 1):
        span = f"{2 ** (bits - 1)}-{2**bits - 1}" if bits > 1 else str(bits)
        bar = "#" * math.ceil(_BAR_WIDTH * counts[bits] / max(counts.values()))
        lines.append(f"{span:>11}  {counts[bits]:>9,}  {bar}".rstrip())
    return lines


def _fault(label: str, numbers: Sequence[int]) -> str:
    examples = ", ".join(map(str, numbers[:_EXAMPLES])) + (", ..." if len(numbers) > _EXAMPLES else "")
    return f"{label:<30}{len(numbers):>8,}" + (f"  pair {examples}" if numbers else "")


def _one_line(text: str) -> str:
    """Shortened, with control characters spelled out so that they cannot act on the terminal."""
    shown = "".join(
        repr(char)[1:-1] if unicodedata.category(char) in ("Cc", "Zl", "Zp") else char
        for char in text[:_SAMPLE_WIDTH]
    )
    return shown + "..." * (len(text) > _SAMPLE_WIDTH)
