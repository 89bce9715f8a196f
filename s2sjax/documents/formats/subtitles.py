"""SRT and WebVTT, in which a sentence is one segment, however many cues it takes."""

import itertools

import regex
import srt
import webvtt

from s2sjax.documents.formats.segments import Span, Translate, edited, fault_at, may_run_on, reflowed

_TIMING = regex.compile(r"(?m)^(?:.*-->| *\d+:\d\d:\d\d\W(?=.*\d:\d\d:\d\d)).*\n?")
_LINE = regex.compile(r"(?:<[\d:.]+>)*+\K(?:(?!<[\d:.]+>).)+")  # or the part of one between two timestamps
_TAG, _TURN = r"</?[A-Za-z][^<>\n]*>", r"[-–—](?![\d-])|>>|&gt;&gt;"
_EDGE = r"\s|[♪♫]|\{\\[^{}\n]*\}|</?v\b[^<>\n]*>"  # with the codes for a position and a voice
_NEW_SPEAKER = regex.compile(rf"\n(?:{_TAG}| )*(?:{_TURN})|<v\b|[♪♫]")
_ASIDE = regex.compile(r"[\[(]|\p{Lu}[\p{Lu} .]+:")  # a sound, or a speaker's name
_LONGEST_SILENCE, _LONGEST_RUN = 3.0, 300  # seconds and characters; automatic captions have no full stops


def fill_subtitles(text: str, translate: Translate) -> str:
    # In a list of chapters, a capital is all that shows a new start.
    is_punctuated = len(regex.findall(r"\D\p{Sentence_Terminal}", text)) > text.count("-->") / 8
    runs, open_until, cursor = list[list[Span]](), -1.0, 0
    for timing, cue in itertools.zip_longest(_TIMING.finditer(text), _cues(text)):
        # The parsers skip a timing that they cannot read, or take it for text.
        if not (timing and cue and timing.start() >= cursor and text.startswith(cue[2], timing.end())):
            raise fault_at(text, timing.start() if timing else cursor, "this cue's times cannot be read")
        (begins, ends, words), cursor = cue, timing.end() + len(cue[2])
        lines = _lines(text, cursor - len(words), cursor, f"{_EDGE}|{_TAG}")
        # A tag among the words moves with them, so that cue is translated alone, with all its tags.
        if has_tags := any(regex.search(_TAG, text[start:end]) for start, end in lines):
            lines, open_until = _lines(text, timing.end(), cursor, _EDGE), -1.0
        for index, (start, end) in enumerate(lines):
            is_near = begins <= open_until and sum(b - a for a, b in runs[-1]) < _LONGEST_RUN
            may_join = index or (is_near and (is_punctuated or not text[start].isupper()))
            runs += [] if may_join and _continues(text, runs[-1][-1], (start, end)) else [[]]
            runs[-1].append((start, end))
        open_until = ends + _LONGEST_SILENCE if lines and not has_tags else -1.0
    return edited(text, reflowed(text, runs, translate))


def _cues(text: str) -> list[tuple[float, float, str]]:
    """Gives each cue's start, end and text."""
    if text.startswith("WEBVTT"):
        cues = webvtt.from_string(text).captions
        return [(cue.start_in_seconds, cue.end_in_seconds, cue.raw_text) for cue in cues]
    try:
        return [(cue.start.total_seconds(), cue.end.total_seconds(), cue.content) for cue in srt.parse(text)]
    except srt.SRTParseError as error:
        raise fault_at(text, error.expected_start, "neither a cue of SRT nor the header WEBVTT") from None


def _lines(text: str, start: int, end: int, edge: str) -> list[Span]:
    """Finds the words of each line, without what stands at its edges."""
    spans = []
    for line in _LINE.finditer(text, start, end):
        first = line.start() + len(regex.findall(rf"^(?:{edge}|{_TURN})*", line[0])[0])
        last = line.end() - len(regex.findall(rf"(?r)(?:{edge})*$", line[0])[0])
        spans += [(first, last)] if first < last else []
    return spans


def _continues(text: str, last: Span, span: Span) -> bool:
    line, following = text[slice(*last)], text[slice(*span)]
    is_apart = _NEW_SPEAKER.search(text, last[1], span[0]) or _ASIDE.match(following) or line[-1] in "])"
    return not is_apart and may_run_on(line, following)
