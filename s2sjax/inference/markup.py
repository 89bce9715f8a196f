"""Takes markup out of a text, and puts it into the output where the word alignment says.

A model reads no tag, a letter in place of each placeholder, and the character that an entity means. So it
needs no token for any of them, and can neither change, drop nor repeat one.
"""

import html
import html.entities
import itertools
import string
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import regex

from s2sjax.inference.alignments import LETTER, UNKNOWN, WORD, Word

MOST_TAGS = 400  # in one sentence, since placing them recurses

_MARKUP = regex.compile(
    r"""
    (?P<block>
        <!--.*?--> | <!\[CDATA\[ | \]\]> | <![A-Za-z][^<>]*+> | <\?.*?\?>
      | (?i:<(?P<raw>script|style|pre|svg)(?&attributes)(?<!/)>.*?</(?P=raw)>)
      | \{%.*?%\} | <%(?!=).*?%> | \{\{(?:[\#/^][^{}]*+|else)\}\} | (?<!\\)(?:\\[nrt])++ )
  | (?P<address> <(?:(?&url)|(?&email))> | (?&url) | (?&email) | \b[A-Z]:\\[^\s<>"]*(?<![.,;:!?)]) )
  | (?P<placeholder>
        (?i:<(?P<code>code|kbd|samp|var|math|ph|bpt|ept|xliff:g)(?&attributes)(?<!/)>.*?</(?P=code)>)
      | `[^`\s][^`\n]*+` | <%.*?%> | [$%\#]?(?&braces) | (?<![\w$])\$[A-Za-z_]\w*+ | %[A-Z_][A-Z_\d]++%
      | (?<!\d)(?&printf) | (?&printf)(?!\w) | (?<![\d%])%\d(?![\d$]) | %% )
  | (?P<tag>
        <(?P<closes>/)?(?P<name>[A-Za-z_][\w:.-]*+|\d++(?=/?>))(?&attributes)>
      | \[(?=[^\[\]]*+\]\((?&target)\)) | (?P<closes>\])\((?&target)\) )
  | (?P<entity> &(?:[A-Za-z][A-Za-z\d]*+|\#[0-9]{1,7}|\#[xX][0-9A-Fa-f]{1,6}); )
    (?(DEFINE)
        (?P<attributes> \s(?:"[^"]*+"|'[^']*+'|[^<>"'])*+ | \s[^<>]*+ | /? )
        (?P<braces> \{(?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\})*+\} )
        (?P<printf> %(?:\d++\$|\(\w++\))?[-+\#]?\d*+(?:\.\d++)?(?:ll?|hh?|z)?[sdifuxXeEgGcpr@] )
        (?P<target> (?:[^()\s]|\([^()\s]*+\))++(?:\ "[^"]*+")? )
        (?P<email> (?<![\p{Latin}\d_.+%-])[\p{Latin}\d_][\p{Latin}\d_.+%-]*+
            @[\p{Latin}\d-]++(?:\.[\p{Latin}\d-]++)++ )
        (?P<url> (?<![A-Za-z0-9])(?:[A-Za-z][A-Za-z0-9]*+://|www\.|mailto:)
            (?:[[^\s<>"`\\(){}\[\]]--[\p{P}--\p{ASCII}]] | \([^\s()<>]*+\) | \[[^\s\[\]<>]*+\] | (?&braces))+
            (?<![.,;:!?']) )
    )""",
    regex.V1 | regex.VERBOSE | regex.DOTALL,
)
_BLOCKS = regex.compile(  # the elements of HTML that no sentence runs through
    r"address|article|aside|blockquote|body|br|caption|d[dlt]|details|div|fieldset|figcaption|figure|footer"
    r"|form|h[1-6r]|head|header|html|legend|li|main|meta|nav|[ou]l|option|p|pre|script|section|select|style"
    r"|summary|t[dhr]|table|tbody|textarea|tfoot|thead|title"
)
_VOID = frozenset({"area", "col", "embed", "img", "input", "track", "wbr"})
_JOINING = regex.compile(rf"{LETTER}|\p{{N}}", regex.V1)  # two of these side by side are in one word
_QUOTE = r"\p{Quotation_Mark}"
_BEFORE_A_PAUSE = regex.compile(r"(?:<[^<>]*>)*(?:[\s.,;:!?]|$)")


class Piece(NamedTuple):
    """One piece of markup, and its place in a line."""

    start: int
    end: int
    kind: str  # block, open, close, void, address, placeholder or entity
    name: str = ""  # of a tag; for an entity, the character that it means

    @property
    def is_tag(self) -> bool:
        return self.kind in ("block", "open", "close", "void")


