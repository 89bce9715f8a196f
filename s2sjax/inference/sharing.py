"""Lets several hosts decode one input, each its own part. All make the same calls, and get all results."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from s2sjax.inference.generator import Generator, checked_lines
from s2sjax.inference.records import Record
from s2sjax.parallel import hosts


def shared(generator: Generator) -> Generator:
    return generator if hosts.count() == 1 else _Shared(generator)


class _Shared(Generator):
    def __init__(self, own: Generator) -> None:
        vars(self).update(vars(own), _engine=own._engine)  # which may let go of the original weights

    def stream(self, texts: Iterable[str], **options: Any) -> Iterator[list[str]]:
        lines = list(checked_lines(texts, options.pop("target_prefixes", None)))
        return divided(partial(super().stream, **options), lines)

    def records(self, texts: Iterable[str], **options: Any) -> Iterator[Record]:
        lines = list(checked_lines(texts, options.pop("target_prefixes", None)))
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
