"""Puts a sentence's tags into its output, around the words that are aligned to theirs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from s2sjax.documents.markup import Piece


@dataclass
class Element:
    """The source words from `start` to `end`. A tag that is missing is in another sentence, or nowhere."""

    opening: Piece | None
    start: int
    end: int = 0
    closing: Piece | None = None
    children: list["Element"] = field(default_factory=list)


def tag_tree(tags: Sequence[tuple[int, Piece]], length: int) -> Element:
    """Nests the tags, each given with the number of words before it. Even faulty ones keep their order."""
    path = [root := Element(None, 0, length)]
    for at, tag in tags:
        if tag.kind != "close":
            path[-1].children.append(element := Element(tag, at, at if tag.kind == "void" else length))
            path += [element] * (tag.kind == "open")
            continue
        while (element := path[-1]).opening and element.opening.name != tag.name:
            path.pop().end = at
        if element is root:
            root.children = [Element(None, 0, at, tag, root.children)]
        else:
            element.end, element.closing = at, tag
            path.pop()
    return root


def parting(weights: np.ndarray, start: int, end: int) -> np.ndarray:
    """Scores each place in an output by how well it parts the source's words before `start` from the rest.

    The words from `start` to `end` do not count, and their nearest neighbours count most.
    """
    places = np.arange(weights.shape[1])
    pull = np.where(places < start, 1 / np.maximum(start - places, 1), -1 / np.maximum(places - end + 1, 1))
    return np.append(0, np.cumsum(weights @ pull))


def placed_tags(parent: Element, weights: np.ndarray, first: int, last: int) -> Iterator[tuple[int, Piece]]:
    """Each tag inside an element that covers these words of the output, with the word that it stands before.

    A child takes the free run of words that is most aligned to its own. So tags nest as in the source,
    and siblings may change places.
    """
    starts, ends = np.ogrid[first : last + 1, first : last + 1]
    is_free, spans = starts <= ends, []

    def opens_before(child: Element) -> bool:
        return child.opening is None

    def closes_after(child: Element) -> bool:
        return child.opening is not None and child.opening.kind == "open" and child.closing is None

    def turn(child: Element) -> tuple[bool, bool, int]:
        return (
            not (opens_before(child) or closes_after(child)),
            child.start == child.end,
            child.end - child.start,
        )

    for child in sorted(parent.children, key=turn):
        if child.start == child.end:
            inside = parting(weights, child.start, child.end)[first : last + 1]
            gain = inside[:, None] - 1e6 * (ends - starts)
            gain += 1e3 * ((child.start == parent.start) * (starts == first))
            gain += 1e3 * ((child.end == parent.end) * (ends == last))
        elif (child.start, child.end) == (parent.start, parent.end):
            gain = ends - starts
        else:
            share = weights[first:last, child.start : child.end].sum(1) - weights[first:last].sum(1) / 2
            inside = np.append(0, np.cumsum(share))
            gain = inside - inside[:, None] - 1e6 * (starts == ends)
        allowed = is_free & ((starts == first) | (not opens_before(child)))
        allowed &= (ends == last) | (not closes_after(child))
        start, end = (
            first + int(i) for i in np.unravel_index(np.where(allowed, gain, -np.inf).argmax(), gain.shape)
        )
        is_free = is_free & ((ends <= start) | (starts >= end))
        spans.append((closes_after(child) - opens_before(child), start, end, child.opening or (), child))
    for _, start, end, _, child in sorted(spans, key=lambda span: span[:4]):
        if child.opening:
            yield start, child.opening
        yield from placed_tags(child, weights, start, end)
        if child.closing:
            yield end, child.closing