def find_markup(line: str) -> list[Piece]:
    pieces: list[Piece] = []
    for match in _MARKUP.finditer(line):
        kind = next(kind for kind in ("block", "address", "placeholder", "tag", "entity") if match[kind])
        name = (match["name"] or "").lower()
        if kind == "tag":
            void = match[0].endswith("/>") or name in _VOID
            kind = "close" if match["closes"] else "void" if void else "open"
            kind = "block" if _BLOCKS.fullmatch(name) else kind
        elif kind == "entity":
            name = html.unescape(match[0]) if "#" in match[0] else html.entities.html5.get(match[0][1:], "")
            kind = kind if name else "placeholder"
        # As in <name>Tea</name><note>Hot</note>, whose texts would otherwise run together.
        meets = kind == "open" and pieces and pieces[-1][1:3] == (match.start(), "close")
        if meets and line[match.end() : match.end() + 1].isupper():
            pieces[-1], kind = pieces[-1]._replace(kind="block"), "block"
        pieces.append(Piece(match.start(), match.end(), kind, name))
    return pieces


def masked(line: str, pieces: Sequence[Piece], word: str) -> str:
    """The line as prose of the same length. Each placeholder is `word`, with its last letter drawn out."""
    characters = list(line)
    for start, end, kind, name in pieces:
        shown = name if kind == "entity" else word if kind in ("address", "placeholder") else ""
        filler = " " if kind == "entity" else shown[-1:] or " "
        characters[start:end] = shown.ljust(end - start, filler)[: end - start]
    return "".join(characters)


class SourceWord(NamedTuple):
    before: str  # white space
    text: str
    read: str  # what the model reads in its place, which may be nothing
    kind: str = "word"  # or that of its piece


@dataclass
class _Element:
    """The source words from `start` to `end`. A tag that is missing is in another sentence, or nowhere."""

    opening: Piece | None
    start: int
    end: int = 0
    closing: Piece | None = None
    children: list["_Element"] = field(default_factory=list)


