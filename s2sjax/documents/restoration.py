"""Puts into an output all that its sentence carried past the model, where the word alignment says."""

import html
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import regex

from s2sjax.documents import numbers
from s2sjax.documents.alignments import JOINING, Word, split_words
from s2sjax.documents.markup import Piece, find_markup, stays_whole
from s2sjax.documents.sentence import Sentence
from s2sjax.documents.tags import parting, placed_tags
from s2sjax.inference.task import UNKNOWN

_QUOTE = r"\p{Quotation_Mark}"
_WOULD_BREAK = regex.compile(r"[<{]|%(?<!\d%)|[$#]\{")
_CLOSES = regex.compile(r"\p{Sentence_Terminal}")
# Both are shares of a word's alignment.
_LINKED = 0.1  # the least for a word to stand for a term
_TIED = 0.6  # of the best word's, for a neighbour to stand for it too
_BEFORE_A_PAUSE = regex.compile(r"(?:<[^<>]*>)*(?:[\s.,;:!?]|$)")


def has_inventions(output: str) -> bool:
    """Whether the output for a source with no markup has a tag or a placeholder."""
    return bool(_WOULD_BREAK.search(output)) and any(
        _WOULD_BREAK.match(output, piece.start) for piece in find_markup(output)
    )


class Restoration:
    """One output of a sentence, made whole. `faults` has an example of each kind of the model's errors."""

    def __init__(
        self, sentence: Sentence, output: Sequence[Word], *, prefix: str = "", keep_numbers: bool = False
    ) -> None:
        self.words, self._text, self.faults = sentence.words, sentence.text, dict[str, str]()
        self._fixed = len(split_words(prefix))  # the words that must stay first
        words = self._respelt(output, sentence.is_shouted)
        wanted = [place for place, word in enumerate(self.words) if word.kind not in ("word", "term")]
        # Entities come last, since they are looked for inside words.
        by_kind = sorted(wanted, key=lambda place: self.words[place].kind == "entity")
        missing = [place for place in by_kind if not self._replace(words, place)]
        missing += self._mend_numbers(words) if keep_numbers else []
        words = self._without_inventions(words)
        for place in sorted(missing):
            if self.words[place].kind != "entity" or self.words[place].read:
                self.faults.setdefault("placed", self.words[place].written)
            self._insert(words, place)
        self.output = words = self._spaced(words)
        scores = np.array([word.weights * (10 if _is_kept(word) else 1) for word in words])
        scores = scores.reshape(len(words), len(self.words))
        for place, word in enumerate(self.words):
            if word.kind == "term" and not word.term:  # the rest of a term that tags have parted
                scores[:, place] = 2 * scores[:, place - 1]
        tags = placed_tags(sentence.tree, scores, 0, len(words))
        self.text = self._written(words, tags)
        # What the model leaves as it is, such as a name, keeps even the tags that stand inside a word.
        is_copy = "".join(word.before + word.text for word in output).strip() == sentence.read
        if is_copy and not any(word.term for word in self.words):
            self.text, self.faults = sentence.text, {}

    def _respelt(self, output: Sequence[Word], all_shouted: bool) -> list[Word]:
        """Gives words their capitals back, and replaces an <unk>, which would be taken for a tag."""
        words, terms = [], {word for source in self.words for word in split_words(source.term)}
        for word in output:
            source = self.words[word.link]
            if word.text == UNKNOWN:
                self.faults["unknown"], word = source.read, word._replace(text=source.read)
            is_shouted = (all_shouted or source.is_shouted) and word.text not in terms
            words.append(word._replace(text=word.text.upper()) if is_shouted else word)
        return words

    def _kept(self, place: int, before: str, confidence: float) -> Word:
        weights = (np.arange(len(self.words)) == place).astype(float)
        return _Kept(before, self.words[place].written, confidence, weights)

    def _replace_aligned(self, words: list[Word], place: int) -> bool:
        """Puts a term in the place of the words that stand for its source term, if any do."""
        source, term = self.words[place], split_words(self.words[place].term)
        shares = {i: word.weights[place] for i, word in enumerate(words) if _is_free(word)}
        chosen = [i for i in shares if [word.text for word in words[i : i + len(term)]] == term]
        if chosen:  # by the model itself
            start = max(chosen, key=shares.__getitem__)
            end, confidence = start + len(term), words[start].confidence
        elif shares := {i: share for i, share in shares.items() if i >= self._fixed and share > _LINKED}:
            (start, end), confidence = _counterpart(words, shares, len(split_words(source.text))), 0.0
        else:
            return False
        words[start:end] = [self._kept(place, words[start].before, confidence)]
        return True

    def _mend_numbers(self, words: list[Word]) -> list[int]:
        """Corrects each long number that the model wrote wrongly. Returns those that it did not write."""
        plain = "".join(word.before + word.text * (word.kind == "word") for word in self.words)
        long = {match[1] for match in numbers.long_numbers(plain)}
        places = [place for place, word in enumerate(self.words) if word.kind == "word" and word.text in long]
        own = [word.text for word in self.words if re.fullmatch(numbers.NUMBER, word.text)]
        written, missing = "".join(word.before + word.text for word in words), []
        for index in numbers.missing([self.words[place].text for place in places], written):
            place, source = places[index], self.words[places[index]]
            strays = [i for i, word in enumerate(words) if _is_stray_number(word, own)]
            if strays:
                best = max(strays, key=lambda i: words[i].weights[place])
                text = numbers.punctuated_like(source.text, words[best].text)
                words[best] = self._kept(place, words[best].before, 0.0)._replace(text=text)
            else:
                missing.append(place)
        return missing

    def _replace(self, words: list[Word], place: int) -> bool:
        """Puts a piece where the model wrote what it read for it, if it did."""
        _, _, read, kind, *_ = self.words[place]
        if kind == "aligned term":
            return self._replace_aligned(words, place)
        if not read:
            return False
        if kind == "entity" and len(spelt := split_words(read)) > 1:  # it read the entity itself, as & copy ;
            texts = [word.text for word in words]
            for i in (i for i in range(len(words)) if texts[i : i + len(spelt)] == spelt):
                words[i : i + len(spelt)] = [self._kept(place, words[i].before, words[i].confidence)]
                return True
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

    def _without_inventions(self, words: list[Word]) -> list[Word]:
        """Drops the tags and placeholders that the model made up, which would break a page or a format."""
        own = {word.text for word in self.words if word.kind == "address"}
        while True:
            texts = [word.before + ("¤" if _is_kept(word) else word.text) for word in words]
            text, ends = "".join(texts), np.cumsum([*map(len, texts)])
            invented = {
                i
                for start, end, *_ in find_markup(text)
                if end in ends and (_WOULD_BREAK.match(text, start) or text[start:end] in own)
                for i in range(ends.searchsorted(start, "right"), ends.searchsorted(end) + 1)
            }
            if not invented:
                return words
            self.faults["invented"] = "".join(words[i].text for i in sorted(invented))
            words = _without(words, lambda i, word: i in invented and not _is_kept(word))  # noqa: B023

    def _insert(self, words: list[Word], place: int) -> None:
        """Puts a piece between the words that stand for its neighbours, touching the one that it touched."""
        weights = np.array([word.weights for word in words]).reshape(len(words), len(self.words))
        at = max(int(parting(weights, place, place + 1).argmax()), min(self._fixed, len(words)))
        is_last = place + 1 == len(self.words)
        if self._fixed < at == len(words) and _CLOSES.fullmatch(words[-1].text) and not is_last:
            at -= 1
        before, spelt, _, kind, *_ = self.words[place]
        after = "".join(word.before for word in self.words[place + 1 : place + 2])
        if kind != "entity":
            before, after = before or " " * bool(at and _is_wordlike(words[at - 1])), " "
        if at < len(words):
            opens = not after and (before or not place or html.unescape(spelt).isspace())
            space = "" if opens else words[at].before or after * _is_wordlike(words[at])
            words[at] = words[at]._replace(before=space)
        words.insert(at, self._kept(place, before, 0.0))

    def _spaced(self, words: list[Word]) -> list[Word]:
        """Lets each piece touch a word that it touched in the source, and none that would extend it."""
        touching = {(a.written, b.written) for a, b in itertools.pairwise(self.words) if not b.before}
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
                    if is_new or not stays_whole(word.text, trail):
                        words[i + 1] = right._replace(before=" ")
                grows = any(start < len(lead) < end for start, end, *_ in find_markup(lead + word.text))
                if grows or (is_address and regex.search(r"[\w.+-]$", lead)):
                    words[i] = word._replace(before=" ")
        return words

    def _written(self, words: Sequence[Word], tags: Iterator[tuple[int, Piece]]) -> str:
        """Joins words and tags. A tag that opens goes after a space, and one that closes before it."""
        by_place = {at: [tag for _, tag in group] for at, group in itertools.groupby(tags, lambda t: t[0])}
        text = ""
        for at, (space, word) in enumerate([*(word[:2] for word in words), ("", "")]):
            for tag in by_place.get(at, ()):
                is_apart = tag.kind != "close" and self._text[tag.start - 1 : tag.start].isspace()
                if is_apart and _BEFORE_A_PAUSE.match(self._text, tag.end):  # as in "Press <img> now"
                    text += " " * bool(text.strip() and not text[-1].isspace())
                elif is_apart or tag.kind == "open":
                    text, space = text + space, ""
                text += self._text[tag.start : tag.end]
            text += space + word
        return text


