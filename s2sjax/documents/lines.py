"""Cuts each line into the sentences that a model can take, and says how to put their outputs together."""

import bisect
import html
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from s2sjax.data.languages import T5_TRANSLATION
from s2sjax.data.sentences import Paragraph, split
from s2sjax.documents.markup import Piece, find_markup, masked
from s2sjax.documents.restoration import has_inventions
from s2sjax.documents.sentence import Sentence
from s2sjax.documents.spelling import Spelling, shouted
from s2sjax.documents.terms import Glossary
from s2sjax.errors import UserError
from s2sjax.inference.phrases import can_write
from s2sjax.inference.results import Input
from s2sjax.inference.task import Task, check_characters

MOST_PIECES = 400  # in one sentence, since placing tags recurses, and each piece is looked for in every word


class Line(NamedTuple):
    """A line as the caller gave it."""

    number: int
    text: str
    target_prefix: str = ""
    on_text: Callable[[str], object] | None = None


class Part(NamedTuple):
    """A sentence, or where sentences are not split, all the text from one block tag to the next."""

    text: str  # as the line has it
    input: Input
    sentence: Sentence | None  # None if the model reads the text as it is
    terms: int = 0  # how many of the glossary's it holds


class Layout(NamedTuple):
    """A line's parts, and how it is treated."""

    line: Line
    parts: list[Part]
    paragraph: Paragraph | None  # None if the line is decoded whole
    translates: bool
    keeps_markup: bool