class Marked:
    """A sentence of a line, as its words and a tree of its tags. `text` is what the model reads."""

    def __init__(
        self, line: str, span: tuple[int, int], pieces: Sequence[Piece], can_copy: Callable[[str], bool]
    ) -> None:
        self._line, (cursor, end) = line, span
        self.words: list[SourceWord] = []
        tags, before = [], ""
        taken = {word for _, word in WORD.findall(masked(line[cursor:end], _moved(pieces, -cursor), ""))}
        stand_ins = (letters for letters in _stand_ins() if letters not in taken)
        for piece in [*pieces, None]:
            stretch = line[cursor : piece.start if piece else end]
            for match in WORD.finditer(stretch):
                self.words.append(SourceWord(before or match[1], match[2], match[2]))
                before = ""
            before = before or stretch[len(stretch.rstrip()) :]
            if piece and piece.is_tag:
                tags.append((len(self.words), piece))
            elif piece:
                read = piece.name if piece.kind == "entity" else next(stand_ins)
                legible = read.isprintable() and not read.isspace() and can_copy(read)
                self.words.append(SourceWord(before, self._spelt(piece), read * legible, piece.kind))
                before = ""
            cursor = piece.end if piece else end
        self._tree, self.text = _tree(tags, len(self.words)), _as_read(self.words)

    def restored(self, output: Sequence[Word], faults: set[str]) -> tuple[str, list[Word]]:
        """The output with all the markup in it, and its words. `faults` gets what the model got wrong."""
        words: list[Word] = []
        for word in output:
            if word.text == UNKNOWN:  # which would be taken for a tag
                faults.add("unknown")
                word = word._replace(text=self.words[word.link].read)
            words.append(word)
        wanted = [place for place, word in enumerate(self.words) if word.kind != "word"]
        # Entities come last, since they are looked for inside words.
        by_kind = sorted(wanted, key=lambda place: self.words[place].kind == "entity")
        missing = [place for place in by_kind if not self._replace(words, place)]
        words = self._without_inventions(words, faults)
        for place in sorted(missing):
            if self.words[place].kind != "entity" or self.words[place].read:
                faults.add("placed")
            self._insert(words, place)
        words = self._spaced(words)
        scores = np.array([word.weights * (10 if _is_kept(word) else 1) for word in words])
        placed = _placed(self._tree, scores.reshape(len(words), len(self.words)), 0, len(words))
        return self._written(words, placed), words

    def _spelt(self, piece: Piece) -> str:
        return self._line[piece.start : piece.end]

    def _kept(self, place: int, before: str, confidence: float) -> Word:
        weights = (np.arange(len(self.words)) == place).astype(float)
        return _Kept(before, self.words[place].text, confidence, weights)

    def _replace(self, words: list[Word], place: int) -> bool:
        """Puts a piece where the model wrote what it read for it, if it did."""
        _, _, read, kind = self.words[place]
        if not read:
            return False
        pattern = _QUOTE if regex.fullmatch(_QUOTE, read) else regex.escape(read)
        if kind != "entity":
            pattern = rf"^{read}(?=\p{{Ll}}*$)"  # as in "Xs Konto"
        found = {
            i: match
            for i, word in enumerate(words)
            if not _is_kept(word) and (match := regex.search(pattern, word.text))
            if kind == "entity" or word.text == read or word.link == place
        }
        if not found:
            return False
        best = max(found, key=lambda i: (words[i].text == read, words[i].weights[place]))
        word, (start, end) = words[best], found[best].span()
        parts = [
            word._replace(text=word.text[:start]),
            self._kept(place, "" if start else word.before, word.confidence),
            word._replace(before="", text=word.text[end:]),
        ]
        words[best : best + 1] = [part for part in parts if part.text]
        if kind != "entity":
            words[:] = _without(words, lambda _, word: word.text == read and word.link == place)
        return True

    def _without_inventions(self, words: list[Word], faults: set[str]) -> list[Word]:
        """Markup that the model made up would break a page or a format string. A new address would not."""
        own = {word.text for word in self.words}
        while True:
            texts = [word.before + ("¤" if _is_kept(word) else word.text) for word in words]
            text, ends = "".join(texts), np.cumsum([*map(len, texts)])
            invented = {
                i
                for start, end, kind, _ in find_markup(text)
                if end in ends and (kind != "address" or text[start:end] in own)
                for i in range(ends.searchsorted(start, "right"), ends.searchsorted(end) + 1)
            }
            if not invented:
                return words
            faults.add("invented")
            words = _without(words, lambda i, word: i in invented and not _is_kept(word))  # noqa: B023

    def _insert(self, words: list[Word], place: int) -> None:
        """Between the words that stand for its neighbours, and joined to the side that it was joined to."""
        weights = np.array([word.weights for word in words]).reshape(len(words), len(self.words))
        at = int(_parting(weights, place, place + 1).argmax())
        before, spelt, _, kind = self.words[place]
        after = "".join(word.before for word in self.words[place + 1 : place + 2])
        if kind != "entity":
            before, after = before or " " * bool(at and _is_wordlike(words[at - 1])), " "
        if at < len(words):
            opens = not after and (before or not place or html.unescape(spelt).isspace())
            space = "" if opens else words[at].before or after * _is_wordlike(words[at])
            words[at] = words[at]._replace(before=space)
        words.insert(at, self._kept(place, before, 0.0))

    def _spaced(self, words: list[Word]) -> list[Word]:
        """A piece touches a word that it touched in the source, and nothing that would become part of it."""
        touching = {(a.text, b.text) for a, b in itertools.pairwise(self.words) if not b.before}
        words = [word._replace(before=word.before * bool(i)) for i, word in enumerate(words)]
        for i, pair in enumerate(itertools.pairwise(words), 1):
            if (
                (pair[0].text, pair[1].text) in touching
                and any(map(_is_kept, pair))
                and all(map(_is_wordlike, pair))
            ):
                words[i] = words[i]._replace(before="")
        for i, word in enumerate(words):
            if _is_kept(word):
                lead, trail = _touching(words, i)
                is_address = self.words[word.link].kind == "address"
                if is_address and trail:
                    right = words[i + 1]
                    is_new = (word.text, right.text) not in touching and (
                        _is_kept(right) or trail[0].isalnum()
                    )
                    if is_new or not _stays_whole(word.text, trail):
                        words[i + 1] = right._replace(before=" ")
                grows = any(start < len(lead) < end for start, end, *_ in find_markup(lead + word.text))
                if grows or (is_address and regex.search(r"[\w.+-]$", lead)):
                    words[i] = word._replace(before=" ")
        return words

    def _written(self, words: Sequence[Word], tags: Iterator[tuple[int, Piece]]) -> str:
        """A tag that opens goes after the space between two words, and one that closes before it."""
        by_place = {at: [tag for _, tag in group] for at, group in itertools.groupby(tags, lambda t: t[0])}
        text = ""
        for at, (space, word) in enumerate([*(word[:2] for word in words), ("", "")]):
            for tag in by_place.get(at, ()):
                is_apart = tag.kind != "close" and self._line[tag.start - 1 : tag.start].isspace()
                if is_apart and _BEFORE_A_PAUSE.match(self._line, tag.end):  # as in "Press <img> now"
                    text += " " * bool(text.strip() and not text[-1].isspace())
                elif is_apart or tag.kind == "open":
                    text, space = text + space, ""
                text += self._spelt(tag)
            text += space + word
        return text