class _Kept(Word):
    """A word that is a piece of the source's markup."""


def _is_kept(word: Word) -> bool:
    return isinstance(word, _Kept)


def _is_wordlike(word: Word) -> bool:
    return _is_kept(word) or bool(JOINING.match(word.text))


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


def _counterpart(words: Sequence[Word], shares: Mapping[int, float], length: int) -> tuple[int, int]:
    """The run of words that translates a term of that length, given each word's share of alignment to it."""
    head = max(shares, key=shares.__getitem__)

    def is_tied(i: int) -> bool:
        return shares.get(i, 0) > _TIED * shares[head]

    # To write an article, a model looks ahead at its noun. So of tied words, the last is the term's.
    end = head + 1 + is_tied(head + 1)
    start = end - 1
    for _ in range(length - 1):
        start, end = (start - 1, end) if is_tied(start - 1) else (start, end + is_tied(end))
    # A compound such as "T-Shirt" is one word, and so is a run of Chinese characters.
    while start and not words[start].before and is_tied(start - (step := 1 + (words[start - 1].text == "-"))):
        start -= step
    while end < len(words) and not words[end].before and is_tied(end + (step := words[end].text == "-")):
        end += 1 + step
    return start, end


def _is_free(word: Word) -> bool:
    return _is_wordlike(word) and not _is_kept(word)


def _is_stray_number(word: Word, own: Sequence[str]) -> bool:
    """Whether the model wrote a number that is none of the source's."""
    is_number = not _is_kept(word) and re.fullmatch(numbers.NUMBER, word.text)
    return bool(is_number) and not any(numbers.agree(word.text, number) for number in own)
