"""Cuts a text into sentences, for models that translate one at a time, and puts their outputs together."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import langcodes
import regex

_WINDOW = 4000  # characters
_LINE = regex.compile(r"[^\t\n\r\v\f\x85\u2028\u2029]+")  # or a cell of one
_ENCLOSING = regex.compile(r"""[\p{Quotation_Mark}\p{Open_Punctuation}\p{Close_Punctuation}]""")
_BARE_END = regex.compile(r"(?<=\p{Sentence_Terminal}\)?\s+|[。！？])[\p{Lu}\p{Lo}]")
_CLOSING_AFTER = regex.compile(rf"(?<=\S){_ENCLOSING.pattern}+(\s+|$)")
_OPENING_BEFORE = regex.compile(rf"(?r)(?<=\s){_ENCLOSING.pattern}+")
# German nouns have capitals, so the library often takes the full stop of an ordinal for a sentence's.
_GERMAN_ORDINAL = regex.compile(
    r"(?<=\b(?i:[ai]m|an|ans|ins|[vz][ou][mr]|beim|de[mnrs]|das|die|(?:sein|ihr|mein|jed)e?[mnrs]?"
    r"|\d\. (?:und|bis|oder)) \d{1,3}\.\s+)"
    r"|(?<=\b\d\d?\.\s+)(?:\d|J[aä]n|Feb|März|Apr|Mai\b|Ju[nl]i\b|Aug|Sep|Okt|Nov|Dez|Jahrh|Jh\.)"
)
_ELLIPSIS = regex.compile(r"(?<=\w)… (?=\p{Lu}\p{Ll}|A )")
# The library takes "no." and "etc." for abbreviations wherever they stand. Before a capital, few words in
# small letters are. After "Inc." or "p.m.", a sentence shows by its verb.
_ENGLISH_END = regex.compile(
    rf"{_ELLIPSIS.pattern}|(?<=\s)(?!(?:vs|cf|viz|ca|al|approx|incl|esp|feat|st|mrs?|ms|dr|prof)\.)"
    r"\p{Ll}{2,}+\. (?=\p{Lu})"
    r"|\b(?:Inc|Ltd|Corp|Co|Jr|[ap]\.m)\. (?=\p{Lu}\p{Ll}* (?:is|are|was|were|has|have|will)\b)"
)
_UNSPACED_END = regex.compile(r"(?r)(?:[。！？]|[\p{Han}\p{Hiragana}\p{Katakana}])\p{P}*$")
# A quoted question or cry goes on with its speaker, whose name has a capital as a new sentence would.
_SPEAKER = regex.compile(
    r"(?<=[?!…]\p{Quotation_Mark}\s+)(?:[\w'’.-]+,? ){1,4}"
    r"(?:(?:add|answer|ask|bark|begg|call|continu|cri|demand|exclaim|gasp|groan|inquir|insist|interrupt|laugh"
    r"|murmur|mutter|plead|repeat|repli|respond|retort|roar|scream|shout|sigh|snapp|sobb|warn|whisper|wonder"
    r"|yell)(?:ed|e?s)|said|says|thought|wrote|want(?:ed|s) to know)\b"
)


class Paragraph(NamedTuple):
    text: str
    sentences: list[str]
    gaps: list[str]  # the white space before each sentence, and after the last

    def joined(self, outputs: Sequence[str]) -> str:
        """Joins the outputs by the same white space, with a space only where their own script has one."""
        text = self.gaps[0]
        is_copy = list(outputs) == self.sentences
        for output, gap, following in itertools.zip_longest(outputs, self.gaps[1:], outputs[1:]):
            if output and following and not gap.strip(" ") and not is_copy:
                gap = "" if _UNSPACED_END.search(output) else gap or " "
            text += output + gap
        return text


def split(text: str, language: str | None = None) -> Paragraph:
    """Finds a text's sentences. `language` brings its abbreviations, and ordinals such as "3. Mai"."""
    language, cuts = langcodes.get(language or "en").language or "en", {0, len(text)}
    for line in _LINE.finditer(text):
        ends = itertools.pairwise(sorted({0, *_ends(line[0], language)}))
        # What has no letter, such as the "1." of a list, stays with the sentence after it.
        cuts |= {line.start() + end for start, end in ends if any(map(str.isalpha, line[0][start:end]))}
        cuts |= {*line.span()}
    paragraph = Paragraph(text, [], [""])
    for piece in (text[start:end] for start, end in itertools.pairwise(sorted(cuts))):
        before, sentence, after = piece.partition(piece.strip()) if piece.strip() else (piece, "", "")
        paragraph.gaps[-1] += before
        if sentence:
            paragraph.sentences.append(sentence)
            paragraph.gaps.append(after)
    return paragraph


def _ends(line: str, language: str) -> Iterator[int]:
    ends = _boundaries(line, language)
    # The library keeps a quotation whole, but a model drops sentences from a speech as from any paragraph.
    if _ENCLOSING.search(line):
        ends += (
            end for end in _boundaries(_ENCLOSING.sub(" ", line), language) if _BARE_END.match(line, end)
        )
    ends += (match.end() for match in (_ENGLISH_END if language == "en" else _ELLIPSIS).finditer(line))
    for end in ends:
        # After a quotation mark with no partner, it gives each of the others to the wrong sentence.
        if closing := _CLOSING_AFTER.match(line, end):
            end = closing.end()
        elif line[end : end + 1].strip() and (opening := _OPENING_BEFORE.match(line, 0, end)):
            end = opening.start()
        goes_on = line.startswith(",", end) or _SPEAKER.match(line, end)
        if not goes_on and not (language == "de" and _GERMAN_ORDINAL.match(line, end)):
            yield end


def _boundaries(line: str, language: str) -> list[int]:
    """Asks the library a window at a time, since its cost can grow with the square of a text's length."""
    import sentencex  # here, so that raw decoding and `bench suite` run without it

    ends: list[int] = []
    start = 0
    while start < len(line):
        window = line[start : start + _WINDOW]
        found = [start + each["end_index"] for each in sentencex.get_sentence_boundaries(language, window)]
        if start + _WINDOW >= len(line):
            return ends + found
        sure = [end for end in found if start < end < start + _WINDOW * 0.9]  # of what follows them
        ends += sure
        start = max([start + _WINDOW // 2 * (not sure), *sure])
    return ends