class Cutter:
    """Lays out lines for one task."""

    def __init__(self, task: Task, spelling: Spelling, glossary: Glossary | None) -> None:
        self._task, self._config, self._spelling, self._glossary = task, task.config, spelling, glossary
        tags = "|".join(map(re.escape, sorted(task.bundle.tokenizer.tags, key=len, reverse=True)))
        self._tag = re.compile(rf"(\s*({tags}) ?)?" if tags else "")
        self._reads_prefixes = task.bundle.family == "t5" and task.config.translation is None
        self._reads_prefixes &= not (task.config.raw or task.config.prefix)

    def opening(self, text: str) -> str:
        """What starts a line to tell the model what to do: a tag such as <2de>, or T5's own prefix."""
        match = (self._reads_prefixes and T5_TRANSLATION.match(text)) or self._tag.match(text)
        return match[0] if match else ""

    def cut(self, line: Line) -> Layout:
        """Cuts a line into parts. Its opening goes before each, and its target prefix to the first."""
        config, opening = self._config, self.opening(line.text)
        text, lead = line.text[len(opening) :], opening.strip() + " " * bool(opening)
        translates = self._task.translates or bool(self._reads_prefixes and T5_TRANSLATION.match(opening))
        splits = translates if config.split_sentences is None else config.split_sentences
        keeps_markup = config.keep_markup
        if keeps_markup is None:
            keeps_markup = translates and not config.keep_special_tokens
        if not (splits or keeps_markup or translates):
            part = self._part(line, 0, opening, text, [], translates=False, escapes=False)
            if config.n_best == self._task.search.beams == 1 and self._task.search.strategy != "beam":
                part = part._replace(input=part.input._replace(on_text=line.on_text))
            return Layout(line, [part], None, translates, keeps_markup)

        pieces = find_markup(text) if keeps_markup else []
        for prefix in (config.target_prefix, line.target_prefix) if keeps_markup else ():
            if has_inventions(prefix):
                raise UserError(f"markup is copied from the source, so leave it out of the prefix {prefix!r}")
        spans = list(self._spans(text, pieces, splits=splits, skips=translates or keeps_markup))
        starts, parts = [piece.start for piece in pieces], list[Part]()
        escapes = any(text[piece.start] in "<&" and piece.kind != "placeholder" for piece in pieces)
        for start, end in spans:
            own = pieces[bisect.bisect_left(starts, start) : bisect.bisect_left(starts, end)]
            own = [piece.moved(-start) for piece in own]
            parts.append(self._part(line, len(parts), lead, text[start:end], own, translates, escapes))
        if line.target_prefix.strip() and not parts:
            raise UserError(
                f"line {line.number:,} has no words, but has the target prefix {line.target_prefix!r}"
            )
        gaps = [text[start:end] for start, end in _between(spans, 0, len(text))]
        paragraph = Paragraph(line.text, [part.text for part in parts], gaps)
        return Layout(line, parts, paragraph, translates, keeps_markup)

    def _spans(
        self, text: str, pieces: Sequence[Piece], *, splits: bool, skips: bool
    ) -> Iterator[tuple[int, int]]:
        """Where the parts are. Each takes the tags that open just before it, and those that close after.

        With `skips`, a stretch with no letter outside its markup is no part, and so stays as it is.
        """
        prose, bare = masked(text, pieces, "Xx"), masked(text, pieces, "")
        earlier = {piece.end: piece.start for piece in pieces if piece.kind == "open"}
        later = {piece.start: piece.end for piece in pieces if piece.kind == "close"}
        later |= {p.start + len(p.name): p.end for p in pieces if p.kind == "entity"}  # past its padding
        for cursor, stop in _between((piece for piece in pieces if piece.kind == "block"), 0, len(text)):
            sentences = [prose[cursor:stop].strip()]
            if splits:
                sentences = split(prose[cursor:stop], self._task.languages[0]).sentences
            for sentence in sentences:
                start = prose.index(sentence, cursor)
                cursor = end = start + len(sentence)
                if not skips or any(map(str.isalpha, bare[start:end])):
                    while start in earlier:
                        start = earlier[start]
                    while end in later:
                        end = later[end]
                    yield start, end

    def _part(
        self,
        line: Line,
        index: int,
        lead: str,
        text: str,
        pieces: list[Piece],
        translates: bool,
        escapes: bool,
    ) -> Part:
        check_characters(text, line.number)
        terms = list(self._terms(text, pieces, escapes=escapes))
        sentence = self._sentence(line, text, _merged(terms, pieces), translates=translates)
        given = Input(lead + text, line.number, index, line.target_prefix * (index == 0))
        if sentence is None:
            return Part(text, given, None)
        targets = [(piece.kind, piece.name) for piece in terms if piece.name]
        if targets:  # so that a term that breaks a constraint is refused, however it gets into the output
            spelt = tuple(term for _, term in targets if can_write(self._task.bundle.tokenizer, term))
            self._task.constraints(given._replace(terms=spelt))
        is_copied = translates and not sentence.has_words and not given.target_prefix.strip()
        forced = tuple(term for kind, term in targets if kind == "term")
        given = given._replace(text="" if is_copied else lead + sentence.read, terms=forced, align=True)
        return Part(text, given, sentence, len(targets))

    def _sentence(self, line: Line, text: str, pieces: list[Piece], *, translates: bool) -> Sentence | None:
        """The text's words and pieces, or None if the model can read it as it is."""
        prose = masked(text, pieces, "") if pieces else text
        if translates and not self._spelling.is_plain(prose):
            for start, end in _between(pieces, 0, len(text)):
                pieces += [piece.moved(start) for piece in self._spelling.kept(text[start:end])]
        elif not (pieces or (translates and any(shouted(prose)))):
            return None
        if len(pieces) > MOST_PIECES:
            raise UserError(f"line {line.number:,} has more than {MOST_PIECES} tags or signs in one sentence")
        return Sentence(text, sorted(pieces), self._spelling, respell=translates)

    def _terms(self, text: str, pieces: Sequence[Piece], *, escapes: bool) -> Iterator[Piece]:
        """The glossary's terms, each of the kind that suits the model.

        A model that copies reads the target term in the place of the source term, and must write it. Any
        other translates the sentence as it is, and the term then replaces the words aligned to it.
        With `escapes`, a term is written as HTML's text.
        """
        if self._glossary is None:
            return
        bundle, tags = self._task.bundle, [piece for piece in pieces if piece.is_tag]
        for start, end, target in self._glossary.find(masked(text, pieces, "\ufffc")):
            end = max([end, *(piece.end for piece in pieces if piece.start < end)])  # of an entity
            is_escaped = escapes and target != (target := html.escape(target, quote=False))
            if is_escaped or not can_write(bundle.tokenizer, target):
                kind = "placeholder" if self._spelling.copies else "aligned term"
            else:
                kind = "term" if self._spelling.copies or not bundle.has_attention else "aligned term"
            # Tags part a term into stretches, of which the first stands for them all.
            inside = [tag for tag in tags if start <= tag.start < end]
            stretches = [(a, b) for a, b in _between(inside, start, end) if text[a:b].strip()]
            for place, (a, b) in enumerate(stretches):
                a, b = b - len(text[a:b].lstrip()), a + len(text[a:b].rstrip())
                yield Piece(a, b, "term") if place else Piece(a, b, kind, target)


def _between(spans: Iterable[Sequence[Any]], start: int, end: int) -> list[tuple[int, int]]:
    """The stretches from `start` to `end` that lie before, between and after the spans."""
    edges = [start, *(edge for span in spans for edge in span[:2]), end]
    return list(zip(edges[::2], edges[1::2], strict=True))


def _merged(terms: Sequence[Piece], pieces: Sequence[Piece]) -> list[Piece]:
    """The terms and the markup in order, without the entities that are a part of a term."""
    covered = {place for term in terms for place in range(term.start, term.end)}
    return sorted([*terms, *(piece for piece in pieces if piece.start not in covered)])