class _Kept(Word):
    """A word that is a piece of the source's markup."""


def _is_kept(word: Word) -> bool:
    return isinstance(word, _Kept)


def _is_wordlike(word: Word) -> bool:
    return _is_kept(word) or bool(_JOINING.match(word.text))


def _moved(pieces: Sequence[Piece], by: int) -> list[Piece]:
    return [piece._replace(start=piece.start + by, end=piece.end + by) for piece in pieces]


def _stand_ins() -> Iterator[str]:
    yield from "XYZ"
    for size in itertools.count(1):
        yield from ("X" + "".join(rest) for rest in itertools.product(string.ascii_uppercase, repeat=size))


def _as_read(words: Sequence[SourceWord]) -> str:
    """A stand-in is a word of its own, and what is not read still parts its neighbours."""
    text, space, apart = "", "", False
    for before, spelt, read, kind in words:
        is_placeholder, space = kind in ("address", "placeholder"), space or before
        if not read:
            is_invisible = kind == "entity" and unicodedata.category(html.unescape(spelt)[0]) == "Cf"
            apart, space = apart or is_placeholder, space or " " * (kind == "entity" and not is_invisible)
            continue
        if (apart or is_placeholder) and _JOINING.match(text[-1:]) and _JOINING.match(read):
            space = space or " "
        text, space, apart = text + space + read, "", is_placeholder
    return text.strip()


def _without(words: Sequence[Word], is_dropped: Callable[[int, Word], bool]) -> list[Word]:
    kept, space = [], ""
    for i, word in enumerate(words):
        if is_dropped(i, word):
            space = space or word.before
        else:
            kept.append(word._replace(before=word.before or space * _is_wordlike(word)))
            space = ""
    return kept


def _touching(words: Sequence[Word], i: int) -> tuple[str, str]:
    """The text on each side of a word, as far as the next space."""
    first = next(j for j in range(i, -1, -1) if words[j].before or not j)
    after = itertools.takewhile(lambda word: not word.before, words[i + 1 :])
    return "".join(word.text for word in words[first:i]), "".join(word.text for word in after)


def _stays_whole(piece: str, trail: str) -> bool:
    return (match := _MARKUP.match(piece + trail)) is not None and match[0] == piece


def _tree(tags: Sequence[tuple[int, Piece]], length: int) -> _Element:
    """Each tag comes with the number of words before it. Whatever their faults, their order is kept."""
    path = [root := _Element(None, 0, length)]
    for at, tag in tags:
        if tag.kind != "close":
            path[-1].children.append(element := _Element(tag, at, at if tag.kind == "void" else length))
            path += [element] * (tag.kind == "open")
            continue
        while (element := path[-1]).opening and element.opening.name != tag.name:
            path.pop().end = at
        if element is root:
            root.children = [_Element(None, 0, at, tag, root.children)]
        else:
            element.end, element.closing = at, tag
            path.pop()
    return root


def _parting(weights: np.ndarray, start: int, end: int) -> np.ndarray:
    """For each place in an output, how well it parts the source words before `start` from those from `end`
    on. The nearest of them count most."""
    places = np.arange(weights.shape[1])
    pull = np.where(places < start, 1 / np.maximum(start - places, 1), -1 / np.maximum(places - end + 1, 1))
    return np.append(0, np.cumsum(weights @ pull))


def _placed(parent: _Element, weights: np.ndarray, first: int, last: int) -> Iterator[tuple[int, Piece]]:
    """Each tag inside an element that covers these words of the output, with the word that it stands before.

    A child takes the free run of words that is most aligned to its own. So tags nest as in the source,
    and siblings may change places.
    """
    starts, ends = np.ogrid[first : last + 1, first : last + 1]
    is_free, spans = starts <= ends, []

    def opens_before(child: _Element) -> bool:
        return child.opening is None

    def closes_after(child: _Element) -> bool:
        return child.opening is not None and child.opening.kind == "open" and child.closing is None

    def turn(child: _Element) -> tuple[bool, bool, int]:
        return (
            not (opens_before(child) or closes_after(child)),
            child.start == child.end,
            child.end - child.start,
        )

    for child in sorted(parent.children, key=turn):
        if child.start == child.end:
            inside = _parting(weights, child.start, child.end)[first : last + 1]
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
        yield from _placed(child, weights, start, end)
        if child.closing:
            yield end, child.closing
